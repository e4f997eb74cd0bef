"""A llama-server on this machine's loopback, with or without the back end."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from runs import Llama

HOST = "127.0.0.1"
Json: TypeAlias = Any


@dataclass(frozen=True)
class Server:
    port: int
    output: IO[str]

    def send(self, path: str, body: dict[str, object] | None = None) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=3600)
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        return connection

    def ask(self, path: str, body: dict[str, object] | None = None) -> Json:
        with closing(self.send(path, body)) as connection:
            response = connection.getresponse()
            answer = json.load(response)
        if response.status != http.HTTPStatus.OK:
            raise ConnectionError(f"{path}: {answer}")
        return answer

    def complete(
        self, prompt: Sequence[int], tokens: int, slot: int = 0, /, **more: object
    ) -> Json:
        """Goes on from the slot's cache, with the likeliest tokens."""
        return self.ask("/completion", completion(prompt, tokens, slot) | more)

    def complete_all(self, prompts: Sequence[Sequence[int]], tokens: int) -> Json:
        """At once, each in the slot that has the most of it."""
        if len(prompts) == 1:
            return [self.complete(prompts[0], tokens)]
        return self.complete([], tokens, -1, prompt=prompts)

    def save(self, slot: int, name: str) -> None:
        self.ask(f"/slots/{slot}?action=save", {"filename": name})

    def restore(self, slot: int, name: str) -> None:
        self.ask(f"/slots/{slot}?action=restore", {"filename": name})

    def log(self) -> str:
        return Path(self.output.name).read_text(errors="replace")


def completion(prompt: Sequence[int], tokens: int, slot: int) -> dict[str, object]:
    return {
        "prompt": list(prompt),
        "n_predict": tokens,
        "id_slot": slot,
        "cache_prompt": True,
        "ignore_eos": True,
        "samplers": ["top_k"],
        "top_k": 1,
    }


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def started(
    llama: Llama, command: list[str], output: IO[str], ready: Callable[[], bool]
) -> Iterator[subprocess.Popen[bytes]]:
    """A program that serves until it is killed. Exits if it ends before it is ready."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=llama.environment()
    ) as child:
        try:
            while not ready():
                if child.poll() is not None:
                    log = Path(output.name).read_text(errors="replace")
                    sys.exit(f"{log}{' '.join(command)} failed")
                time.sleep(0.05)
            yield child
        finally:
            child.kill()


@contextmanager
def serving(llama: Llama, model: Path, states: Path, *options: object) -> Iterator[Server]:
    """Slots are saved in the folder `states`. Exits if the server does not start."""
    with tempfile.NamedTemporaryFile("w") as output:
        server = Server(free_port(), output)
        words = ["-m", model, "--host", HOST, "--port", server.port, "--slot-save-path", states]
        command = llama.command("llama-server", *words, *options)
        with started(llama, command, output, lambda: is_ready(server)):
            yield server


def is_ready(server: Server) -> bool:
    try:
        return bool(server.ask("/health"))
    except ConnectionError:
        return False

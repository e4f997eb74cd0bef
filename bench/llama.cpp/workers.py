"""llama.cpp's RPC workers on this machine's loopback, with or without the back end."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runs import Llama
from server import HOST, free_port, started


@dataclass(frozen=True)
class Worker:
    address: str
    process: subprocess.Popen[bytes]
    log: Path


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def working(llama: Llama, threads: int) -> Iterator[Worker]:
    """Exits if the worker does not start."""
    port = free_port()
    command = llama.command("ggml-rpc-server", "-H", HOST, "-p", port, "-t", threads)
    with (
        tempfile.NamedTemporaryFile("w") as output,
        started(llama, command, output, lambda: is_listening(port)) as child,
    ):
        yield Worker(f"{HOST}:{port}", child, Path(output.name))

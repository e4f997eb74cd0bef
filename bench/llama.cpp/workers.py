"""llama.cpp's RPC workers on this machine's loopback, with or without the back end."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from runs import Llama
from server import HOST, free_port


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
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=llama.environment()) as child,
    ):
        worker = Worker(f"{HOST}:{port}", child, Path(output.name))
        try:
            while not is_listening(port):
                if child.poll() is not None:
                    sys.exit(f"{worker.log.read_text()}{' '.join(command)} failed")
                time.sleep(0.05)
            yield worker
        finally:
            child.kill()

"""A model split over two of llama.cpp's RPC workers, from a client that has no back end."""

import os
import re
import signal
import subprocess
from contextlib import ExitStack

import pytest
from driving import LAUNCHER, LIBRARIES, run
from runs import Llama
from workers import working

STOCK = Llama(LIBRARIES, None)
OURS = Llama(LIBRARIES, None, (str(LAUNCHER),))


@pytest.fixture
def start():
    with ExitStack() as running:
        yield lambda llama: [running.enter_context(working(llama, 2)) for _ in range(2)]


@pytest.mark.parametrize("name", ["tied-q4_k_m", "experts-q4_0"])
def test_the_logits_are_those_of_one_process(models, start, name):
    path, workers = models[name].path, start(OURS)
    split = run(path, *(f"rpc={worker.address}" for worker in workers), backend=False)
    assert len(re.findall(r"RPC\d\S* model buffer size", split.log)) == 2
    assert (split.logits == run(path).logits).all()
    assert (split.logits != run(path, backend=False).logits).any()
    for worker in workers:
        assert re.search(r"nibfold: on .* (100|9\d)% .* 0 MiB packed", worker.log.read_text())


def lose_one(model, workers):
    """The client's status, when a worker dies while it generates."""
    addresses = ",".join(worker.address for worker in workers)
    command = STOCK.command(
        "llama-bench",
        "-m",
        model,
        "--rpc",
        addresses,
        "-p",
        0,
        "-n",
        4,
        "-r",
        10**6,
        "--progress",
        "-v",
    )
    env = os.environ | {"GGML_NO_BACKTRACE": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env
    ) as client:
        next(line for line in client.stderr if b"generation run 2/" in line)
        workers[1].process.kill()
        client.communicate(timeout=60)
    assert workers[0].process.poll() is None
    return client.returncode


@pytest.mark.parametrize("llama", [STOCK, OURS])
def test_a_lost_worker_ends_the_client_as_in_stock(models, start, llama):
    """How depends on whether it is reading or writing."""
    assert -lose_one(models["tied-q4_k_m"].path, start(llama)) in (signal.SIGABRT, signal.SIGPIPE)

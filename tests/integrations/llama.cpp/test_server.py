"""llama-server, with its default of several slots in one cache."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gguf
import numpy as np
import pytest
from depth import conversation
from driving import LAUNCHER, LIBRARIES
from runs import Llama
from server import completion, serving

STOCK = Llama(LIBRARIES, None)
OURS = Llama(LIBRARIES, None, ("env", "NIBFOLD_PRECISION=int16", "NIBFOLD_LOG=1", str(LAUNCHER)))
# They end alike, so only attention tells them apart.
PROMPTS = [[*conversation(length, seed), 500] for seed, length in enumerate((300, 70, 5, 140))]
REPLY = 12


def options(cache):
    return "-t", 2, "-c", 4096, "-ctk", cache, "-ctv", cache, "--cache-ram", 0


def softened(model, folder):
    """A copy whose logits are small enough for more than one token to have a probability."""
    copy = shutil.copy(model, folder)
    (norm,) = (t for t in gguf.GGUFReader(copy, "r+").tensors if t.name == "output_norm.weight")
    norm.data[:] /= 8
    return copy


@pytest.fixture(scope="module", params=["f16", "q8_0"])
def cache(request):
    return request.param


@pytest.fixture(scope="module")
def server(models, cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    with serving(
        OURS, softened(models["tied-q4_k_m"].path, folder), folder, *options(cache)
    ) as running:
        yield running
        assert f"FLASH_ATTN_EXT runs on {cache}-{cache}-" in running.log()
        assert "nibfold: on" in running.log()
        assert "is left to ggml" not in running.log()


def reply(server, prompt, slot, **more):
    """For each token, the logarithms of the probabilities of the likeliest few."""
    answer = server.complete(prompt, REPLY, slot, n_probs=5, **more)
    tops = [token["top_logprobs"] for token in answer["completion_probabilities"]]
    return np.array([[choice["logprob"] for choice in top] for top in tops]), answer["timings"]


def assert_alike(actual, expected):
    assert np.abs(actual - expected).max() < 0.005


def test_busy_slots_answer_as_stock_does_for_each_alone(server, models, cache, tmp_path):
    with serving(
        STOCK, softened(models["tied-q4_k_m"].dequantized, tmp_path), tmp_path, *options(cache)
    ) as stock:
        expected = [reply(stock, prompt, 0, cache_prompt=False)[0] for prompt in PROMPTS]
    with ThreadPoolExecutor(4) as threads:
        together = threads.map(lambda slot: reply(server, PROMPTS[slot], slot)[0], range(4))
    for actual, alone in zip(together, expected, strict=True):
        assert_alike(actual, alone)
    assert np.abs(expected[0] - expected[3]).max() > 0.1


def is_busy(server, slot):
    return server.ask("/slots")[slot]["is_processing"]


def test_a_cancelled_request_frees_its_slot_and_harms_no_other(server):
    expected, _ = reply(server, PROMPTS[1], 1, cache_prompt=False)
    request = completion(PROMPTS[0], 3000, 0) | {"stream": True}
    with closing(server.send("/completion", request)) as connection:
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data: ")
            assert_alike(reply(server, PROMPTS[1], 1, cache_prompt=False)[0], expected)
    while is_busy(server, 0):
        time.sleep(0.02)
    assert "cancel task" in server.log()
    assert_alike(reply(server, PROMPTS[1], 0, cache_prompt=False)[0], expected)


def test_a_saved_slot_goes_on_in_another(server):
    server.complete(PROMPTS[0], 1, 0, cache_prompt=False)
    server.save(0, "saved")
    expected, _ = reply(server, PROMPTS[0] + PROMPTS[2], 0)
    server.restore(2, "saved")
    actual, timings = reply(server, PROMPTS[0] + PROMPTS[2], 2)
    assert timings["prompt_n"] == len(PROMPTS[2])
    assert np.array_equal(actual, expected)


def test_fit_counts_the_packed_weights(models, tmp_path):
    def counted(llama, *more):
        more = ("-c", 256, *more)
        with serving(llama, models["experts-q4_0"].path, tmp_path, "-v", *more) as one:
            return int(re.findall(r"Host +\| +\d+ = +(\d+) \+", one.log())[0])

    assert counted(OURS) == counted(STOCK, "--no-repack") > 5

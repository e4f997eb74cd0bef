"""Times nibfold.from_pretrained against transformers and torchao, in turn."""

import argparse
import multiprocessing
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibfold
import nibfold.torch
import nibfold.transformers
import numpy as np
import torch
import transformers
from checkpoints import USUAL, Case
from timing import add_cases, parse_with_timing, peak_megabytes, take_turns

# Targets, on 2 threads. For llama-1b in int8: decode 2.5x the faster of transformers and 1.3x
# torchao, prefill 1x both, and a peak of under 1.3x the file. In f32: 1x transformers in f32, in
# every case. A call: under 8 us.
PREFILL, DECODE = 128, 16  # tokens


@torch.no_grad()
def time_turn(model: Any) -> tuple[float, float]:  # noqa: ANN401
    """Seconds for each token of a prefill, and for each that follows it."""
    text = torch.arange(PREFILL + DECODE)[None]
    start = time.perf_counter()
    cache = model(text[:, :PREFILL], logits_to_keep=1).cache
    middle = time.perf_counter()
    for at in range(PREFILL, PREFILL + DECODE):
        model(text[:, at : at + 1], cache=cache)
    return (middle - start) / PREFILL, (time.perf_counter() - middle) / DECODE


def footprint(folder: Path, threads: int) -> tuple[float, float]:
    """Seconds to load, and peak megabytes beyond the imports. It needs a process of its own."""
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    _ = transformers.LlamaForCausalLM
    before, start = peak_megabytes(), time.perf_counter()
    model = nibfold.from_pretrained(folder, precision="int8")
    seconds = time.perf_counter() - start
    time_turn(model)
    return seconds, peak_megabytes() - before


def compare(case: Case, args: argparse.Namespace) -> None:
    folder = case.save(args.cache)
    dtypes = {"f32": torch.float32, "bf16": torch.bfloat16}
    models = {f"transformers {name}": case.dense(dtype) for name, dtype in dtypes.items()}
    if case.group:
        models["torchao bf16"] = case.torchao(torch.bfloat16)  # in f32 it is many times slower
        models["nibfold int8"] = nibfold.from_pretrained(folder, precision="int8")
    models["nibfold f32"] = nibfold.from_pretrained(folder)
    turns = take_turns(list(models.values()), args.rounds + 1, time_turn)
    times = {name: np.array(turn[1:]) for name, turn in zip(models, turns, strict=True)}
    ours = [name for name in models if name.startswith("nibfold")]
    print(f"\n{case.name:<18}{'prefill/s':>10}{'decode/s':>10}", *(f"{name:>15}" for name in ours))
    for name, own in times.items():
        prefill, decode = 1 / np.median(own, axis=0)
        gains = (np.median(own / times[our], axis=0) for our in ours if name not in ours)
        print(
            f"{name:<18}{prefill:>10.1f}{decode:>10.1f}",
            *(f"{a:>7.2f}x{b:>6.2f}x" for a, b in gains),
        )
    if Path("/proc").exists():
        with multiprocessing.get_context("spawn").Pool(1) as process:
            seconds, peak = process.apply(footprint, (folder, args.threads))
        size = (folder / "model.safetensors").stat().st_size / 1e6
        print(f"loads in {seconds:.1f} s; peak {peak / size:.2f}x its {size:.0f} MB", flush=True)


def time_calls(calls: list[Callable[[], object]], rounds: int, number: int) -> np.ndarray:
    return np.array(
        take_turns(calls, rounds, lambda call: timeit.timeit(call, number=number) / number)
    )


@torch.no_grad()
def compare_calls(rounds: int) -> None:
    x, dense = torch.randn(1, 1, 64), torch.nn.Linear(64, 64)
    ours = nibfold.torch.Linear(nibfold.quantize(dense.weight), dense.bias)
    times = np.median(time_calls([partial(ours, x), partial(dense, x)], 5 * rounds, 2000), axis=1)
    print(
        "\nA call of a 64 x 64 layer: {:.1f} us, and torch.nn.Linear's {:.1f}".format(*times * 1e6)
    )


@torch.no_grad()
def compare_attention(rounds: int) -> None:
    print("\nAttention's gain on sdpa, by tokens / keys")
    shapes = [
        (1, 32),
        (1, 512),
        (1, 8192),
        (3, 512),
        (128, 2048),
        (16, 16),
        (128, 128),
        (512, 512),
        (2048, 2048),
    ]
    print(f"{'heads':<22}", *(f"{f'{tokens}/{keys}':>9}" for tokens, keys in shapes))
    for heads, kv_heads, length, causal in [
        (32, 8, 64, True),
        (9, 3, 64, True),
        (16, 16, 128, True),
        (12, 12, 64, False),
    ]:
        module = torch.nn.Module()
        vars(module).update(num_key_value_groups=heads // kv_heads, is_causal=causal)
        gains = []
        for tokens, keys in shapes:
            q = torch.randn(1, tokens, heads, length).transpose(1, 2)
            k, v = torch.randn(2, 1, kv_heads, keys, length)
            mask = (
                torch.ones(1, 1, tokens, keys).tril(keys - tokens) > 0
                if 1 < tokens < keys
                else None
            )
            both = (transformers.AttentionInterface()[name] for name in ("sdpa", "nibfold"))
            calls: list[Callable[[], object]] = [partial(f, module, q, k, v, mask) for f in both]
            theirs, ours = time_calls(calls, 2 * rounds, 1 + 20000 // (tokens * keys))
            gains.append(np.median(theirs / ours))
        name = f"{heads}/{kv_heads} of {length}{', causal' * causal}"
        print(f"{name:<22}", *(f"{gain:>8.2f}x" for gain in gains), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/pytorch/run", description=__doc__)
    parser.add_argument("cache", type=Path, help=argparse.SUPPRESS)
    add_cases(parser, USUAL, [])
    args = parse_with_timing(parser, rounds=5)
    torch.set_num_threads(args.threads)
    transformers.logging.disable_progress_bar()
    print(f"PyTorch {torch.__version__} on {args.threads} thread(s).")
    print("Under nibfold's names are its paired gains, in prefill and in decode.")
    compare_calls(args.rounds)
    compare_attention(args.rounds)
    for cases in args.cases:
        for case in cases:
            compare(case, args)


if __name__ == "__main__":
    main()

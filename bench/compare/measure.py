"""Checks the contenders against sums in double, and times them in turn."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
from cases import Case
from contenders import Contender, Ggml, Native, Nibfold
from numpy.typing import NDArray
from report import Result
from timing import take_turns
from weights import Batches, Layer, random_batches

MOST_ERROR = {"f32": 1e-5, "int16": 1e-4, "int8": 2e-2}
Turns = dict[str, Callable[[], object]]


def sampled(layer: Layer) -> slice:
    """About 64 features from across the layer, with the last among them."""
    return slice(layer.n - 1, None, -(layer.n // 64 + 1))


def exact_product(reference: Native, layer: Layer, batches: Batches) -> NDArray[np.float64]:
    """Of the last pass, with a row for each choice."""
    ids = np.zeros((batches.m, 1), np.int32) if batches.ids is None else batches.ids[-1]
    sharers = 1 if layer.x_per_choice else ids.shape[1]
    x = layer.input(batches.x, ids.size // sharers).repeat(sharers, 0).astype(np.float64)
    product = np.empty((ids.size, len(range(layer.n)[sampled(layer)])))
    for expert in np.unique(ids):
        rows = ids.ravel() == expert
        product[rows] = x[rows] @ reference.dequantize(layer, int(expert), sampled(layer)).T
    return product


def plan_and_check(
    case: Case, threads: int, contenders: Sequence[Contender], reference: Native
) -> dict[str, float]:
    """Each contender's relative L2 error, with every layer counting alike."""
    batches = random_batches(case.m, case.routed)
    layers = reference.layers
    exact = [exact_product(reference, layer, batches) for layer in layers]
    errors = {}
    for c in contenders:
        precision = case.precision if case.precision in c.precisions else "int8"
        c.plan(batches, precision, threads)
        c.run()
        squares = [
            ((c.output(i)[:, sampled(layer)] - exact[i]) ** 2).sum() / (exact[i] ** 2).sum()
            for i, layer in enumerate(layers)
        ]
        error = errors[c.name] = float(np.sqrt(np.mean(squares)))
        if not error < MOST_ERROR[precision]:
            sys.exit(f"{case.name}: {c.name} is off by {error:.1e}, so nothing is compared")
    return errors


def time_in_turn(turns: Turns, rounds: int, untimed_before: Turns) -> dict[str, list[float]]:
    def measure(name: str) -> float:
        untimed_before.get(name, lambda: None)()
        time.sleep(0.03)  # lets the last contender's threads stop spinning
        start = time.perf_counter()
        turns[name]()
        return 1e3 * (time.perf_counter() - start)

    return dict(zip(turns, take_turns(list(turns), rounds, measure), strict=True))


def summarize(
    case: Case, threads: int, times: dict[str, list[float]], errors: dict[str, float]
) -> Result:
    ms = {name: statistics.median(own) for name, own in times.items()}
    ratio = {n: float(np.median(np.divide(own, times["nibfold"]))) for n, own in times.items()}
    if buffers := [name for name in times if name.startswith("ggml-")]:
        faster = min(buffers, key=lambda name: ratio[name])
        for figures in (ms, ratio, errors):
            figures["ggml"] = figures[faster]
    return Result(case, threads, ms, ratio, errors)


def measure_product(
    case: Case, threads: int, ours: Nibfold, others: list[Contender], reference: Native, rounds: int
) -> Result:
    # ggml has no f32 mode for quantized weights.
    contenders = [c for c in [ours, *others] if case.precision != "f32" or not isinstance(c, Ggml)]
    errors = plan_and_check(case, threads, contenders, reference)
    turns: Turns = {c.name: c.run for c in contenders}
    if case.waits_for_memory:
        ours.read()
        turns["read-limit"] = ours.read
    elif case.precision == "int8" and ours.multiply():
        turns["multipliers"] = ours.multiply
    times = time_in_turn(turns, rounds, {})
    if case.waits_for_memory:  # the limit is for the file's bytes, or packing loosely would pay
        times["read-limit"] = [ms / max(1, ours.growth) for ms in times["read-limit"]]
    return summarize(case, threads, times, errors)


def measure_loading(case: Case, ours: Nibfold, ggml: Ggml, rounds: int) -> Result:
    """From GGUF bytes to weights that are ready, with allocating and without freeing."""
    both = [ours, ggml]
    times = time_in_turn({c.name: c.load for c in both}, rounds, {c.name: c.unload for c in both})
    return summarize(case, 1, times, plan_and_check(case, 1, both, ggml))

"""Times whole models in llama-bench, with and without the back end, in turn."""

import argparse
import ctypes
import functools
import itertools
import statistics
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from conditions import CONDITIONS, CORES, Unavailable
from models import LLAMA_1B, LLAMA_1B_PART, QWEN3_30B, SMOLLM2, Shape, bytes_per_token, quantized
from runs import Llama, Run, in_turn, judged
from timing import add_cases, positive
from workers import working

PROMPT = 256
CONTENDED_TOKENS = 32  # enough to span many time slices, and several of a quota's periods
LEAST_OF_READ_LIMIT, MOST_MEMORY, MOST_LOAD_TIME = 0.8, 1.05, 1.5
MOST_IN_PLACE = 1.1  # of private memory, and of load time


@dataclass(frozen=True)
class Case:
    """The targets are stock's time over ours."""

    name: str
    shape: Shape
    kind: str
    decode: float = 1
    prefill: float = 1
    condition: str = ""  # of CONDITIONS, "rpc", "packing" against ours in place, or none
    in_place: bool = False  # neither side repacks


CASES = [
    Case("q4_k_m", LLAMA_1B, "Q4_K_M", 1.15, 2.2),
    Case("q4_0", LLAMA_1B, "Q4_0", 1.25, 2.1),
    Case("q8_0", LLAMA_1B, "Q8_0", 1.2, 3),
    Case("experts", QWEN3_30B, "Q4_K_M", 1.15, 1.7),
    *(Case(f"small-{kind.lower()}", SMOLLM2, kind) for kind in ("Q4_K_M", "Q4_0", "Q8_0")),
    *(Case(name, LLAMA_1B_PART, "Q4_K_M", condition=name) for name in ("busy", "quota", "crowded")),
    Case("in-place", LLAMA_1B, "Q4_K_M", 1.2, 1.7, in_place=True),
    Case("overflow", QWEN3_30B, "Q4_K_M", condition="overflow"),
    Case("rpc", LLAMA_1B, "Q4_K_M", 1.2, 1.7, "rpc"),
]
TYPES = "q4_1 q5_0 q5_1 q2_k q3_k q5_k q6_k iq4_nl iq4_xs mxfp4 nvfp4 tq1_0 tq2_0 q1_0 q2_0 f8_e4m3"
OTHER_CASES = [
    case
    for name in ["q4_0", "q8_0", "q4_k", *TYPES.split()]
    for case in (
        Case(f"type-{name}", LLAMA_1B_PART, f"all-{name}"),
        Case(f"place-{name}", LLAMA_1B_PART, f"all-{name}", in_place=True),
        Case(f"pack-{name}", LLAMA_1B_PART, f"all-{name}", 1.05, 0, "packing"),
    )
]


@functools.lru_cache(maxsize=1)
def filler(size: int) -> np.ndarray:
    return np.ones(size, np.uint8)  # NumPy asks for huge pages


def read_seconds(module: Path, size: int, threads: int) -> float:
    read = ctypes.CDLL(str(module)).read_seconds
    read.argtypes, read.restype = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int], ctypes.c_double
    return statistics.median(float(read(filler(size).ctypes.data, size, threads)) for _ in range(5))


def touch(size: int) -> None:
    """A virtual machine's host takes back free memory, and is slow to lend it again."""
    np.ones(size, np.uint8)


def row(*cells: object) -> None:
    style = "{:<13} {:>7} {:>15}  {:<21} {:<18} {:>14}  {:<21} {:>11}  {:<21} {:>11}  {}"
    print(style.format(*cells), flush=True)


def both(pairs: list[tuple[Run, Run]], figure: Callable[[Run], float], style: str) -> str:
    return " ".join(
        style.format(statistics.median(map(figure, side))) for side in zip(*pairs, strict=True)
    )


def make_model(case: Case, args: argparse.Namespace, aside: Executor) -> Path:
    return aside.submit(
        quantized, case.shape, case.kind, args.source, args.tools, args.models
    ).result()


def speeds(
    case: Case, decodes: list[tuple[Run, Run]], share: str, prefills: list[tuple[Run, Run]]
) -> list[str]:
    return [
        both(decodes, lambda run: 1e3 * run.seconds, "{:.2f}"),
        judged([a.seconds / b.seconds for a, b in decodes], "{:.2f}x", case.decode),
        share,
        both(prefills, lambda run: 1 / run.seconds, "{:.0f}"),
        judged([a.seconds / b.seconds for a, b in prefills], "{:.2f}x", case.prefill),
    ]


def with_workers(llama: Llama, threads: int, running: ExitStack) -> Llama:
    """An unmodified client, whose layers are split over two workers with cores of their own."""
    addresses = (running.enter_context(working(llama, threads)).address for _ in range(2))
    return Llama(llama.tools, None, options=("--rpc", ",".join(addresses)))


def measure_speeds(case: Case, args: argparse.Namespace, aside: Executor) -> None:
    model, condition = make_model(case, args, aside), CONDITIONS.get(case.condition)
    threads = condition.threads if condition else max(1, CORES // 2)
    with ExitStack() as running:
        if condition:
            try:
                launcher = running.enter_context(condition.enter(model))
            except Unavailable as reason:
                print(f"{case.name:<13} skipped: {reason}", flush=True)
                return
            stock = Llama(args.tools, None, launcher, condition.stock_options)
            ours = Llama(args.tools, args.backend, launcher)
        elif case.condition == "packing":
            threads = CORES
            stock, ours = (Llama(args.tools, args.backend, (), ("--repack", n)) for n in "01")
        else:
            stock, ours = (
                with_workers(Llama(args.tools, b), threads, running) for b in (None, args.backend)
            )
        decodes = [
            in_turn(stock, ours, index, model, threads, 0, CONTENDED_TOKENS, args.options)
            for index in range(args.rounds)
        ]
        prefills = [
            in_turn(stock, ours, index, model, threads, PROMPT, 0, args.options)
            for index in range((args.rounds + 1) // 2)
        ]
    row(case.name, threads, *speeds(case, decodes, "", prefills), "", "", "", "")


def measure(case: Case, threads: int, args: argparse.Namespace, aside: Executor) -> None:
    """Whatever takes memory is done `aside`, since a child starts with its parent's peak."""
    options = ("--repack", "0") if case.in_place else ()
    stock, ours = (Llama(args.tools, backend, (), options) for backend in (None, args.backend))
    model = make_model(case, args, aside)
    size = aside.submit(bytes_per_token, case.shape, model).result()
    tokens = max(4, threads * (3 << 30) // size)

    def read() -> float:
        return aside.submit(read_seconds, args.reader, size, threads).result()

    decodes, shares = [], []
    for index in range(args.rounds):
        before = read()
        decodes.append(in_turn(stock, ours, index, model, threads, 0, tokens, args.options))
        shares.append((before + read()) / 2 / decodes[-1][1].seconds)
    prefills = [
        in_turn(stock, ours, index, model, threads, PROMPT, 0, args.options)
        for index in range((args.rounds + 1) // 2)
    ]

    def load(llama: Llama) -> Run:
        aside.submit(touch, model.stat().st_size).result()
        return llama.bench(model, threads, 1, 0, args.options)

    loads = [(load(stock), load(ours)) for _ in range(args.rounds)]
    share = judged(shares, "{:.0%}", LEAST_OF_READ_LIMIT * (case.decode > 1 and not case.in_place))
    most_memory, most_time = (
        (MOST_IN_PLACE,) * 2 if case.in_place else (MOST_MEMORY, MOST_LOAD_TIME)
    )

    def memory(run: Run) -> float:
        return (case.in_place and run.private_bytes or run.peak_bytes) / 1e6

    row(
        case.name,
        threads,
        *speeds(case, decodes, share, prefills),
        both(prefills, memory, "{:.0f}"),
        judged([memory(b) / memory(a) for a, b in prefills], "{:.2f}x", most_memory, True),
        both(loads, lambda run: run.load_seconds, "{:.2f}"),
        judged([b.load_seconds / a.load_seconds for a, b in loads], "{:.2f}x", most_time, True),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-llama", description=__doc__, allow_abbrev=False
    )
    for path in ("source", "backend", "reader", "models"):
        parser.add_argument(f"--{path}", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of llama-bench")
    add_cases(parser, CASES, OTHER_CASES)
    parser.add_argument(
        "--threads",
        nargs="+",
        type=positive,
        default=[1, 2],
        help="of the cases on an idle machine",
    )
    parser.add_argument("--rounds", type=positive, default=7, help="of decode; half for prefill")
    parser.add_argument("options", nargs="*", help="after --, for llama-bench")
    args = parser.parse_args()
    print(
        "# Pairs are stock llama.cpp, then with nibfold. Ratios are medians of those in each round."
        "\n# In place, memory is private memory."
    )
    row("case", "threads", "decode ms", "gain", "of read limit", f"prefill {PROMPT}/s", "gain",
        "peak MB", "of stock's", "load s", "of stock's")  # fmt: skip
    with ProcessPoolExecutor(1) as aside:
        for case in itertools.chain(*args.cases):
            if case.condition:
                measure_speeds(case, args, aside)
                continue
            for threads in args.threads:
                measure(case, threads, args, aside)


if __name__ == "__main__":
    main()

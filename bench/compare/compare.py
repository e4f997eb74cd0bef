"""Times nibfold, ggml and ONNX Runtime in turn, on the same weights and inputs."""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contenders import Contender, Ggml, Nibfold, OnnxRuntime, Unavailable
from weights import DECODER_BLOCK, WHOLE_MODEL, Floats, Layer, random_layers

PEERS = ("ggml", "onnxruntime")
MOST_ERROR = {"f32": 1e-5, "int16": 1e-4, "int8": 2e-2}


@dataclass(frozen=True)
class Case:
    name: str
    bits: int
    m: int
    precision: str
    peer_target: float  # times the faster peer
    limit_target: float = 0  # share of the read limit

    def shapes(self) -> list[tuple[int, int]]:
        return WHOLE_MODEL if self.m < 128 else 2 * DECODER_BLOCK


CASES = [
    Case("decode-int4", 4, 1, "int8", 1.7, 0.85),
    Case("decode-int4-int16", 4, 1, "int16", 1),
    Case("batch4-int4", 4, 4, "int8", 2.2),
    Case("decode-int4-f32", 4, 1, "f32", 3),
    Case("decode-int8", 8, 1, "int8", 1.4, 0.9),
    Case("prefill-int4", 4, 128, "int8", 2),
    Case("prefill-int4-f32", 4, 128, "f32", 1),
    Case("prefill-int8", 8, 128, "int8", 1.6),
]


@dataclass(frozen=True)
class Result:
    case: Case
    threads: int
    ms: dict[str, float]
    ratio: dict[str, float]  # to nibfold's time
    error: float  # nibfold's


def relative_error(contender: Contender, layers: list[Layer], x: Floats, m: int) -> float:
    """Relative L2 against sums in double, over 64 features spread across every layer."""
    error = size = 0.0
    for index, layer in enumerate(layers):
        features = slice(layer.n - 1, None, -(layer.n // 64 + 1))
        exact = layer.exact_product(x, m, features)
        error += float(((contender.output(index)[:, features] - exact) ** 2).sum())
        size += float((exact**2).sum())
    return float(np.sqrt(error / size))


def time_in_turn(turns: dict[str, Callable[[], None]], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in turns}
    names = list(turns)
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(0.03)  # lets the last contender's threads stop spinning
            start = time.perf_counter()
            turns[name]()
            times[name].append(1e3 * (time.perf_counter() - start))
    return times


def measure(case: Case, threads: int, ours: Nibfold, peers: list[Contender], rounds: int) -> Result:
    x = np.random.default_rng(2).standard_normal(case.m * 8192, np.float32)
    turns: dict[str, Callable[[], None]] = {}
    errors = {}
    for contender in [ours, *peers]:
        if contender.name == "ggml" and case.precision == "f32":
            continue  # it has no such mode for quantized weights
        precision = (
            "int8" if contender is not ours and case.precision == "int16" else case.precision
        )
        contender.plan(x, case.m, precision, threads)
        contender.run()
        error = errors[contender.name] = relative_error(contender, ours.layers, x, case.m)
        if not error < MOST_ERROR[precision]:
            sys.exit(f"{case.name}: {contender.name} is off by {error:.1e}, so nothing is compared")
        turns[contender.name] = contender.run
    if case.m < 128:
        ours.read()
        turns["read-limit"] = ours.read
    times = time_in_turn(turns, rounds)
    return Result(
        case,
        threads,
        {name: statistics.median(ms) for name, ms in times.items()},
        {name: float(np.median(np.divide(ms, times["nibfold"]))) for name, ms in times.items()},
        errors["nibfold"],
    )


def run_cases(cases: list[Case], args: argparse.Namespace) -> Iterator[Result]:
    for (bits, shapes), group in itertools.groupby(cases, lambda case: (case.bits, case.shapes())):
        print(f"loading {len(shapes)} int{bits} layers", file=sys.stderr)
        layers = random_layers(shapes, bits)
        ours = Nibfold(args.modules, layers)
        peers: list[Contender] = []
        for kind in (Ggml, OnnxRuntime):
            try:
                peers.append(kind(args.modules, layers))
            except Unavailable as reason:
                print(f"# {kind.name} is not compared: {reason}")
        print("# " + "; ".join(f"{c.name} {c.about}" for c in [ours, *peers]))
        for threads, case in itertools.product(args.threads, list(group)):
            yield measure(case, threads, ours, peers, args.rounds)
        for contender in [ours, *peers]:
            contender.close()


def verdict(value: float | None, target: float, form: str) -> str:
    if value is None:
        return "-"
    if not target:
        return form.format(value)
    return f"{form.format(value)} ({'met' if value >= target else 'MISSED'}: {form.format(target)})"


def table_row(cells: list[str]) -> str:
    return "{:<18} {:>7} {:>8} {:>8} {:>12} {:>11}  {:<22} {:<19} {}".format(*cells)


def describe(result: Result) -> str:
    case = result.case
    lead = min((result.ratio[peer] for peer in PEERS if peer in result.ratio), default=None)
    names = ("nibfold", *PEERS, "read-limit")
    return table_row(
        [case.name, str(result.threads)]
        + [f"{result.ms[name]:.1f}" if name in result.ms else "-" for name in names]
        + [
            verdict(lead, case.peer_target, "{:.2f}x"),
            verdict(result.ratio.get("read-limit"), case.limit_target, "{:.0%}"),
            f"{result.error:.1e}",
        ]
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("--modules", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--ggml", metavar="PREFIX", help="your own ggml, with include/ and lib/")
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=[case.name for case in CASES],
        metavar="CASE",
        help="of: %(choices)s",
    )
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2])
    parser.add_argument("--rounds", type=positive, default=21)
    parser.add_argument("--tsv", type=Path, metavar="FILE", help="write the results here too")
    args = parser.parse_args()
    if args.tsv and not args.tsv.parent.is_dir():
        parser.error(f"--tsv: there is no folder {args.tsv.parent}")

    print(
        table_row(
            [
                "case (ms)",
                "threads",
                "nibfold",
                *PEERS,
                "read-limit",
                "lead on faster peer",
                "of read limit",
                "error",
            ]
        )
    )
    lines = ["case\tthreads\tcontender\tms\tratio"]
    for result in run_cases([c for c in CASES if not args.cases or c.name in args.cases], args):
        print(describe(result), flush=True)
        for name, ms in result.ms.items():
            lines.append(
                f"{result.case.name}\t{result.threads}\t{name}\t{ms:.2f}\t{result.ratio[name]:.3f}"
            )
    if args.tsv:
        args.tsv.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

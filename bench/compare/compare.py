"""Times nibfold, ggml and ONNX Runtime in turn, on the same weights and inputs."""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from cases import CASES, TYPE_CASES, Case
from contenders import Contender, Ggml, Native, Nibfold, OnnxRuntime, Unavailable
from measure import measure_loading, measure_product
from report import Result, describe, heading, tab_separated
from timing import add_cases, positive
from weights import Layer, random_experts, random_layers


def load_nibfold(
    name: str, library: Path, layers: list[Layer], args: argparse.Namespace
) -> Nibfold:
    isa = "avx2" if args.avx2 else os.environ.get("NIBFOLD_COMPARE_ISA", "best")
    return Nibfold(name, args.modules, layers, library.resolve(), isa)


def load_ggml(buffer: str, layers: list[Layer], args: argparse.Namespace) -> Ggml | None:
    try:
        ggml = Ggml(args.modules, layers, buffer)
    except Unavailable as reason:
        print(f"# ggml-{buffer} is not compared: {reason}")
        return None
    if buffer == "repacked" and ggml.layouts == {"CPU"}:
        ggml.close()
        return None
    return ggml


def run_products(
    cases: list[Case], layers: list[Layer], args: argparse.Namespace
) -> Iterator[Result]:
    ours = load_nibfold("nibfold", args.library, layers, args)
    ggmls = [g for buffer in ("repacked", "plain") if (g := load_ggml(buffer, layers, args))]
    reference: Native = ggmls[0] if ggmls else ours
    others: list[Contender] = [*ggmls]
    if args.baseline:
        others.append(load_nibfold("baseline", args.baseline, layers, args))
    if cases[0].is_plain_integers and not args.avx2:  # it cannot be held to AVX2
        try:
            others.append(OnnxRuntime(layers))
        except Unavailable as reason:
            print(f"# onnxruntime is not compared: {reason}")
    print("# " + "; ".join(f"{c.name} {c.about}" for c in [ours, *others]))
    for threads, case in itertools.product(args.threads, cases):
        yield measure_product(case, threads, ours, others, reference, args.rounds)
    for contender in [ours, *others]:
        contender.close()


def run_loading(case: Case, layers: list[Layer], args: argparse.Namespace) -> Iterator[Result]:
    ggml = load_ggml("repacked", layers, args)
    if not ggml:
        print(f"# {case.name} is left out: no ggml repacks it here")
        return
    ours = load_nibfold("nibfold", args.library, layers, args)
    yield measure_loading(case, ours, ggml, args.rounds)
    ours.close()
    ggml.close()


def run_cases(cases: list[Case], args: argparse.Namespace) -> Iterator[Result]:
    for (weights, whole, loading, routed), group in itertools.groupby(
        cases, lambda case: (case.weights, case.waits_for_memory, case.kind == "load", case.routed)
    ):
        layers = random_experts(weights, 1 + whole) if routed else random_layers(weights, whole)
        print(f"loading {len(layers)} {weights} layers", file=sys.stderr)
        if loading:
            yield from run_loading(next(group), layers, args)
        else:
            yield from run_products(list(group), layers, args)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--modules", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--library", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--ggml", metavar="PREFIX", help="your own ggml, with include/ and lib/")
    parser.add_argument("--avx2", action="store_true", help="hold ggml and nibfold to AVX2")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="LIB",
        help="another shared libnibfold, to time in turn",
    )
    add_cases(parser, CASES, TYPE_CASES)
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2])
    parser.add_argument("--rounds", type=positive, default=21)
    parser.add_argument("--tsv", type=Path, metavar="FILE", help="write the results here too")
    args = parser.parse_args()
    if args.tsv and not args.tsv.parent.is_dir():
        parser.error(f"--tsv: there is no folder {args.tsv.parent}")
    if args.baseline and not args.baseline.is_file():
        parser.error(f"--baseline: there is no file {args.baseline}")
    return args


def main() -> None:
    args = parse_arguments()
    named = set(itertools.chain(*args.cases))
    cases = [case.for_avx2() if args.avx2 else case for case in CASES + TYPE_CASES if case in named]
    print(heading(args.baseline is not None))
    results = []
    for result in run_cases(cases, args):
        print(describe(result), flush=True)
        results.append(result)
    if args.tsv:
        args.tsv.write_text(tab_separated(results))


if __name__ == "__main__":
    main()

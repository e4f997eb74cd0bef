"""Times llama-server deep in a conversation, with and without the back end, in turn."""

import argparse
import csv
import itertools
import os
import random
import shlex
import statistics
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from conditions import CORES
from models import GEMMA3_4B, GLM47_FLASH, LATTICES, QWEN3_4B, QWEN35_4B, Shape, quantized
from runs import Llama, judged
from server import Server, serving
from timing import add_cases, positive, take_turns

DEPTH, PROMPT, REPLY = 8192, 128, 32  # tokens
PAUSE = 0.2  # seconds, in which the last contender's threads go to sleep


@dataclass(frozen=True)
class Case:
    """The targets are stock's time over ours."""

    name: str
    shape: Shape = QWEN3_4B
    cache: str = "f16"
    depth: int = DEPTH
    slots: int = 1
    decode: float = 1
    prefill: float = 1
    beside: str = ""  # another cache, which nibfold should be no slower than
    kind: str = "Q4_K_M"
    in_place: bool = False  # nibfold keeps the weights as the file has them
    over_peer: float = 1  # in prefill


def of_type(name: str, decode: float, prefill: float, in_place: bool = False) -> Case:
    case = Case(f"type-{name}", depth=0, decode=decode, prefill=prefill, kind=f"all-{name}")
    if in_place:
        return replace(case, name=f"place-{name}", in_place=True)
    return replace(case, over_peer=1.2)


CASES = [
    Case("empty", depth=0),
    Case("f16", decode=2.8, prefill=2.2),
    Case("q8_0", cache="q8_0", decode=4, prefill=6.5),
    Case("q4_0", cache="q4_0", beside="q8_0"),
    Case("four-slots", slots=4),
    Case("window", GEMMA3_4B),
    Case("latent", GLM47_FLASH),
    Case("linear", QWEN35_4B),
]
LATTICE_DECODE = {"iq1": 1.5, "iq2": 2.2, "iq3": 2.5}
OTHER_CASES = [
    *(of_type(name, LATTICE_DECODE[name[:3]], 2) for name in LATTICES),
    *(of_type(name, 1.1, 1.4) for name in ("f16", "bf16")),
    *(of_type(name, 1.3, 1.8, in_place=True) for name in LATTICES),
    *(replace(case, name=f"{case.name}-empty", depth=0) for case in CASES[4:]),
    *(
        Case(f"curve-{cache}-{depth}", cache=cache, depth=depth)
        for cache in ("f16", "q8_0")
        for depth in (0, 2048, 4096, 8192, 16384)
    ),
]


@dataclass(frozen=True)
class Contender:
    name: str
    llama: Llama
    options: tuple[str, ...] = ()
    cache: str = ""  # if it is not the case's


@dataclass(frozen=True)
class Times:
    """Milliseconds for a token."""

    decode: float
    prefill: float


def conversation(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(300, 10000), k=length)


def start(stack: ExitStack, who: Contender, case: Case, threads: int, model: Path) -> Server:
    """Several slots share one cache, as they do by default."""
    room = case.slots * (case.depth + 2 * (PROMPT + REPLY))
    options = ["-t", threads, "-c", room, "-np", case.slots, *["--kv-unified"] * (case.slots > 1)]
    options += ["-fa", "on", "-ctk", who.cache or case.cache, "-ctv", who.cache or case.cache]
    options += ["--cache-ram", 0, "--ctx-checkpoints", 0, *who.options]
    options += ["--no-repack"] * (case.in_place and who.llama.backend is not None)
    return stack.enter_context(serving(who.llama, model, model.parent, *options))


def state_of(who: Contender, case: Case) -> str:
    """The name of a saved conversation, which only the same llama-server is sure to read."""
    program = (who.llama.tools / "llama-server").resolve()
    build = zlib.crc32(f"{program} {program.stat().st_mtime_ns}".encode())
    cache = who.cache or case.cache
    return f"{case.shape.name}-{cache}-{case.depth}-{case.slots}-{build:08x}.state"


def take_turn(server: Server, case: Case, state: str, seed: int) -> Times:
    for slot in range(case.slots if case.depth else 0):
        server.restore(slot, state)
    prompts = [conversation(case.depth) + conversation(PROMPT, seed + s) for s in range(case.slots)]
    time.sleep(PAUSE)
    timings = [answer["timings"] for answer in server.complete_all(prompts, REPLY + 1)]
    if any(t["prompt_n"] != PROMPT for t in timings):
        sys.exit(f"{server.log()}The server did not go on from the saved conversation: {timings}")
    return Times(
        statistics.mean(t["predicted_ms"] for t in timings) / REPLY / case.slots,
        statistics.mean(t["prompt_ms"] for t in timings) / PROMPT / case.slots,
    )


def measure(
    case: Case, threads: int, contenders: list[Contender], args: argparse.Namespace
) -> list[list[Times]]:
    """The first that can read a conversation computes it, and saves it beside the model."""
    model = quantized(case.shape, case.kind, args.source, args.tools, args.models)
    seeds = itertools.count(1, case.slots)
    for who in contenders:
        if case.depth and not model.with_name(state_of(who, case)).exists():
            with ExitStack() as stack:
                server = start(stack, who, case, max(*args.threads, CORES), model)
                server.complete(conversation(case.depth), 1)
                server.save(0, state_of(who, case))
    with ExitStack() as stack:
        servers = {who: start(stack, who, case, threads, model) for who in contenders}
        times = take_turns(
            contenders,
            args.rounds,
            lambda who: take_turn(servers[who], case, state_of(who, case), next(seeds)),
        )
        if "FLASH_ATTN_EXT runs on" not in (log := servers[contenders[0]].log()):
            sys.exit(f"{log}llama-server did not use the back end")
    return times


def row(*cells: object) -> None:
    print("{:<18} {:>7}  {:<10} {:>9}  {:<22} {:>9}  {}".format(*cells), flush=True)


def report(
    case: Case, threads: int, contenders: list[Contender], times: list[list[Times]]
) -> Iterator[list[object]]:
    for who, theirs in zip(contenders, times, strict=True):
        goal = (
            case
            if who.name == "stock"
            else Case("", prefill=1 / 1.15 if who.cache else case.over_peer)
        )
        pairs = list(zip(theirs, times[0], strict=True))
        decode = statistics.median(t.decode for t in theirs)
        prefill = statistics.median(t.prefill for t in theirs)
        gains = [
            judged([a.decode / b.decode for a, b in pairs], "{:.2f}x", goal.decode),
            judged([a.prefill / b.prefill for a, b in pairs], "{:.2f}x", goal.prefill),
        ]
        first, second = ("", "") if who is contenders[0] else gains
        row(case.name, threads, who.name, f"{decode:.2f}", first, f"{1e3 / prefill:.0f}", second)
        yield [
            case.cache,
            case.depth,
            threads,
            who.name,
            *(f"{1e3 / t:.1f}" for t in (decode, prefill)),
        ]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-llama --depth", description=__doc__, allow_abbrev=False
    )
    for path in ("source", "backend", "models"):
        parser.add_argument(f"--{path}", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of llama-server")
    add_cases(parser, CASES, OTHER_CASES)
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2])
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--baseline", type=Path, help="another build of the back end, to time too")
    parser.add_argument(
        "--peer",
        type=shlex.split,
        action="append",
        default=[],
        metavar="'FOLDER [OPTION...]'",
        help="another llama-server to time too, such as a fork's",
    )
    parser.add_argument("--tsv", type=Path, help="where to save tokens a second, for the chart")
    return parser.parse_args()


def main() -> None:
    args = parse()
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    unmapped = ("--load-mode", "none")  # so that stock's weights get huge pages too
    contenders = [
        Contender("nibfold", Llama(args.tools, args.backend), unmapped),
        Contender("stock", Llama(args.tools, None), unmapped),
    ]
    if args.baseline:
        contenders.append(Contender("baseline", Llama(args.tools, args.baseline), unmapped))
    for number, (folder, *options) in enumerate(args.peer, 1):
        peer = Llama(Path(folder), None)
        contenders.append(Contender(f"peer {number}", peer, tuple(options)))
    print(
        f"# A prompt of {PROMPT} tokens, and a reply of {REPLY}. A gain is a time over nibfold's."
    )
    row("case", "threads", "", "decode ms", "gain", "prefill/s", "gain")
    rows: list[list[object]] = [["cache", "depth", "threads", "contender", "decode", "prefill"]]
    for case, threads in itertools.product(itertools.chain(*args.cases), args.threads):
        other = replace(contenders[0], name=f"with {case.beside}", cache=case.beside)
        field = contenders + [other] * bool(case.beside)
        rows += report(case, threads, field, measure(case, threads, field, args))
    if args.tsv:
        with args.tsv.open("w") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()

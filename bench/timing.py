"""What the benchmarks and the examples share."""

import argparse
import fnmatch
import os
import resource
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

Contender = TypeVar("Contender")
Time = TypeVar("Time")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_with_timing(parser: argparse.ArgumentParser, rounds: int) -> argparse.Namespace:
    parser.add_argument("--threads", type=positive, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--rounds", type=positive, default=rounds)
    return parser.parse_args()


class Named(Protocol):
    @property
    def name(self) -> str: ...


def add_cases(
    parser: argparse.ArgumentParser, usual: Sequence[Named], others: Sequence[Named]
) -> None:
    """Adds --cases, which gives a list of cases for each pattern."""
    known = [*usual, *others]

    def matching(pattern: str) -> list[Named]:
        if cases := [case for case in known if fnmatch.fnmatch(case.name, pattern)]:
            return cases
        raise argparse.ArgumentTypeError(f"no case matches {pattern}: see --help")

    parser.add_argument(
        "--cases",
        nargs="+",
        type=matching,
        default=[usual],
        metavar="CASE",
        help="names or patterns of: " + ", ".join(case.name for case in known),
    )


def take_turns(
    contenders: Sequence[Contender], rounds: int, measure: Callable[[Contender], Time]
) -> list[list[Time]]:
    """Each one's times. A round measures them all, and starts one later than the last."""
    times: list[list[Time]] = [[] for _ in contenders]
    for turn in range(rounds * len(times)):
        index = (turn + turn // len(times)) % len(times)
        times[index].append(measure(contenders[index]))
    return times


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

#!/usr/bin/env python3
"""Checks that each folder uses only those above it in docs/architecture.md, with no cycle of files.

A C file uses what it includes and, as the objects of the given builds show, what it calls. It
counts as one with the header of its name. A Python file uses what it imports.
"""

import ast
import graphlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROOMS = (ROOT / "docs/architecture.md").read_text().split("```")[1]
ORDER = [Path(line.split()[0]) for line in ROOMS.splitlines()[1:]]

# These reach the core through its public headers, and include besides only their own and `base`.
MAY_INCLUDE = {"io": "layout", "console": "", "cli": "console", "integrations": "runtime",
               "python": "runtime", "bench": "console kernels", "examples": ""}  # fmt: skip
Uses = Iterator[tuple[Path, Path]]


def lines_of(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def includes() -> Uses:
    for line in lines_of("git", "grep", "-E", '^#include ".*/', "*.[ch]", "*.cc"):
        user, used, *_ = map(Path, re.split(':#include "|"', line))
        yield user, used


def calls(build: Path) -> Uses:
    """Programs may have names in common, so a definition in the caller's own folder comes first."""
    definers, wanted, sources = defaultdict(list), [], {}
    for unit in json.loads((build / "compile_commands.json").read_text()):
        made = Path(unit["directory"], re.findall(r" -o (\S+)", unit["command"])[0])
        if made.exists():
            sources[str(made)] = Path(unit["file"]).resolve().relative_to(ROOT)
    for line in lines_of("nm", "-AgP", *sources):
        made, _, symbol = line.rpartition(": ")
        (name, kind, *_), source = symbol.split(), sources[made]
        if kind == "U":
            wanted.append((source, name))
        elif name.startswith("nbf_") or source.parts[0] != "tests":
            definers[name].append(source)
    for user, name in wanted:
        near = [path for path in definers[name] if path.parent == user.parent]
        yield from ((user, path) for path in near or definers[name][:1])


def imports() -> Uses:
    for user in map(Path, lines_of("git", "ls-files", "*.py")):
        for node in ast.walk(ast.parse((ROOT / user).read_text())):
            if isinstance(node, ast.ImportFrom):
                start = user.parents[max(node.level, 1) - 1] / (node.module or "").replace(".", "/")
                paths = (
                    p.with_suffix(".py") for p in (start, *(start / a.name for a in node.names))
                )
                yield from ((user, path) for path in paths if (ROOT / path).exists())


def rank(path: Path) -> int:
    return next(ORDER.index(folder) for folder in path.parents if folder in ORDER)


def is_private(user: Path, used: Path) -> bool:
    own, other = user.parts[0], used.parts[0]
    return other not in (own, "base", *MAY_INCLUDE.get(own, other).split())


def main() -> None:
    folders = {
        Path(name).parent
        for name in lines_of("git", "ls-files", *{room.parts[0] for room in ORDER})
    }
    inner = ORDER[ORDER.index(Path("console")) :]  # these may have folders that are not listed
    rooms = {next((room for room in inner if f.is_relative_to(room)), f) for f in folders}
    if odd := rooms ^ set(ORDER):
        sys.exit(f"docs/architecture.md and the tree differ in {sorted(map(str, odd))}")
    uses = {*includes(), *imports(), *(use for name in sys.argv[1:] for use in calls(Path(name)))}
    faults = {(a, b) for a, b in uses if rank(a) < rank(b)}
    if faults := faults | {use for use in includes() if is_private(*use)}:
        sys.exit("\n".join(f"{a} may not use {b}" for a, b in sorted(faults)))
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for user, used in ((str(a.with_suffix("")), str(b.with_suffix(""))) for a, b in uses):
        if user != used:
            order.add(used, user)
    order.prepare()  # raises an error that lists any cycle


if __name__ == "__main__":
    main()

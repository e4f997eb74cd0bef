"""What nibfold-fix found and did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .._errors import printable


@dataclass(frozen=True)
class Entry:
    """A weight that was folded, that would be if there were an output, or that has to be left."""

    __module__ = "nibfold"

    name: str
    status: Literal["foldable", "folded", "left"]
    shape: tuple[int, ...] | None  # None if the model does not say
    folded_shape: tuple[int, ...] | None
    reason: str  # why it is left; for the others, what still stands in the way of speed, or ""

    def __str__(self) -> str:
        shapes = " to ".join(str(list(s)) for s in (self.shape, self.folded_shape) if s)
        line = f"{self.status:8}  {printable(self.name)}  {shapes}".rstrip()
        return f"{line}\n{'':10}{printable(self.reason)}" if self.reason else line


@dataclass(frozen=True)
class Report:
    __module__ = "nibfold"

    weights: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what else was found, and what was checked

    def __str__(self) -> str:
        counts = Counter(entry.status for entry in self.weights)
        total = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        summary = f"Weights: {total}." if total else "Nothing to fold."
        return "\n".join([*map(str, self.weights), summary, *map(printable, self.notes)])

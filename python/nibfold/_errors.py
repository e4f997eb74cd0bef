"""The library's statuses, as exceptions. Running out of memory is a MemoryError."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def printable(text: str) -> str:
    """Escapes what a terminal would obey or hide: controls, and marks that reorder text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Error(Exception):
    """The base of everything that nibfold raises."""

    __module__ = "nibfold"

    def __str__(self) -> str:
        """A message may quote a file."""
        return printable(super().__str__())


class Invalid(Error, ValueError):
    """The request or the data is wrong."""

    __module__ = "nibfold"


class Unsupported(Error):
    """It is sound, but this release lacks it."""

    __module__ = "nibfold"


class Declined(Error):
    """It is sound, but has no exact result in the form asked for."""

    __module__ = "nibfold"


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    """Looks up a name that the caller gave."""
    if name not in table:
        raise Invalid(f"{what} is {name!r}, not one of {', '.join(table)}")
    return table[name]

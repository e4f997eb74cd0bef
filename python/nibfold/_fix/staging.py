"""The folder in which an output is made. It is removed however the process is told to end."""

import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _numbers(names: str) -> list[int]:
    return [
        getattr(signal, f"SIG{name}") for name in names.split() if hasattr(signal, f"SIG{name}")
    ]


# A library takes only these: a profiler, say, may have a handler that Python cannot see.
REQUESTS_TO_END = _numbers("HUP INT QUIT TERM BREAK")
# All that end a process by default, but for faults, which cannot be returned from.
ENDING = REQUESTS_TO_END + _numbers("ABRT ALRM POLL PROF PWR STKFLT USR1 USR2 VTALRM XCPU")
ENDING += range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)


class _Signals(threading.local):
    """Handlers run on the main thread, so no other can hold them up."""

    held = 0
    caught: int | None = None


_signals = _Signals()


def _catch(number: int, _: object) -> None:
    if _signals.caught is None:
        _signals.caught = number
        if not _signals.held:
            sys.exit(128 + number)


@contextmanager
def unwinding_on(numbers: Iterable[int]) -> Iterator[None]:
    """A signal that has its default effect has it only when this block has unwound."""
    on_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in numbers if on_main}
    usual = {n: h for n, h in usual.items() if h in (signal.SIG_DFL, signal.default_int_handler)}
    try:
        for number in usual:
            signal.signal(number, _catch)
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        if _signals.caught in usual:
            number, _signals.caught = _signals.caught, None
            signal.raise_signal(number)


@contextmanager
def uninterrupted() -> Iterator[None]:
    _signals.held += 1
    try:
        yield
    finally:
        _signals.held -= 1
    if _signals.caught is not None and not _signals.held:
        sys.exit(128 + _signals.caught)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    folder = None
    with unwinding_on(REQUESTS_TO_END):
        try:
            with uninterrupted():
                folder = Path(tempfile.mkdtemp(prefix=".nibfold-", dir=parent))
            yield folder
        finally:
            # On Windows a failure may keep a file mapped, and must not be hidden by a second one.
            with uninterrupted():
                if folder:
                    shutil.rmtree(folder, ignore_errors=True)

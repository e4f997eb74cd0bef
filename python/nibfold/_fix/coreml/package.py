"""The folder of an .mlpackage."""

import contextlib
import ctypes
import filecmp
import json
import os
from pathlib import Path, PurePosixPath

from ..._errors import Invalid
from ..output import flush

_MANIFEST = "Manifest.json"


def inside(folder: Path, name: str, what: str) -> Path:
    """A file that the package names."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\\" in name or ":" in name:
        raise Invalid(f"its {what} {name!r} lies outside the package")
    if not os.path.isfile(folder / relative):
        raise Invalid(f"its {what} {name!r} is missing")
    return folder / relative


def _items(package: Path) -> list[str]:
    """Their paths under Data, with the model's first."""
    if not (package / _MANIFEST).is_file():
        raise Invalid(f"it is a folder with no {_MANIFEST}, so not an .mlpackage")
    try:
        manifest = json.loads((package / _MANIFEST).read_bytes())
        entries = manifest["itemInfoEntries"]
        return [str(entries[key]["path"]) for key in (manifest["rootModelIdentifier"], *entries)]
    except (ValueError, LookupError, TypeError) as cause:
        raise Invalid(f"its {_MANIFEST} is damaged") from cause


def specification(package: Path) -> Path:
    return inside(package / "Data", _items(package)[0], "model")


def check_output(package: Path, out: Path) -> None:
    """A package that is there is replaced, but not a file that someone has put into it."""
    if out.resolve() in package.resolve().parents or package.resolve() in out.resolve().parents:
        raise Invalid(f"it and the output {out} lie one inside the other")
    if not out.exists() or out.samefile(package):
        return
    own = []
    with contextlib.suppress(Invalid):
        own = [out / "Data" / item for item in _items(out)] + [out / _MANIFEST]
    for path in out.rglob("*"):
        twin = package / path.relative_to(out)
        if path.is_dir() or path.name == ".DS_Store" or any(map(path.is_relative_to, own)):
            continue
        if not (twin.is_file() and path.is_file() and filecmp.cmp(path, twin, shallow=False)):
            raise Invalid(f"the output holds other files, which would be lost, such as {path}")


def _exchange(a: Path, b: Path) -> bool:
    """Swaps two folders in one step, where the system can."""
    if os.name != "posix":
        return False
    libc, here, swap = ctypes.CDLL(None), -100, 2  # AT_FDCWD; RENAME_EXCHANGE and RENAME_SWAP
    if hasattr(libc, "renamex_np"):
        return bool(libc.renamex_np(bytes(a), bytes(b), swap) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(here, bytes(a), here, bytes(b), swap) == 0


def move(staged: Path, out: Path) -> None:
    """What was at `out` ends in the staging folder."""
    for path in filter(Path.is_file, staged.rglob("*")):
        flush(path)
    if not out.exists():
        staged.rename(out)
    elif not _exchange(staged, out):
        old = out.rename(staged.with_name("old"))
        try:
            staged.rename(out)
        except BaseException:
            old.rename(out)
            raise

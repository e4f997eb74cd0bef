"""The folder of an .mlpackage."""

import ctypes
import json
import os
from pathlib import Path, PurePosixPath

from ..._errors import Invalid

_MANIFEST = "Manifest.json"


def inside(folder: Path, name: str, what: str) -> Path:
    """A file that the package names."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\\" in name or ":" in name:
        raise Invalid(f"its {what} {name!r} lies outside the package")
    if not name.isprintable() or not (folder / relative).is_file():
        raise Invalid(f"its {what} {name!r} is missing")
    return folder / relative


def specification(package: Path) -> Path:
    if not (package / _MANIFEST).is_file():
        raise Invalid(f"it is a folder with no {_MANIFEST}, so not an .mlpackage")
    try:
        manifest = json.loads((package / _MANIFEST).read_bytes())
        name = str(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    except (ValueError, LookupError, TypeError) as cause:
        raise Invalid(f"its {_MANIFEST} is damaged") from cause
    return inside(package / "Data", name, "model")


def check_output(package: Path, out: Path) -> None:
    if out.resolve() in package.resolve().parents or package.resolve() in out.resolve().parents:
        raise Invalid(f"it and the output {out} lie one inside the other")
    if out.exists() and any(out.iterdir()) and not (out / _MANIFEST).is_file():
        raise Invalid(f"the output {out} is a folder of other files, which would be lost")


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
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    if not out.exists():
        staged.rename(out)
    elif not _exchange(staged, out):
        old = out.rename(staged.with_name("old"))
        try:
            staged.rename(out)
        except BaseException:
            old.rename(out)
            raise

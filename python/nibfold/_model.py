"""Model files: any that the tool reads."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import memory_of
from ._description import adopt
from ._errors import Invalid, Unsupported, choose, printable
from ._packed import Orientation, Packed
from ._tensor import Tensor

try:
    from . import _files
except ImportError:
    _NO_FILES: str | None = (
        "reading model files needs Jansson and xxHash. Install them (apt install libjansson-dev "
        "libxxhash-dev, or brew install jansson xxhash), and then nibfold again, with pip's "
        "--force-reinstall --no-deps --no-cache-dir"
    )
else:
    _NO_FILES = None

T = TypeVar("T")

_ROLES = ("other", "linear", "embedding", "tied embedding")
_KEEPS = (None, *"unknown,vector,table,router,no matrix,orientation,spared,part,unread".split(","))
_FLOATS = ("F32", "F16", "BF16")
_DTYPES = {"BOOL": "?", "F64": "f8"} | {
    f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _listed(item: Callable[[object, int], T | None], handle: object) -> Iterator[T]:
    for index in itertools.count():
        if (found := item(handle, index)) is None:
            return
        yield found


class ModelEntry:
    """One tensor. The codes, scales and zero points of a quantized weight make one entry, with the
    name and shape of the dense weight.

    `format` is such as "BF16", "Q4_K" or "GPTQ-4". `role` is "linear", "embedding", "tied
    embedding" or "other". `keep` says why it should not be quantized, and `problem` why it is no
    tensor; both may be None. `in_place` says that it is packed already."""

    __module__ = "nibfold"

    def __init__(self, handle: object, index: int, about: "_files._Entry") -> None:
        name, format, self.shape, role, turned, keep, problem, self.in_place, self._array = about
        self._handle, self._index = handle, index
        self.name, self.format = _text(name), _text(format)
        self.role, self.keep = _ROLES[role], _KEEPS[keep]
        self.orientation: Orientation = "kn" if turned else "nk"
        self.problem = None if problem is None else printable(_text(problem))

    @property
    def nbytes(self) -> int:
        """In the files."""
        return self._array[1]

    @property
    def quantized(self) -> bool:
        return not self.problem and self.format not in _FLOATS

    def __repr__(self) -> str:
        return f"<nibfold.ModelEntry {self.name!r} {printable(self.format)} {list(self.shape)}>"

    def tensor(self) -> Tensor:
        """Exactly, with the file's own codes. It may borrow from the mapped file."""
        owner, description = _files.tensor(self._handle, self._index)
        return Tensor._of(adopt(((owner, self._handle), description)))

    def pack(self) -> Packed:
        """Ready to multiply, whichever way it lies. A stack of experts gives their rows in turn."""
        return Packed._adopt(_files.weights(self._handle, self._index), self._handle)

    def numpy(self) -> NDArray[Any]:
        """Its values: integers, flags and doubles as they are stored, and all else as float32."""
        address, size = self._array
        if not address and size or self.format not in _DTYPES:
            return self.tensor().dequantize()
        return memory_of(self._handle, address, size).view(_DTYPES[self.format]).reshape(self.shape)


class Model(Mapping[str, ModelEntry]):
    """The entries of a model by name, as from `nibfold.open`. Threads may share it. Its files stay
    mapped while it, or anything that borrows from them, is in use."""

    __module__ = "nibfold"

    def __init__(self, handle: object) -> None:
        self._handle = handle
        found = (ModelEntry(handle, *item) for item in enumerate(_listed(_files.entry, handle)))
        self._entries = {entry.name: entry for entry in found}
        self.warnings = [printable(_text(text)) for text in _listed(_files.warning, handle)]
        self.attachments: dict[str, NDArray[np.uint8]] = {
            _text(name): memory_of(handle, *at) for name, at in _listed(_files.attachment, handle)
        }

    def __getitem__(self, name: str) -> ModelEntry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<nibfold.Model of {len(self)} tensors>"

    def metadata(self) -> dict[str, Any]:
        """The hyperparameters: GGUF's keys, or config.json."""
        return _files.metadata(self._handle)

    def save_attachments(self, folder: str | os.PathLike[str]) -> None:
        """Writes the files of the configuration and the tokenizer. It replaces none."""
        for name, data in (files := self._files_in(Path(folder))).items():
            if name.exists() and name.read_bytes() != data.tobytes():
                raise FileExistsError(f"{name} is there already, and is not this model's")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            if not name.exists():
                with name.open("xb") as file:
                    file.write(data.data)

    def _files_in(self, folder: Path) -> dict[Path, NDArray[np.uint8]]:
        for name in self.attachments:
            if Path(name).name != name or name.startswith("."):
                raise Invalid(f"the attachment {name!r} is not named as a plain file")
        return {folder / name: data for name, data in self.attachments.items()}

    def verify(self) -> None:
        """Compares all of a packed file with its checksums. Any other is Unsupported."""
        _files.verify(self._handle)

    def evict(self) -> None:
        """Lets the system take back the pages that have been read. They return when needed."""
        _files.evict(self._handle)


def open(
    path: str | os.PathLike[str],
    *,
    accept: Iterable[str] = (),
    orientation: Orientation | None = None,
) -> Model:
    """Maps a GGUF, safetensors or packed file, a set of shards, or a folder that holds one model.

    `accept` and `orientation` are the tool's --accept and --orientation."""
    if _NO_FILES:
        raise Unsupported(_NO_FILES)
    names = (accept,) if isinstance(accept, str) else tuple(accept)
    forced = -1 if orientation is None else choose(_native.ORIENTATIONS, orientation, "orientation")
    return Model(_files.open_model(os.fsencode(os.path.expanduser(path)), names, forced))

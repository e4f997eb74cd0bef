"""The bytes of a program's constants, inside it or in its weight files.

A weight file is a header and then blobs, each a record of 64 bytes that points to its data. A fold
changes no buffer's size, so new data goes where the old was, in a copy of the file."""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._arrays import Bytes
from ..._buffer import Buffer
from ..._errors import Invalid, Unsupported
from .package import inside

Message: TypeAlias = Any  # of protobuf

# The type's number in a program, then its name here and its number in a blob's record.
_TYPES = {10: ("f16", 1), 11: ("f32", 2), 31: ("u8", 3), 21: ("i8", 4), 25: ("i4", 8)}
_TYPES |= {37: ("u1", 9), 36: ("u2", 10), 35: ("u4", 11), 39: ("u3", 12), 38: ("u6", 13)}
_UINT32 = 33
_HEADER = struct.Struct("<II56x")  # the count of blobs, and the version
_RECORD = struct.Struct("<IIQQ40s")  # the mark, the type, the data's size and offset, the rest
_MARK, _VERSION, _ALIGNMENT = 0xDEADBEEF, 2, 64


def shape_of(type: Message) -> tuple[int, ...]:
    """A length that is not known is 0."""
    return tuple(length.constant.size for length in type.tensorType.dimensions)


def set_shape(type: Message, shape: tuple[int, ...]) -> None:
    type.tensorType.rank = len(shape)
    del type.tensorType.dimensions[:]
    for length in shape:
        type.tensorType.dimensions.add().constant.size = length


def _field(value: Message) -> tuple[str | None, Message]:
    tensor = value.immediateValue.tensor
    name = tensor.WhichOneof("value")
    return name, name and getattr(tensor, name)


def read_numbers(value: Message) -> NDArray[Any] | None:
    """An op's setting, such as its axes or a flag."""
    name, field = _field(value)
    if name == "bytes" and value.type.tensorType.dataType == _UINT32:
        numbers = np.frombuffer(field.values, "<u4", len(field.values) // 4)
    elif name in ("ints", "longInts", "bools", "strings"):
        numbers = np.array(list(field.values), np.int64 if name.endswith("nts") else None)
    else:
        return None
    shape = shape_of(value.type)
    return numbers.reshape(shape) if numbers.size == math.prod(shape) else None


def write_numbers(value: Message, numbers: NDArray[Any]) -> None:
    """In the field that the value has now."""
    name, field = _field(value)
    set_shape(value.type, numbers.shape)
    if name == "bytes":
        field.values = numbers.astype("<u4").tobytes()
    else:
        field.values[:] = numbers.reshape(-1).tolist()


class Values:
    """`folder` has the model's specification. `copy` gives the same folder of a copy."""

    def __init__(self, folder: Path, copy: Callable[[], Path | None]) -> None:
        self._folder, self._copy = folder, copy
        self._maps: dict[str, Bytes] = {}

    def _path(self, folder: Path, name: str) -> Path:
        if not name.startswith("@model_path/"):
            raise Invalid(f"its weight file {name!r} lies outside the package")
        return inside(folder, name.removeprefix("@model_path/"), "weight file")

    def _map(self, name: str) -> Bytes:
        if name not in self._maps:
            path = self._path(self._folder, name)
            if path.stat().st_size < _HEADER.size:
                raise Invalid(f"{path.name} is too short to be a weight file")
            self._maps[name] = np.memmap(path, mode="r")
            if (version := _HEADER.unpack_from(self._maps[name].data)[1]) != _VERSION:
                raise Unsupported(f"{path.name} has version {version}, not {_VERSION}")
        return self._maps[name]

    def close(self) -> None:
        self._maps.clear()

    def _record(self, blob: Message) -> tuple[int, int, int, bytes]:
        file, where = self._map(blob.fileName), f"the blob at {blob.offset} of {blob.fileName}"
        if blob.offset + _RECORD.size > file.size:
            raise Invalid(f"{where} lies past the end")
        mark, type, size, start, rest = _RECORD.unpack_from(file.data, blob.offset)
        if mark != _MARK or start < blob.offset + _RECORD.size:
            raise Invalid(f"{where} is damaged")
        if start + size > file.size:
            raise Invalid(f"{where} is cut short")
        return type, size, start, rest

    def check(self, value: Message) -> None:
        if value.HasField("blobFileValue"):
            self._record(value.blobFileValue)
            if value.type.tensorType.dataType in _TYPES:
                self.read(value)

    def read(self, value: Message) -> Buffer:
        if (number := value.type.tensorType.dataType) not in _TYPES:
            raise Unsupported(f"one of its parts has Core ML's type {number}")
        type, blob_type = _TYPES[number]
        name, field = _field(value)
        if value.HasField("blobFileValue"):
            blob = value.blobFileValue
            stored, size, start, _ = self._record(blob)
            if stored != blob_type:
                raise Invalid(f"the blob at {blob.offset} of {blob.fileName} is not {type}")
            data = self._map(blob.fileName)[start : start + size]
        elif name == ("floats" if type == "f32" else "bytes"):
            data = np.array(field.values, np.float32) if type == "f32" else field.values
        else:
            raise Unsupported(f"one of its parts has {type} stored as {name}")
        return Buffer(type, shape_of(value.type), data)

    def write(self, value: Message, buffer: Buffer, shared: bool) -> None:
        """The buffer has the type and size of the value. A shared blob gets a new place."""
        name, field = _field(value)
        set_shape(value.type, buffer.shape)
        if name == "floats":
            field.values[:] = buffer.numpy().reshape(-1).tolist()
        elif name:
            field.values = buffer.data.tobytes()
        elif folder := self._copy():
            blob = value.blobFileValue
            type, size, start, rest = self._record(blob)
            with self._path(folder, blob.fileName).open("rb+") as file:
                if shared:
                    count, _ = _HEADER.unpack(file.read(_HEADER.size))
                    file.seek(0)
                    file.write(struct.pack("<I", count + 1))
                    blob.offset = file.seek(-(-file.seek(0, 2) // _ALIGNMENT) * _ALIGNMENT)
                    start = blob.offset + _RECORD.size
                    file.write(_RECORD.pack(_MARK, type, size, start, rest))
                file.seek(start)
                file.write(buffer.data.data)

"""The bytes of a model's tensors, inside it or in files beside it."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from ... import _native
from ..._arrays import Bytes
from ..._buffer import Buffer
from ..._errors import Invalid, Unsupported
from .graph import subgraphs, text

# By number, since an older onnx package has no names for the later ones.
TYPES = {1: "f32", 2: "u8", 3: "i8", 10: "f16", 16: "bf16", 17: "e4m3", 19: "e5m2"}
TYPES |= {21: "u4", 22: "i4", 23: "e2m1", 24: "e8m0", 25: "u2", 26: "i2"}
NUMBERS = {name: number for number, name in TYPES.items()}
_FLOAT6 = (27, 28)
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "external_data", "data_location")
_PAGE = 4096


def _tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
                yield from (sparse.values, sparse.indices) if sparse.HasField("values") else ()
        for graph in subgraphs(node):
            yield from _tensors_of(graph)


def _tensors_of(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_in(graph.node)


def training_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [g for info in model.training_info for g in (info.initialization, info.algorithm)]


def all_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    for graph in (model.graph, *training_graphs(model)):
        yield from _tensors_of(graph)
    for function in model.functions:
        yield from _tensors_in(function.node)


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in tensor.external_data}


def _size(tensor: TensorProto) -> int | None:
    """In bytes, unless the onnx package does not know the type."""
    if tensor.data_type in TYPES:
        bits = _native.BITS[TYPES[tensor.data_type]]
    elif tensor.data_type in _FLOAT6:
        bits = 6
    elif tensor.data_type in onnx.helper.get_all_tensor_dtypes():
        bits = 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    else:
        return None
    return max(0, -(-math.prod(tensor.dims) * bits // 8))


def _point(tensor: TensorProto, offset: int, length: int) -> None:
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", ""), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


class Storage:
    """Files are mapped, and new data goes straight to `spool`, so a model need not fit in memory.
    A tensor that lies in the spool has no location until `name_spool`."""

    def __init__(self, model: Path, spool: Path | None) -> None:
        self.spool = spool
        self.files: dict[str, Path] = {}
        self._model = model
        self._maps: dict[str, Bytes] = {}

    def _map(self, location: str) -> Bytes:
        if location not in self._maps:
            if not os.path.isfile(self._model.parent / location):
                raise Invalid(f"its external data {location!r} is missing")
            path = (self._model.parent / location).resolve()
            # A cache may link both files to a folder of blobs.
            folders = self._model.parent.resolve(), self._model.resolve().parent
            if not any(map(path.is_relative_to, folders)):
                raise Invalid(f"its external data {location!r} lies outside its folder")
            empty = path.stat().st_size == 0
            self._maps[location] = np.empty(0, np.uint8) if empty else np.memmap(path, mode="r")
            self.files[location] = path
        return self._maps[location]

    def close(self) -> None:
        self._maps.clear()

    def _external(self, tensor: TensorProto) -> Bytes:
        """With no length, or one of 0, ONNX Runtime goes by the shape and the type."""
        entries = _entries(tensor)
        file = self._map(entries.get("location", ""))
        numbers = entries.get("offset") or "0", entries.get("length") or "0"
        if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in numbers):
            raise Invalid(f"the tensor {tensor.name} has the offset and length {numbers}")
        start, length = map(int, numbers)
        if not length:
            length = max(0, file.size - start) if (size := _size(tensor)) is None else size
        if start + length > file.size:
            raise Invalid(f"{entries['location']} ends before the tensor {tensor.name} does")
        return file[start : start + length]

    def _bytes(self, tensor: TensorProto) -> Bytes:
        if is_external(tensor):
            return self._external(tensor)
        if tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, np.uint8)
        if tensor.data_type == TensorProto.FLOAT:
            return np.array(tensor.float_data, np.float32).view(np.uint8)
        if tensor.data_type == TensorProto.INT64:
            return np.array(tensor.int64_data, np.int64).view(np.uint8)
        halves = tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        words = np.array(tensor.int32_data, np.int32)
        return words.astype(np.uint16 if halves else np.uint8).view(np.uint8)

    def read(self, tensor: TensorProto) -> Buffer:
        if tensor.data_type not in TYPES:
            known = tensor.data_type in TensorProto.DataType.values()
            kind = TensorProto.DataType.Name(tensor.data_type) if known else tensor.data_type
            raise Unsupported(f"{tensor.name or 'a constant'} has the type {kind}")
        data = self._bytes(tensor)
        try:
            return Buffer(TYPES[tensor.data_type], tensor.dims, data)
        except Invalid as cause:
            raise Invalid(f"the tensor {tensor.name}: {cause}") from cause

    def integers(self, tensor: TensorProto) -> list[int]:
        data = self._bytes(tensor)
        if tensor.data_type != TensorProto.INT64 or data.size != 8 * math.prod(tensor.dims):
            raise Invalid(f"the tensor {tensor.name} is not a whole list of int64")
        return list(map(int, data.view(np.int64)))

    def check(self, tensor: TensorProto) -> None:
        if tensor.data_type in TYPES:
            self.read(tensor)
        elif is_external(tensor):
            self._external(tensor)

    def _append(self, data: Bytes) -> int:
        """Returns its offset."""
        assert self.spool
        with self.spool.open("ab") as file:
            file.write(bytes(-file.tell() % (_PAGE if data.size >= _PAGE else 64)))
            file.write(data.data)
            return file.tell() - data.size

    def write(self, tensor: TensorProto, buffer: Buffer, external: bool) -> None:
        for name in _DATA_FIELDS:
            tensor.ClearField(name)
        tensor.data_type = NUMBERS[buffer.type]
        tensor.dims[:] = buffer.shape
        if not self.spool:  # nothing will be saved
            return
        if external:
            _point(tensor, self._append(buffer.data), buffer.data.size)
        else:
            tensor.raw_data = buffer.data.tobytes()

    def gather(self, model: onnx.ModelProto) -> bool:
        """Copies all other external data to the spool. Returns whether the model has any."""
        tensors = [(t, _entries(t)) for t in all_tensors(model) if is_external(t)]
        tensors.sort(key=lambda pair: (pair[1]["location"], int(pair[1].get("offset") or 0)))
        places: dict[tuple[str, str | None, int], int] = {}  # tensors may share their bytes
        for tensor, entries in tensors:
            if entries["location"]:
                data = self._external(tensor)
                source = entries["location"], entries.get("offset"), data.size
                if source not in places:
                    places[source] = self._append(data)
                _point(tensor, places[source], data.size)
        return bool(tensors)


def name_spool(model: onnx.ModelProto, location: str) -> None:
    for tensor in filter(is_external, all_tensors(model)):
        tensor.external_data[0].value = location

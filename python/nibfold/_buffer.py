"""An array in the packing that files have."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Bytes, as_array, bytes_of, pack_fields, unpack_fields
from ._description import Description
from ._errors import Invalid, choose

_DTYPES = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "u8": np.uint8}


def is_integer(type: str) -> bool:
    return type[0] in "iu"


class Buffer:
    """Values of one type, row-major. Those of under 8 bits form one stream, low bits first, as in
    ONNX and Core ML. `data` is any object with those bytes, and is borrowed."""

    __module__ = "nibfold"

    def __init__(self, type: str, shape: Sequence[int], data: Any) -> None:  # noqa: ANN401
        self.type = type
        self.shape = tuple(map(operator.index, shape))
        self.data: Bytes = (
            bytes_of(data) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        )
        size = -(-math.prod(self.shape) * choose(_native.BITS, type, "type") // 8)
        if min(self.shape, default=0) < 0 or self.data.size != size:
            raise Invalid(f"{self.data.size} bytes are not {type} of shape {list(self.shape)}")

    def __repr__(self) -> str:
        return f"<nibfold.Buffer {self.type} {list(self.shape)}>"

    def numpy(self) -> NDArray[Any]:
        """An element for each value: int8 or uint8 for integers, and float32 for the floats that
        NumPy lacks. Other types are not copied."""
        if self.type in _DTYPES:
            return self.data.view(_DTYPES[self.type]).reshape(self.shape)
        count, bits = math.prod(self.shape), _native.BITS[self.type]
        if not is_integer(self.type):
            values = np.empty(self.shape, np.float32)
            flat = Description(_native.TYPES[self.type], (count,), self.data)
            _native.dequantize(flat, _native.TYPES["f32"], values)
            return values
        fields = unpack_fields(self.data, bits, count).reshape(self.shape)
        if self.type[0] == "u":
            return fields
        sign = np.uint8(1 << bits - 1)
        return np.asarray(np.subtract(fields ^ sign, sign)).view(np.int8)


def _as_integers(values: NDArray[Any], type: str, name: str) -> Buffer:
    bits = _native.BITS[type]
    least = -(1 << bits - 1) if type[0] == "i" else 0
    most = least + (1 << bits) - 1
    if values.size and not least <= int(values.min()) <= int(values.max()) <= most:
        raise Invalid(f"{name} runs from {values.min()} to {values.max()}, beyond {type}")
    fields = bytes_of(values if values.itemsize == 1 else values.astype(np.uint8))
    return Buffer(type, values.shape, fields if bits == 8 else pack_fields(fields, bits))


def as_buffer(source: object, name: str, bits: int | None = None, unsigned: bool = False) -> Buffer:
    """Keeps every value, or raises. NumPy's integers become `bits` wide, or 8."""
    if isinstance(source, Buffer):
        return source
    type, values = as_array(source, name)
    if values.dtype.kind in "iu" and (type is None or is_integer(type)):
        sign = "u" if unsigned else values.dtype.kind
        if bits is not None and bits not in range(1, 9):
            raise Invalid(f"bits is {bits}, not 1 to 8")
        if (wanted := f"{sign}{bits or 8}") != type:
            return _as_integers(values, wanted, name)
    if values.dtype == np.float64:
        with np.errstate(over="ignore"):
            type, doubles, values = "f32", values, values.astype(np.float32)
        if source.__class__ is not float and not np.array_equal(values, doubles, equal_nan=True):
            raise Invalid(f"{name} has doubles that f32 would round: use astype(numpy.float32)")
    if type is None:
        raise Invalid(f"{name} has the dtype {values.dtype}, which nibfold does not take")
    data, width = bytes_of(values), _native.BITS[type]
    return Buffer(type, values.shape, data if width >= 8 else pack_fields(data, width))


def describe(buffer: Buffer) -> Description:
    return Description(_native.TYPES[buffer.type], buffer.shape, buffer.data)

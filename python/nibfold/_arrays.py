"""From other libraries' arrays to memory that nibfold can read."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import Invalid

Bytes: TypeAlias = NDArray[np.uint8]

# By the name of the dtype, so that ml_dtypes' types are known without importing it.
TYPE_OF_DTYPE = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float4_e2m1fn": "e2m1",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
    **{f"int{bits}": f"i{bits}" for bits in (1, 2, 4, 8)},
    **{f"uint{bits}": f"u{bits}" for bits in (1, 2, 4, 8)},
}
FLOATS = ("f32", "f16", "bf16")
_COMMON = {np.dtype(np.float32): "f32", np.dtype(np.float16): "f16"}  # a dtype's name is slow


class Array(NamedTuple):
    """An element for each value. Where NumPy lacks the type, `values` holds its bits."""

    type: str | None
    values: NDArray[Any]


def _from_dlpack(source: Any, name: str) -> Array:  # noqa: ANN401
    if hasattr(source, "detach"):  # PyTorch exports no parameter
        source = source.detach()
    stand_in = None
    library, _, dtype = str(getattr(source, "dtype", "")).rpartition(".")
    if library == "torch" and dtype.startswith(("bfloat", "float8")) and dtype in TYPE_OF_DTYPE:
        import torch

        stand_in = TYPE_OF_DTYPE[dtype]
        source = source.view(torch.int16 if stand_in == "bf16" else torch.uint8)
    try:
        # What comes by DLPack before its version 1.0, as from an older PyTorch, is read-only.
        values = source.numpy() if library == "torch" else np.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise Invalid(f"{name} cannot be read on the CPU: {cause}") from cause
    return Array(stand_in or TYPE_OF_DTYPE.get(values.dtype.name), values)


def as_array(source: object, name: str) -> Array:
    """Borrows the memory of an array or a DLPack tensor."""
    if not isinstance(source, np.ndarray) and hasattr(source, "__dlpack__"):
        return _from_dlpack(source, name)
    values = np.asarray(source)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    return Array(_COMMON.get(values.dtype) or TYPE_OF_DTYPE.get(values.dtype.name), values)


def as_floats(source: object, name: str) -> tuple[str, NDArray[Any]]:
    """The same for f32, f16 or bf16. Doubles are rounded to f32."""
    type, values = as_array(source, name)
    if type in FLOATS:
        return type, values
    if values.dtype != np.float64:
        raise Invalid(f"{name} is {type or values.dtype}, not a float of 16 bits or more")
    return "f32", values.astype(np.float32)


def as_output(out: object, shape: tuple[int, ...]) -> tuple[str, NDArray[Any]]:
    type, values = as_array(out, "out")
    if type not in FLOATS or values.shape != shape:
        found = f"{type or values.dtype} {list(values.shape)}"
        raise Invalid(f"out is {found}, not f32, f16 or bf16 of shape {list(shape)}")
    if values.base is None and values is not out:
        raise Invalid("out is not an array")
    if not (values.flags.c_contiguous and values.flags.writeable):
        raise Invalid("out must be contiguous and writable")
    return type, values


def bytes_of(values: NDArray[Any]) -> Bytes:
    """Copies only an array that is not contiguous."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


class _Memory:
    def __init__(self, owner: object, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


def memory_of(owner: object, address: int, size: int) -> Bytes:
    """Memory of the library's, read-only. The array keeps `owner` alive."""
    return np.asarray(_Memory(owner, address, size)) if size else np.empty(0, np.uint8)


def aligned_copy(pieces: Sequence[Bytes]) -> Bytes:
    """The pieces joined, where packed weights are fastest: at a multiple of 64."""
    size = sum(piece.size for piece in pieces)
    room = np.empty(size + 63, np.uint8)
    return np.concatenate(pieces, out=room[-room.ctypes.data % 64 :][:size])


def pack_fields(fields: Bytes, bits: int) -> Bytes:
    """The low `bits` of each byte as one stream, low bits first."""
    if 8 % bits:
        digits = np.unpackbits(fields[:, None], axis=1, count=bits, bitorder="little")
        return np.packbits(digits, bitorder="little")
    stream = np.zeros(-(-fields.size * bits // 8), np.uint8)
    for place in range(8 // bits):
        column = fields[place :: 8 // bits] & np.uint8((1 << bits) - 1)
        stream[: column.size] |= column << np.uint8(place * bits)
    return stream


def unpack_fields(stream: Bytes, bits: int, count: int) -> Bytes:
    if 8 % bits:
        digits = np.unpackbits(stream, count=count * bits, bitorder="little")
        return np.packbits(digits.reshape(count, bits), axis=1, bitorder="little")[:, 0]
    fields = np.empty((stream.size, 8 // bits), np.uint8)
    for place in range(8 // bits):
        fields[:, place] = stream >> np.uint8(place * bits) & np.uint8((1 << bits) - 1)
    return fields.reshape(-1)[:count]

"""The parameters of a compressed constant to a tensor, and back."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._buffer import Buffer
from ..._errors import Declined, Invalid
from ..._tensor import Tensor

AFFINE, BLOCKWISE = "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale"
LUT = "constexpr_lut_to_dense"
CODES = {AFFINE: "quantized_data", BLOCKWISE: "data", LUT: "indices"}
NUMBERS = ("axis", "vector_axis", "shape")  # every other parameter is a buffer

Parameters: TypeAlias = Mapping[str, Buffer | NDArray[Any]]


def _buffer(given: Parameters, name: str) -> Buffer:
    if isinstance(buffer := given.get(name), Buffer):
        return buffer
    raise Invalid(f"it has no {name}")


def _numbers(given: Parameters, name: str) -> list[int]:
    numbers = given.get(name, np.zeros(1, int))
    if isinstance(numbers, Buffer) or numbers.dtype.kind not in "iu" or numbers.size == 0:
        raise Invalid(f"its {name} is not made of integers")
    return list(map(int, numbers.flat))


def _from_flat_lut(given: Parameters) -> Tensor:
    """Before iOS 18, a palette has one table, and its indices are a string of bytes."""
    lut, shape = _buffer(given, "lut"), _numbers(given, "shape")
    bits = math.prod(lut.shape).bit_length() - 1
    indices = Buffer(f"u{bits}", shape, _buffer(given, "indices").data)
    return Tensor.from_coreml(
        "lut", indices, Buffer(lut.type, [1] * len(shape) + [1 << bits, 1], lut.data)
    )


def to_tensor(op_type: str, given: Parameters) -> Tensor:
    codes = _buffer(given, CODES[op_type])
    if codes.type[0] == "f":
        raise Declined(f"its data is {codes.type}, not codes")
    if op_type == AFFINE:
        scale, zero = _buffer(given, "scale"), _buffer(given, "zero_point")
        return Tensor.from_coreml("affine", codes, scale, zero, axis=_numbers(given, "axis")[0])
    if op_type == BLOCKWISE:
        return Tensor.from_coreml("blockwise", codes, _buffer(given, "scale"), given.get("offset"))
    if "shape" in given:
        return _from_flat_lut(given)
    axis = _numbers(given, "vector_axis")[0]
    return Tensor.from_coreml("lut", codes, _buffer(given, "lut"), axis=axis)


def _to_affine(tensor: Tensor) -> Parameters:
    tensor.check_coreml("affine")
    made: dict[str, Buffer | NDArray[Any]] = {"axis": np.array(0, np.int32)}
    for name, grid in (("scale", tensor.buffer("scale")), ("zero_point", tensor.buffer("offset"))):
        made[name] = Buffer(grid.type, [n for n in grid.shape if n > 1], grid.data)
        if max(grid.shape) > 1:
            made["axis"] = np.array(np.argmax(grid.shape), np.int32)
    return {"quantized_data": tensor.buffer("codes"), **made}


def _to_lut(tensor: Tensor, old: Mapping[str, object]) -> Parameters:
    tensor.check_coreml("lut")
    codes, table = tensor.buffer("codes"), tensor.buffer("table")
    if "shape" in old:
        return {
            "indices": Buffer("u8", codes.data.shape, codes.data),
            "lut": Buffer(table.type, table.shape[-1:], table.data),
            "shape": np.array(tensor.shape, np.uint32),
        }
    shape = (*table.shape, 1) if tensor.vector_axis is None else table.shape
    axis = (
        {"vector_axis": np.array(tensor.vector_axis or 0, np.int32)} if "vector_axis" in old else {}
    )
    return {"indices": codes, "lut": Buffer(table.type, shape, table.data), **axis}


def from_tensor(op_type: str, tensor: Tensor, old: Mapping[str, object]) -> Parameters:
    """For an op that had the parameters named in `old`. Each buffer keeps its type and its size.
    Raises Declined if that op cannot hold the tensor."""
    if op_type == AFFINE:
        return _to_affine(tensor)
    if op_type == LUT:
        return _to_lut(tensor, old)
    tensor.check_coreml("blockwise")
    offset = {"offset": tensor.buffer("offset")} if tensor.offset_kind else {}
    return {"data": tensor.buffer("codes"), "scale": tensor.buffer("scale"), **offset}

"""DequantizeLinear's inputs to a tensor, and back."""

import math
from dataclasses import dataclass

import numpy as np

from ... import _native
from ..._arrays import pack_fields, unpack_fields
from ..._buffer import Buffer
from ..._errors import Declined, Invalid
from ..._tensor import Tensor


def to_tensor(codes: Buffer, scale: Buffer, zero: Buffer | None, axis: int, block: int) -> Tensor:
    rank = len(codes.shape)
    if rank == 0 or 0 in codes.shape:
        raise Declined(f"it has the shape {list(codes.shape)}")
    if zero and zero.shape != scale.shape and math.prod(zero.shape + scale.shape) != 1:
        raise Invalid(f"its zero point is {list(zero.shape)}, but its scale {list(scale.shape)}")
    if zero and zero.type != codes.type:
        raise Invalid(f"its zero point is {zero.type}, but its data {codes.type}")
    if math.prod(scale.shape) == 1:
        lengths = list(codes.shape)
    elif axis not in range(-rank, rank) or block < 0:
        raise Invalid(f"its axis is {axis} and its block_size {block}, at rank {rank}")
    else:
        lengths = [1] * rank if block else list(codes.shape)
        lengths[axis] = block or 1
    counts = tuple(-(-n // length) for n, length in zip(codes.shape, lengths, strict=True))
    if math.prod(scale.shape) > 1 and scale.shape != (counts if block else (counts[axis],)):
        raise Invalid(f"its scale is {list(scale.shape)}, for {list(counts)} blocks")
    parts = (part and Buffer(part.type, counts, part.data) for part in (scale, zero))
    return Tensor(codes, *parts, block=lengths)


@dataclass
class Granularity:
    """One of the ways in which the operator lays out its scale and zero point."""

    lengths: tuple[int, ...]  # of a block
    shape: tuple[int, ...]  # of the scale
    axis: int | None = None
    block_size: int | None = None


def choose_granularity(tensor: Tensor, has_blocks: bool, longest: int | None) -> Granularity:
    """The one with the fewest scales. Blocks that are a multiple of `longest` are cut to it."""
    shape, block = tensor.shape, tensor.block or tensor.shape
    varying = [axis for axis, n in enumerate(shape) if block[axis] < n]
    if not varying:
        return Granularity(shape, ())
    choices = []
    if len(varying) == 1:
        axis = varying[0]
        choices.append(Granularity((*shape[:axis], 1, *shape[axis + 1 :]), (shape[axis],), axis))
    for axis, length in enumerate(block if has_blocks else ()):
        length = longest if longest and length % longest == 0 else length
        lengths = (*[1] * axis, length, *[1] * (len(shape) - axis - 1))
        counts = (*shape[:axis], -(-shape[axis] // length), *shape[axis + 1 :])
        choices.append(Granularity(lengths, counts, axis, length))
    if not choices:
        raise Declined(f"folded, it has blocks of {list(block)}, which need ONNX's opset 21")
    return min(choices, key=lambda grain: math.prod(grain.shape))


def spread(tensor: Tensor, grid: Buffer, grain: Granularity) -> Buffer:
    """Repeats the entries of a grid for the finer blocks of `grain`."""
    bits, count = _native.BITS[grid.type], math.prod(grid.shape)
    if count == math.prod(grain.shape):
        return Buffer(grid.type, grain.shape, grid.data)
    fields = unpack_fields(grid.data, bits, count) if bits < 8 else grid.data
    fields = fields.reshape(*grid.shape, -1)
    for axis, (n, old) in enumerate(zip(tensor.shape, tensor.block or (), strict=True)):
        fields = fields.take(np.arange(0, n, grain.lengths[axis]) // old, axis)
    data = pack_fields(fields.reshape(-1), bits) if bits < 8 else fields
    return Buffer(grid.type, grain.shape, data)

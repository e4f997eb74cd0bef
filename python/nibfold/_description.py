"""A tensor as the extension takes and gives it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._arrays import Bytes, memory_of

TYPE_NAMES = {number: name for name, number in _native.TYPES.items()}


class Grid(NamedTuple):
    type: int
    block: tuple[int, ...]
    data: Bytes


class Description(NamedTuple):
    type: int
    shape: tuple[int, ...]
    data: Bytes
    scale: Grid | None = None
    offset: Grid | None = None
    table: Grid | None = None
    super_scale: Grid | None = None
    super_offset: Grid | None = None
    order: Bytes | None = None
    offset_kind: int = 0
    vector_length: int = 0
    vector_axis: int = 0
    coreml_op: int = 0
    order_axis: int = 0

    def buffers(self) -> list[Bytes]:
        grids = (self.scale, self.offset, self.table, self.super_scale, self.super_offset)
        order = [] if self.order is None else [self.order]
        return [self.data, *(grid.data for grid in grids if grid), *order]


def adopt(made: tuple[object, tuple[Any, ...]], sources: Iterable[Description] = ()) -> Description:
    """Gives each buffer of a result its true owner: a source that it borrows, or else the result.

    So a tensor keeps alive what it needs, and not the tensors that it came through."""
    owner, (type, shape, data, *rest) = made
    lent = [(buffer.ctypes.data, buffer) for source in sources for buffer in source.buffers()]

    def view(address: int, size: int) -> Bytes:
        for start, buffer in lent:
            if start <= address and address + size <= start + buffer.size:
                return buffer[address - start :][:size]
        return memory_of(owner, address, size)

    grids = (grid and Grid(grid[0], grid[1], view(*grid[2])) for grid in rest[:5])
    order = rest[5] and view(*rest[5])
    return Description._make((type, shape, view(*data), *grids, order, *rest[6:]))

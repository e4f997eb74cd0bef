"""A dense or quantized tensor, and the exact rewrites of one."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arrays import FLOATS, TYPE_OF_DTYPE, as_array, as_floats, bytes_of
from ._buffer import Buffer, as_buffer, describe
from ._description import TYPE_NAMES, Description, Grid, adopt
from ._errors import Invalid, choose
from ._packed import Orientation, Packed

Ints: TypeAlias = int | Sequence[int]
CoremlOp: TypeAlias = Literal["affine", "blockwise", "lut"]
Dialect: TypeAlias = Literal["numpy", "coreml", "coreml-ios16", "onnx"]
OffsetKind: TypeAlias = Literal["subtracted", "added"]
Part: TypeAlias = Literal["codes", "scale", "offset", "table", "super_scale", "super_offset"]


def as_tuple(*values: Ints) -> tuple[int, ...]:
    """Takes (1, 0) and ((1, 0),) alike, as NumPy's methods do."""
    return tuple(n for value in values for n in np.ravel(value).tolist())


def shape_op(
    kind: str, args: Iterable[int] = (), dialect: Dialect = "numpy"
) -> tuple[int, int, tuple[int, ...]]:
    return _native.SHAPE_OPS[kind], choose(_native.DIALECTS, dialect, "dialect"), tuple(args)


def _block_of(block: Ints, rank: int) -> tuple[int, ...]:
    """One length is along the last axis."""
    lengths = as_tuple(block) if np.ndim(block) else (1,) * (rank - 1) + as_tuple(block)
    if len(lengths) != max(rank, 1):
        raise Invalid(f"block has {len(lengths)} lengths for {rank} axes")
    return lengths


def _count_blocks(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-n // length) if length else 1 for n, length in zip(shape, block, strict=False))


def _grid(
    name: str, values: Buffer, counts: tuple[int, ...], shape: tuple[int, ...], block: Ints | None
) -> Grid:
    """`counts` has the number of blocks along each axis, or nothing for one block."""
    if all(count == 1 for count in counts):
        lengths = (0,) * len(shape)
    elif block is not None:
        lengths = _block_of(block, len(shape))
        if counts != (needed := _count_blocks(shape, lengths)):
            raise Invalid(f"{name} has {list(counts)} blocks, but `block` makes {list(needed)}")
    elif len(counts) != len(shape):
        raise Invalid(f"{name} has {list(counts)} blocks, not a count for each of {list(shape)}")
    elif any(count == 0 or n % count for n, count in zip(shape, counts, strict=True)):
        raise Invalid(f"{name} has {list(counts)} blocks, which do not divide {list(shape)}")
    else:
        lengths = tuple(n // count for n, count in zip(shape, counts, strict=True))
    return Grid(_native.TYPES[values.type], lengths, values.data)


def _block_grid(name: str, values: Buffer, shape: tuple[int, ...], block: Ints | None) -> Grid:
    """Four scales for 100 codes are as likely to mean blocks of 32 as of 25."""
    grid = _grid(name, values, values.shape, shape, block)
    for n, count in zip(shape, values.shape, strict=False) if block is None else ():
        even, usual = n // count, max(16, 1 << (n // count - 1).bit_length())
        if count > 1 and usual != even and -(-n // usual) == count:
            raise Invalid(f"{name} fits blocks of {even} and of {usual}: say which with `block`")
    return grid


def _with_table(
    codes: object, table: Buffer, bits: int | None, vector_axis: int | None
) -> Description:
    axes = 1 if vector_axis is None else 2
    if len(table.shape) < axes:
        raise Invalid(f"table has shape {list(table.shape)}, with no axis of entries")
    counts, (entries, *vector) = table.shape[:-axes], table.shape[-axes:]
    if entries not in (1 << width for width in range(1, 9)):
        raise Invalid(f"table has {entries} entries, not a power of two from 2 to 256")
    t = describe(as_buffer(codes, "codes", bits or entries.bit_length() - 1, unsigned=True))
    if entries != 1 << _native.BITS[TYPE_NAMES[t.type]]:
        raise Invalid(f"table has {entries} entries, but the codes are {TYPE_NAMES[t.type]}")
    if vector_axis is not None:
        if vector_axis not in range(-len(t.shape), len(t.shape)):
            raise Invalid(f"vector_axis is {vector_axis}, but the codes have rank {len(t.shape)}")
        shape = list(t.shape)
        shape[vector_axis] *= vector[0]
        t = t._replace(
            shape=tuple(shape), vector_length=vector[0], vector_axis=vector_axis % len(shape)
        )
    return t._replace(table=_grid("table", table, counts, t.shape, None))


class Tensor:
    """Values of `scale * (q - offset)`, where q is a code or its entry in `table`.

    Each part is an array, a DLPack tensor or a `Buffer`, and is borrowed where it can be. `scale`
    and `offset` are scalars, or have a value for each block and the rank of the codes. Blocks
    follow from their shapes; if the last block is or might be short, give the length as `block`.
    `table` is `[2^bits]` or `[*blocks, 2^bits]`, with one more axis for vectors along
    `vector_axis`. `bits` is the width of integer codes that come one to an element.

    Floats with no other part are a dense tensor."""

    __module__ = "nibfold"

    def __init__(
        self,
        codes: object,
        scale: object = None,
        offset: object = None,
        *,
        table: object = None,
        bits: int | None = None,
        block: Ints | None = None,
        offset_kind: OffsetKind = "subtracted",
        vector_axis: int | None = None,
    ) -> None:
        if table is not None:
            t = _with_table(codes, as_buffer(table, "table"), bits, vector_axis)
        elif vector_axis is not None:
            raise Invalid("vector_axis needs a table")
        else:
            t = describe(as_buffer(codes, "codes", bits))
        if bits is not None and bits != _native.BITS[TYPE_NAMES[t.type]]:
            raise Invalid(f"bits is {bits}, but the codes are {TYPE_NAMES[t.type]}")
        if scale is not None:
            values = as_buffer(float(scale) if type(scale) is int else scale, "scale")
            t = t._replace(scale=_block_grid("scale", values, t.shape, block))
        if offset is not None:
            values = as_buffer(float(offset) if type(offset) is int else offset, "offset")
            t = t._replace(
                offset=_block_grid("offset", values, t.shape, block),
                offset_kind=choose(_native.OFFSET_KINDS, offset_kind, "offset_kind"),
            )
        self._t = adopt(_native.fold(t), [t])

    @classmethod
    def _of(cls, t: Description) -> Self:
        tensor = cls.__new__(cls)
        tensor._t = t
        return tensor

    @classmethod
    def from_coreml(
        cls, op: CoremlOp, data: object, values: object, offset: object = None, *, axis: int = 0
    ) -> Self:
        """From the inputs of one of Core ML's compressed constants. `values` is the scale or the
        lut, and `axis` is an affine op's axis or a lut's vector_axis."""
        number = choose(_native.COREML_OPS, op, "op")
        if op == "lut" and offset is not None:
            raise Invalid("a lut has no offset")
        parts = [describe(as_buffer(data, "data")), describe(as_buffer(values, "values"))]
        shift = None if offset is None else describe(as_buffer(offset, "offset"))
        made = _native.from_coreml(number, parts[0], parts[1], shift, axis)
        return cls._of(adopt(made, [*parts, shift] if shift else parts))

    @classmethod
    def from_gguf(cls, blocks: object, type: int, shape: Ints) -> Self:
        """From GGUF's blocks, exactly. `type` is ggml's number for them.

        A lattice type is expanded. Where the type has two levels, a block's scale is `scale` times
        `buffer("super_scale")`."""
        data, lengths = bytes_of(as_array(blocks, "blocks").values), as_tuple(shape)
        made = _native.import_gguf(type, lengths, data)
        return cls._of(adopt(made, [Description(0, lengths, data)]))

    def check_coreml(self, op: CoremlOp) -> None:
        """Raises Declined, with the reason, unless one such op can hold the buffers as they are."""
        _native.coreml_check(self._t, choose(_native.COREML_OPS, op, "op"))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._t.shape

    @property
    def type(self) -> str:
        """Of the codes: "i4", "u8", "f16" and so on."""
        return TYPE_NAMES[self._t.type]

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self._t.buffers())

    @property
    def block(self) -> tuple[int, ...] | None:
        """The lengths of the values that share a scale."""
        return self._t.scale.block if self._t.scale else None

    @property
    def offset_kind(self) -> str | None:
        return next((k for k, n in _native.OFFSET_KINDS.items() if n == self._t.offset_kind), None)

    @property
    def vector_axis(self) -> int | None:
        return self._t.vector_axis if self._t.vector_length > 1 else None

    def buffer(self, part: Part) -> Buffer:
        """One part as it is stored, in the shape that the constructor takes."""
        t, length = self._t, max(self._t.vector_length, 1)
        if part == "codes":
            shape = [n // length if axis == t.vector_axis else n for axis, n in enumerate(t.shape)]
            return Buffer(self.type, shape, t.data)
        grid = choose({name: getattr(t, name) for name in get_args(Part)[1:]}, part, "part")
        if grid is None:
            raise Invalid(f"the tensor has no {part}")
        counts = _count_blocks(t.shape, grid.block)
        if part == "table":
            counts += (1 << _native.BITS[self.type], length)[: 1 + (length > 1)]
        return Buffer(TYPE_NAMES[grid.type], counts, grid.data)

    @property
    def codes(self) -> NDArray[Any]:
        return self.buffer("codes").numpy()

    @property
    def scale(self) -> NDArray[Any] | None:
        return self.buffer("scale").numpy() if self._t.scale else None

    @property
    def offset(self) -> NDArray[Any] | None:
        return self.buffer("offset").numpy() if self._t.offset else None

    @property
    def table(self) -> NDArray[Any] | None:
        return self.buffer("table").numpy() if self._t.table else None

    @property
    def order(self) -> tuple[int, NDArray[np.int32]] | None:
        """An axis that is stored out of order, as in GPTQ's act-order, and the index that each
        of its positions holds. `codes` and the blocks run over positions."""
        t = self._t
        return None if t.order is None else (t.order_axis, t.order.view(np.int32))

    def __repr__(self) -> str:
        blocks = f", blocks of {list(self.block)}" if self.block else ""
        table = ", with a table" if self._t.table else ""
        return f"<nibfold.Tensor {self.type} {list(self.shape)}{blocks}{table}>"

    def dequantize(self, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """The values in float32, or those rounded once more to float16 or bfloat16."""
        type = TYPE_OF_DTYPE.get(np.dtype(dtype).name)
        if type not in FLOATS or not np.dtype(dtype).isnative:
            raise Invalid(f"dtype is {np.dtype(dtype)}, not float32, float16 or bfloat16")
        values = np.empty(self.shape, dtype)
        _native.dequantize(self._t, _native.TYPES[type], bytes_of(values))
        return values

    def _fold(self, kind: str, args: Iterable[int] = ()) -> Self:
        return self._of(adopt(_native.fold(self._t, shape_op(kind, args)), [self._t]))

    def transpose(self, *axes: Ints) -> Self:
        """As NumPy's. Like every rewrite here, it keeps each value's bits or raises Declined."""
        return self._fold("transpose", as_tuple(*axes) or reversed(range(len(self.shape))))

    def reshape(self, *shape: Ints) -> Self:
        return self._fold("reshape", as_tuple(*shape))

    def expand_dims(self, axis: Ints) -> Self:
        return self._fold("expand_dims", as_tuple(axis))

    def squeeze(self, axis: Ints | None = None) -> Self:
        return self._fold("squeeze_all") if axis is None else self._fold("squeeze", as_tuple(axis))

    def slice(self, axis: int, first: int, count: int) -> Self:
        return self._of(adopt(_native.slice(self._t, axis, first, count), [self._t]))

    def pack(self, orientation: Orientation = "nk") -> Packed:
        """Copies a matrix for multiplying. It is [N, K], as in torch.nn.Linear, or "kn"."""
        return Packed._adopt(
            _native.pack(self._t, choose(_native.ORIENTATIONS, orientation, "orientation"))
        )


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors exactly, or raises Declined."""
    pieces = tuple(tensor._t for tensor in tensors)
    return Tensor._of(adopt(_native.concat(pieces, axis), pieces))


def quantize(
    values: object,
    bits: int = 4,
    block: Ints | None = 32,
    *,
    signed: bool = True,
    offset_kind: OffsetKind | None = None,
    scale_type: Literal["f32", "f16", "bf16"] = "f32",
    search: bool = False,
) -> Tensor:
    """Rounds an array or a dense Tensor to the nearest codes, with scales that clip nothing. With
    `search`, as in `nibfold pack`, a block's scale may clip its extreme values if that lowers its
    error.

    `block` is a length along the last axis, one for each axis, or None for whole rows. Codes are
    symmetric unless `offset_kind` asks for a zero point or an added offset in each block."""
    if bits not in range(1, 9):
        raise Invalid(f"bits is {bits}, not 1 to 8")
    if isinstance(values, Tensor):
        dense = values._t
    else:
        type, array = as_floats(values, "values")
        dense = Description(_native.TYPES[type], array.shape, bytes_of(array))
    made = _native.quantize(
        dense,
        _native.TYPES[f"{'i' if signed else 'u'}{bits}"],
        choose(_native.TYPES, scale_type, "scale_type"),
        0 if offset_kind is None else choose(_native.OFFSET_KINDS, offset_kind, "offset_kind"),
        _block_of(0 if block is None else block, len(dense.shape)),
        search,
    )
    return Tensor._of(adopt(made))

"""A weight that has not been read yet. transformers' loader renames, splits and joins these as it
would dense ones, and each such op is folded into the codes when the weight is packed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from .._errors import Declined, Unsupported
from .._model import ModelEntry
from .._packed import Orientation, Packed
from .._tensor import Tensor, concat, quantize
from ._kernels import open_pieces
from ._weight import Imitation, aten

_SAME = (aten.alias, aten.detach, aten.clone, aten._to_copy)
_RESHAPES = (aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze)


@dataclass(frozen=True)
class Source:
    read: Callable[[], Tensor]
    name: str
    quantized: bool = False
    width: int = 0  # the bytes of a dense value
    frail: bool = False  # it must not be rounded
    entry: ModelEntry | None = None  # if it is that, unchanged
    # If it was joined from matrices: for each of a stack, those that make up its rows.
    joined: Sequence[Sequence["Source"]] = ()
    mirrored: bool = False  # as far as its file says
    saved: ModelEntry | None = None  # the bytes of a state dict

    @classmethod
    def of_entry(cls, entry: ModelEntry) -> Self:
        width = {"F32": 4, "F16": 2, "BF16": 2}.get(entry.format, 0)
        frail, mirrored = entry.keep is not None, entry.orientation == "kn"
        return cls(entry.tensor, entry.name, entry.quantized, width, frail, entry, (), mirrored)

    @classmethod
    def of_state(cls, data: ModelEntry, mirrored: bool) -> Self:
        def read() -> Tensor:
            raise Unsupported(f"{data.name} was saved from a layer of another kind")

        return cls(read, data.name, quantized=True, mirrored=mirrored, saved=data)

    def then(self, fold: Callable[[Tensor], Tensor]) -> "Source":
        return Source(lambda: fold(self.read()), self.name, self.quantized, self.width, self.frail)

    def pack(self, mirrored: bool, bits: int | None, block: int) -> list[Packed]:
        """Its pieces. With `bits`, a dense weight is rounded as `nibfold pack` does it."""
        if self.saved and self.mirrored == mirrored:
            return open_pieces(self.saved.numpy())
        rounded = bits and not self.quantized and not self.frail
        entry = self.entry
        if entry and not rounded and self.mirrored == mirrored and entry.keep != "orientation":
            return [entry.pack()]
        try:
            t, orientation = _as_matrix(self.read(), mirrored)
        except Declined:
            if mirrored or not self.joined:
                raise
            parts = (part for matrix in self.joined for part in matrix)
            return [piece for part in parts for piece in part.pack(False, bits, block)]
        if bits and rounded:
            blocks = (block, 1) if orientation == "kn" else (1, block)
            t = quantize(t, bits, blocks, scale_type="f16", search=True)
        return [t.pack(orientation)]


def _as_matrix(t: Tensor, mirrored: bool) -> tuple[Tensor, Orientation]:
    if len(t.shape) == 2:
        return t, "kn" if mirrored else "nk"
    stack = t.transpose(0, 2, 1) if mirrored else t
    return stack.reshape(-1, stack.shape[-1]), "nk"


def _join(parts: Sequence["Stored"], axis: int, stacked: bool) -> Source:
    sources, rank = [part.source for part in parts], parts[0].ndim + stacked

    def read() -> Tensor:
        return concat((s.read().expand_dims(axis) if stacked else s.read() for s in sources), axis)

    rows = [s.joined or ([[s]] if p.ndim == 2 else []) for s, p in zip(sources, parts, strict=True)]
    joined: Sequence[Sequence[Source]] = ()
    if all(rows) and (rank, axis) == (3, 0):
        joined = [matrix for stack in rows for matrix in stack]
    elif all(rows) and axis == rank - 2 and not stacked:
        joined = [[s for matrix in same for s in matrix] for same in zip(*rows, strict=True)]
    quantized, frail = any(s.quantized for s in sources), any(s.frail for s in sources)
    return Source(read, sources[0].name, quantized, sources[0].width, frail, None, joined)


class Stored(Imitation):
    def __init__(self, shape: Sequence[int], dtype: torch.dtype, source: Source) -> None:
        self.source = source

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self.source.name!r} {list(self.shape)}, not yet read>"

    def dequantize(self) -> torch.Tensor:
        return torch.from_numpy(self.source.read().dequantize()).to(self.dtype)

    def operate(self, op: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        kind = op.overloadpacket
        if kind in _SAME:
            return Stored(self.shape, kwargs.get("dtype") or self.dtype, self.source)
        if kind is aten.equal and all(isinstance(arg, Stored) for arg in args):
            return _equal(*args)
        leaves = torch.utils._pytree.tree_leaves(args)
        if all(isinstance(leaf, Stored) or not torch.is_tensor(leaf) for leaf in leaves):
            if (folded := self._fold(op, args)) is not None:
                return folded
        for leaf in leaves:
            if isinstance(leaf, Stored) and leaf.source.quantized:
                raise Unsupported(f"{leaf.source.name} is quantized, but loading it takes {op}")
        dense = torch.utils._pytree.tree_map_only(Stored, Stored.dequantize, args)
        return op(*dense, **kwargs)

    def _fold(self, op: Any, args: Sequence[Any]) -> Any:  # noqa: ANN401
        def on_shapes() -> Any:  # noqa: ANN401
            return op(*torch.utils._pytree.tree_map_only(Stored, _meta, args))

        def made(like: torch.Tensor, fold: Callable[[Tensor], Tensor]) -> Stored:
            return Stored(like.shape, self.dtype, self.source.then(fold))

        def cut(like: torch.Tensor, axis: int) -> Stored:
            first, count = like.storage_offset() // like.stride(axis), like.shape[axis]
            return made(like, lambda t: t.slice(axis, int(first), count))

        kind = op.overloadpacket
        if kind in (aten.cat, aten.stack):
            like = on_shapes()
            axis = (*args, 0)[1] % like.ndim
            return Stored(like.shape, self.dtype, _join(args[0], axis, kind is aten.stack))
        if kind in _RESHAPES and op is not aten.view.dtype:
            like = on_shapes()
            return made(like, lambda t: t.reshape(like.shape))
        if kind in (aten.t, aten.transpose, aten.permute):
            axes = op(torch.empty(tuple(range(self.ndim)), device="meta"), *args[1:]).shape
            return made(on_shapes(), lambda t: t.transpose(axes))
        if kind in (aten.split, aten.split_with_sizes):
            return [cut(like, (*args, 0)[2]) for like in on_shapes()]
        if kind is aten.slice and args[4:] in ((), (1,)):
            return cut(on_shapes(), (*args, 0)[1])
        return None


def _meta(stored: Stored) -> torch.Tensor:
    return torch.empty(stored.shape, device="meta")


def _equal(a: Stored, b: Stored) -> bool:
    """The loader asks this of an embedding and an output layer that are both stored."""
    if a.shape != b.shape or a.source is b.source:
        return a.shape == b.shape
    first, second = (_as_matrix(t.source.read(), False)[0].pack() for t in (a, b))
    slabs = torch.arange(first.shape[0]).split(1024)
    return all((first.rows(slab) == second.rows(slab)).all() for slab in slabs)

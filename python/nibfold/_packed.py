"""Weights that are ready to multiply."""

import os
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Bytes, aligned_copy, as_array, as_floats, as_output, bytes_of, memory_of
from ._errors import Invalid, choose

Precision = Literal["f32", "int16", "int8"]
Orientation = Literal["nk", "kn"]
Out = TypeVar("Out")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.after_fork)


class Packed:
    """A weight of N output by K input features, as from `Tensor.pack`. Threads may share it."""

    __module__ = "nibfold"

    def __init__(self, data: Bytes) -> None:
        """Uses in place the weight with which `data` begins."""
        self._handle, (_, size), self._n, self._k = _native.open_weights(data)
        self._data = data[:size]

    @classmethod
    def _adopt(cls, made: tuple[object, tuple[int, int], int, int], lender: object = None) -> Self:
        return cls(memory_of((made[0], lender), *made[1]))

    @classmethod
    def from_bytes(cls, data: Any) -> Self:  # noqa: ANN401
        """Copies what `bytes(packed)` gave, in this release or an earlier one."""
        packed = cls(copy := aligned_copy([np.frombuffer(data, np.uint8)]))
        if packed.nbytes != copy.size:
            raise Invalid(f"the weight has {packed.nbytes} bytes, but the data has {copy.size}")
        return packed

    def __bytes__(self) -> bytes:
        return self._data.tobytes()

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_bytes, (bytes(self),)

    @classmethod
    def from_gguf(cls, blocks: object, type: int, shape: tuple[int, int]) -> Self:
        """Copies N rows of K values in GGUF's blocks, exactly. `type` is ggml's number for them.

        A lattice type keeps its size. `Tensor.from_gguf(...).pack()` is faster, and larger."""
        if len(shape) != 2:
            raise Invalid(f"shape is {list(shape)}, not [N, K]")
        data = bytes_of(as_array(blocks, "blocks").values)
        return cls._adopt(_native.pack_gguf(type, *shape, data))

    @property
    def shape(self) -> tuple[int, int]:
        """(N, K), whichever way the tensor lay."""
        return self._n, self._k

    @property
    def nbytes(self) -> int:
        return self._data.size

    def __repr__(self) -> str:
        return f"<nibfold.Packed {list(self.shape)}, {self.nbytes} bytes>"

    def rows(self, indices: object) -> NDArray[np.float32]:
        """The values of those rows, as in an embedding's lookup: [*indices.shape, K]."""
        wanted = as_array(indices, "indices").values
        if wanted.size and wanted.dtype.kind not in "iu":
            raise Invalid(f"indices are {wanted.dtype}, not integers")
        values = np.empty((*wanted.shape, self._k), np.float32)
        _native.read_rows(self._handle, np.ascontiguousarray(wanted, np.int64), values)
        return values

    @overload
    def __call__(
        self,
        x: object,
        bias: object = None,
        *,
        precision: Precision = "f32",
        threads: int | None = None,
        out: None = None,
    ) -> NDArray[np.float32]: ...

    @overload
    def __call__(
        self,
        x: object,
        bias: object = None,
        *,
        precision: Precision = "f32",
        threads: int | None = None,
        out: Out,
    ) -> Out: ...

    def __call__(
        self,
        x: object,
        bias: object = None,
        *,
        precision: Precision = "f32",
        threads: int | None = None,
        out: object = None,
    ) -> object:
        """x[..., K] @ W.T + bias[N], as float32 or in `out`.

        `precision` is the lowest allowed for x. `threads` is the most to use, up to the cores that
        this thread may run on; the default is those, within any quota."""
        x_type, rows = as_floats(x, "x")
        if rows.shape[-1:] != (self._k,):
            raise Invalid(f"x has shape {list(rows.shape)}, not [..., {self._k}]")
        bias_type, biases = ("f32", None) if bias is None else as_floats(bias, "bias")
        if biases is not None and biases.shape != (self._n,):
            raise Invalid(f"bias has shape {list(biases.shape)}, not [{self._n}]")
        shape = (*rows.shape[:-1], self._n)
        y_type, y = ("f32", np.empty(shape, np.float32)) if out is None else as_output(out, shape)
        if biases is not None and out is not None and np.may_share_memory(y, biases):
            biases = biases.copy()
        _native.matmul(
            ((self._handle, y, 0, None if biases is None else bytes_of(biases)),),
            rows.size // self._k,
            bytes_of(rows),
            _native.TYPES[x_type],
            _native.TYPES[y_type],
            _native.TYPES[bias_type],
            choose(_native.PRECISIONS, precision, "precision"),
            threads or 0,
            False,
        )
        return y if out is None else out

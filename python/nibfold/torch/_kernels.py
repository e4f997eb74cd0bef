"""The library's calls on PyTorch's tensors, as they are and as custom ops.

A weight's rows come in *pieces*, each a `Packed`. There are several only where a model joins layers
that have no common form, such as experts with act-orders of their own. Their bytes lie end to end.
"""

import ctypes
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _native
from .._arrays import Bytes
from .._errors import Invalid, Unsupported
from .._packed import Packed

Pieces: TypeAlias = Sequence[Packed]
Layer: TypeAlias = tuple[object, int, int, int]  # weights, y, y's stride, bias

TYPES = {
    torch.float32: _native.TYPES["f32"],
    torch.float16: _native.TYPES["f16"],
    torch.bfloat16: _native.TYPES["bf16"],
}

_native.learn_dtypes(TYPES)

_is_tracing = getattr(torch._C, "_is_tracing", lambda: False)  # TorchScript is on its way out

# Elsewhere than on Windows, a library also gives the symbols of those that it links.
_library = "torch_cpu.dll" if os.name == "nt" else torch._C.__file__
_parallel_for = ctypes.CDLL(_library).torch_parallel_for
_native.lend_threads(ctypes.cast(_parallel_for, ctypes.c_void_p).value or 0)


def is_plain(x: Tensor) -> bool:
    """Whether x may go to the library by its address, where no tracer or transform would see it."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and not _is_tracing()
    )


def open_pieces(data: Bytes) -> list[Packed]:
    pieces = [Packed(data)]
    while (data := data[pieces[-1].nbytes :]).size:
        pieces.append(Packed(data))
    if len({piece.shape[1] for piece in pieces}) > 1:
        raise Invalid("the pieces of a packed weight differ in K")
    return pieces


def _placed(pieces: Pieces) -> Iterator[tuple[int, Packed]]:
    """Each with its first row."""
    return zip(itertools.accumulate((p._n for p in pieces), initial=0), pieces, strict=False)


def _multiply(
    layers: Sequence[Layer], m: int, x: Tensor, precision: str, *routing: tuple[int, int, int, bool]
) -> None:
    """x is contiguous, and each y and bias has its type."""
    type, number, threads = TYPES[x.dtype], _native.PRECISIONS[precision], torch.get_num_threads()
    for first in range(0, len(layers), _native.MAX_LAYERS):
        some = tuple(layers[first : first + _native.MAX_LAYERS])
        _native.matmul(some, m, x.data_ptr(), type, type, type, number, threads, True, *routing)


def _checked(x: Tensor, k: int, bias: Tensor | None, n: int) -> tuple[Tensor, Tensor | None]:
    if not x.is_cpu or bias is not None and not bias.is_cpu:
        raise Unsupported("nibfold's layers run only on the CPU")
    if x.dtype not in TYPES or x.shape[-1:] != (k,):
        raise Invalid(f"x is {x.dtype} {list(x.shape)}, not f32, f16 or bf16 of shape [..., {k}]")
    if bias is not None and bias.numel() != n:
        raise Invalid(f"bias has {bias.numel()} values, not {n}")
    return x.contiguous(), None if bias is None else bias.to(x.dtype).contiguous()


def linear(x: Tensor, pieces: Pieces, bias: Tensor | None, precision: str) -> Tensor:
    n, k = sum(piece._n for piece in pieces), pieces[0]._k
    x, bias = _checked(x, k, bias, n)
    y, size = x.new_empty((*x.shape[:-1], n)), x.itemsize
    layers = [
        (p._handle, y.data_ptr() + at * size, n, 0 if bias is None else bias.data_ptr() + at * size)
        for at, p in _placed(pieces)
    ]
    _multiply(layers, x.numel() // k, x, precision)
    return y


def experts(
    x: Tensor, pieces: Pieces, bias: Tensor | None, precision: str, count: int, ids: Tensor
) -> Tensor:
    """ids is [m, choices], and x is [m, K] or [m, choices, K]. Gives [m, choices, N]."""
    n, k = sum(piece._n for piece in pieces) // count, pieces[0]._k
    x, bias = _checked(x, k, bias, n * count)
    if ids.ndim != 2 or not ids.is_cpu or x.shape[:-1] not in (ids.shape, ids.shape[:1]):
        raise Invalid(f"ids of shape {list(ids.shape)} do not fit x's {list(x.shape)}")
    y = x.new_empty((*ids.shape, n))
    if len(pieces) == 1:
        ids = ids.to(torch.int32).contiguous()
        layer = (pieces[0]._handle, y.data_ptr(), n, 0 if bias is None else bias.data_ptr())
        _multiply(
            [layer], len(ids), x, precision, (count, ids.shape[1], ids.data_ptr(), x.ndim == 3)
        )
        return y
    each = len(pieces) // count
    for expert in ids.unique().tolist():
        own = pieces[expert * each : (expert + 1) * each]
        if sum(piece._n for piece in own) != n:
            raise Invalid(f"expert {expert} is not among the {count}")
        chosen = torch.where(ids == expert)
        offsets = None if bias is None else bias.view(count, n)[expert]
        y[chosen] = linear(x[chosen[: x.ndim - 1]], own, offsets, precision)
    return y


def rows(pieces: Pieces, indices: Tensor) -> Tensor:
    if len(pieces) == 1:
        return torch.from_numpy(pieces[0].rows(indices))
    n = sum(piece._n for piece in pieces)
    if ((indices < 0) | (indices >= n)).any():
        raise Invalid(f"an index is not among the {n} rows")
    values = indices.new_empty((*indices.shape, pieces[0]._k), dtype=torch.float32)
    for at, piece in _placed(pieces):
        own = (indices >= at) & (indices < at + piece._n)
        values[own] = rows([piece], indices[own] - at)
    return values


@torch.library.custom_op("nibfold::product", mutates_args=())
def product_op(
    x: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    precision: str,
    n: int,
    count: int,
    ids: Tensor | None,
) -> Tensor:
    pieces = open_pieces(packed.numpy())
    if ids is None:
        return linear(x, pieces, bias, precision)
    return experts(x, pieces, bias, precision, count, ids)


@product_op.register_fake
def _(
    x: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    precision: str,
    n: int,
    count: int,
    ids: Tensor | None,
) -> Tensor:
    return x.new_empty((*(x.shape[:-1] if ids is None else ids.shape), n))


@torch.library.custom_op("nibfold::rows", mutates_args=())
def rows_op(packed: Tensor, indices: Tensor, k: int) -> Tensor:
    return rows(open_pieces(packed.numpy()), indices)


@rows_op.register_fake
def _(packed: Tensor, indices: Tensor, k: int) -> Tensor:
    return indices.new_empty((*indices.shape, k), dtype=torch.float32)


# The compiler traces a backward pass whether or not it will run, so the refusal is an op too.
@torch.library.custom_op("nibfold::no_gradient", mutates_args=())
def _no_gradient(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    raise Unsupported("nibfold's layers have no backward pass: train the dense model")


@_no_gradient.register_fake
def _(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    return gradient.new_empty(shape)


def _note_shapes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:  # noqa: ANN401
    ctx.shapes = [getattr(value, "shape", None) for value in inputs]


def _refuse(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    wanted = zip(ctx.needs_input_grad, ctx.shapes, strict=True)
    return tuple(_no_gradient(gradient, shape) if needed else None for needed, shape in wanted)


product_op.register_autograd(_refuse, setup_context=_note_shapes)

"""A packed weight that PyTorch takes for the dense one."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .. import _native
from .._arrays import Bytes, aligned_copy
from .._errors import Invalid, Unsupported, choose
from . import _kernels

aten = torch.ops.aten

LAYOUT = "_layout"  # after a weight's name in a state dict


class Imitation(Tensor):
    """Has a dense tensor's shape and dtype, and keeps its values in another way."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, shape: Sequence[int], dtype: torch.dtype, *_: object) -> Self:
        with torch.inference_mode(False):  # or it could not be a view of an ordinary tensor
            return cls._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")  # type: ignore[arg-type]

    def __setitem__(self, *_: object) -> None:
        raise Unsupported("a packed weight cannot be changed")

    def operate(self, op: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        """The result of an op that has this among its arguments."""
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: Any,  # noqa: ANN401
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        # In inference mode, ops such as `linear` come whole.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if op is aten._to_copy.default and (kwargs.get("device") or args[0].device).type != "cpu":
            raise Unsupported(f"nibfold's layers run only on the CPU, not on {kwargs['device']}")
        if op._schema.is_mutable and isinstance(args[0], Imitation):
            if op is not aten.copy_.default or not isinstance(args[1], Weight):
                raise Unsupported(f"a packed weight cannot be changed, as by {op}")
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        return next(leaf for leaf in leaves if isinstance(leaf, cls)).operate(op, *args, **kwargs)


class Weight(Imitation):
    """The `weight` of a layer that runs on nibfold: [N, K], or if `mirrored` [K, N], or a stack of
    those. `packed` has its bytes, and `precision` is the lowest that its products allow for x.

    Products and lookups take it as it is. Any other op gets a dense copy, each time."""

    __module__ = "nibfold.torch"

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        packed: Tensor,
        mirrored: bool,
        precision: str,
    ) -> None:
        self.packed, self.mirrored, self.precision = packed, mirrored, precision
        self.k, self.n = shape[-2:] if mirrored else (shape[-1], shape[-2])

    @classmethod
    def copy_of(
        cls,
        data: Sequence[Bytes],
        shape: Sequence[int],
        dtype: torch.dtype,
        mirrored: bool,
        precision: str,
    ) -> Self:
        """It keeps the array, so the pieces outlive any move of `packed` to shared memory."""
        choose(_native.PRECISIONS, precision, "precision")
        pieces = _kernels.open_pieces(own := aligned_copy(data))
        n, k = sum(piece.shape[0] for piece in pieces), pieces[0].shape[1]
        if len(shape) < 2 or math.prod(shape) != n * k or shape[-2 if mirrored else -1] != k:
            raise Invalid(f"a packed weight with N {n} and K {k} cannot have shape {list(shape)}")
        with torch.inference_mode(False):
            weight = cls(shape, dtype, torch.from_numpy(own), mirrored, precision)
        weight.pieces = pieces
        return weight

    @cached_property
    def pieces(self) -> _kernels.Pieces:
        return _kernels.open_pieces(self.packed.numpy())

    def _like(self, dtype: torch.dtype | None = None, turned: bool = False) -> "Weight":
        shape = (*self.shape[:-2], *self.shape[-2:][:: -1 if turned else 1])
        mirrored = self.mirrored != turned
        weight = Weight(shape, dtype or self.dtype, self.packed, mirrored, self.precision)
        if "pieces" in self.__dict__:
            weight.pieces = self.pieces
        return weight

    def needs_gradient(self, x: Tensor, bias: Tensor | None) -> bool:
        return x.requires_grad or self.requires_grad or bias is not None and bias.requires_grad

    def times(self, x: Tensor, bias: Tensor | None, ids: Tensor | None = None) -> Tensor:
        """x @ W.T + bias. In a stack, `ids` has each token's experts."""
        count = 1 if ids is None else self.shape[0]
        tracked = torch.is_grad_enabled() and self.needs_gradient(x, bias)
        if tracked or not _kernels.is_plain(x):
            if tracked and self.requires_grad:  # so that a backward pass comes here
                x = x if x.requires_grad else x.detach().requires_grad_()
            return _kernels.product_op(x, self.packed, bias, self.precision, self.n, count, ids)  # type: ignore[no-any-return]
        if ids is None:
            return _kernels.linear(x, self.pieces, bias, self.precision)
        return _kernels.experts(x, self.pieces, bias, self.precision, count, ids)

    def _rows(self, indices: Tensor) -> Tensor:
        if _kernels.is_plain(indices):
            return _kernels.rows(self.pieces, indices).to(self.dtype)
        return _kernels.rows_op(self.packed, indices, self.k).to(self.dtype)  # type: ignore[no-any-return]

    def _matrices(self, places: Tensor) -> Tensor:
        values = self._rows(places[..., None] * self.n + torch.arange(self.n, device="cpu"))
        return values.mT.contiguous() if self.mirrored else values

    def dequantize(self) -> Tensor:
        """The dense weight."""
        stack = self.shape[:-2]
        return self._matrices(torch.arange(stack.numel(), device="cpu").view(stack))

    def operate(self, op: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        matrix = self.ndim == 2
        if op in (aten.detach.default, aten.alias.default, aten.clone.default):
            return self._like()
        if op is aten._to_copy.default and (kwargs.get("dtype") or self.dtype) in _kernels.TYPES:
            return self._like(kwargs.get("dtype"))
        if op is aten.copy_.default and self is args[0]:
            return self._become(args[1])
        if matrix and (op is aten.t.default or op is aten.permute.default and args[1] == [1, 0]):
            return self._like(turned=True)
        if op is aten.embedding.default and not self.mirrored:
            return self._rows(args[1])
        if op is aten.select.int and self.ndim == 3 and args[1] == 0:
            return self._matrices(torch.arange(len(self), device="cpu")[args[2]])
        if self is args[-1] and self.mirrored and not kwargs:
            if op is aten.bmm.default and len(x := args[0]) == len(self):
                ids = torch.arange(len(x), device="cpu")[:, None].expand(x.shape[:2])
                return self.times(x, None, ids)
            if op is aten.mm.default:
                return self.times(args[0], None)
            if op is aten.addmm.default and args[0].shape == (self.n,):
                return self.times(args[1], args[0])
        args, kwargs = tree_map_only(Weight, Weight.dequantize, (args, kwargs))
        return op(*args, **kwargs)

    def _become(self, other: "Weight") -> Self:
        if (other.shape, other.mirrored) != (self.shape, self.mirrored):
            raise Invalid(f"{other} does not fit {self}")
        self.packed, self.pieces = other.packed, other.pieces
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        way = ", mirrored" if self.mirrored else ""
        return f"<nibfold.torch.Weight {list(self.shape)}{way}, {self.packed.numel()} bytes>"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        about = tuple(self.shape), self.dtype, self.mirrored, self.precision
        return _restore, (self.packed, isinstance(self, torch.nn.Parameter), *about)

    def __deepcopy__(self, memo: object) -> Tensor:
        restore, args = self.__reduce_ex__(None)
        return restore(*args)  # type: ignore[no-any-return]

    def share_memory_(self) -> Self:
        """It never changes, and a process that is sent it makes a copy."""
        return self

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        return ["packed"], (self.dtype, self.mirrored, self.precision)

    def _stable_hash_for_caching(self) -> str:
        """All that compiled code depends on."""
        return repr((self.shape, self.packed.shape, self.requires_grad, self.__tensor_flatten__()))

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], about: tuple[Any, ...], shape: Sequence[int], strides: object
    ) -> "Weight":
        return Weight(shape, about[0], inner["packed"], *about[1:])


def _restore(packed: Tensor, parameter: bool, *about: Any) -> Tensor:  # noqa: ANN401
    weight = Weight.copy_of([packed.numpy()], *about)
    return torch.nn.Parameter(weight, requires_grad=False) if parameter else weight


def _save(module: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    for name, weight in module._parameters.items():
        if isinstance(weight, Weight):
            state[prefix + name] = weight.packed
            state[prefix + name + LAYOUT] = torch.tensor([weight.mirrored, *weight.shape])


def _load(module: torch.nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name, old in module._parameters.items():
        key = prefix + name
        if isinstance(old, Weight) and key in state and key + LAYOUT in state:
            mirrored, *shape = state.pop(key + LAYOUT).tolist()
            data = [state[key].numpy()]
            state[key] = Weight.copy_of(data, shape, old.dtype, bool(mirrored), old.precision)


def is_experts(module: torch.nn.Module) -> bool:
    """Of those that transformers runs through its ExpertsInterface."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def install(module: torch.nn.Module, name: str, weight: Tensor) -> None:
    """Makes a Weight a parameter. A state dict has it as plain tensors, which any tool can save."""
    if _save not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(_save)
        module.register_load_state_dict_pre_hook(_load)
    module.register_parameter(name, weight)  # type: ignore[arg-type]

"""A linear layer, and layers that share their calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native, _tensor
from .._errors import Invalid
from .._packed import Packed, Precision
from ._kernels import TYPES, is_plain
from ._weight import Weight, install


class Linear(torch.nn.Linear):
    """torch.nn.Linear for inference, on a copy of a weight of N output by K input features.

    `precision` is the lowest allowed for x. The result has x's dtype: f32, f16 or bf16."""

    __module__ = "nibfold.torch"

    mirrored = False  # the weight is [K, N], as in transformers' Conv1D
    _followers: tuple["Linear", ...] = ()
    _inbox: "_Inbox | None" = None

    def __init__(
        self,
        weight: Packed | _tensor.Tensor,
        bias: Tensor | None = None,
        *,
        precision: Precision = "f32",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        packed = weight.pack() if isinstance(weight, _tensor.Tensor) else weight
        if not isinstance(packed, Packed):
            raise Invalid("weight is no Packed or nibfold.Tensor: for a dense layer, call swap")
        super().__init__(*packed.shape[::-1], bias=False, device="meta")
        own = Weight.copy_of([packed._data], packed.shape, dtype, False, precision)
        install(self, "weight", torch.nn.Parameter(own, requires_grad=False))
        if bias is not None:
            values = torch.as_tensor(bias).detach().to(dtype, copy=True)
            if values.shape != packed.shape[:1]:
                raise Invalid(f"bias has shape {list(values.shape)}, not [{packed.shape[0]}]")
            self.bias = torch.nn.Parameter(values, requires_grad=False)

    def forward(self, input: Tensor) -> Tensor:
        if is_plain(input) and (call := self._simple_call(input)):
            x = input.contiguous()
            if self._followers and x.numel() <= _Inbox.MOST_ROWS * self.in_features:
                return self._lead(call, x)
            if self._inbox and (y := self._inbox.take(call, x)) is not None:
                return y
            return _run([call], x)[0]
        weight = self.weight
        if isinstance(weight, Weight):
            return weight.times(input, self.bias)
        return torch.nn.functional.linear(input, weight.T if self.mirrored else weight, self.bias)

    def _simple_call(self, x: Tensor) -> "_Call | None":
        """Decode makes hundreds of calls for a token, so the usual kind has a short way."""
        parameters: dict[str, Any] = self._parameters
        weight, bias = (
            parameters.get("weight"),
            self.bias if "bias" not in parameters else parameters["bias"],
        )
        if type(weight) is not Weight or len(pieces := weight.pieces) > 1 or x.dtype not in TYPES:
            return None
        if x.shape[-1:] != (weight.k,):
            return None
        if torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad):
            return None
        if bias is None:
            return pieces[0], weight.precision, 0
        if bias.dtype is not x.dtype or bias.shape != (weight.n,) or not bias.is_cpu:
            return None
        if not bias.is_contiguous() or bias.requires_grad and torch.is_grad_enabled():
            return None
        return pieces[0], weight.precision, bias.data_ptr()

    def _lead(self, own: "_Call", x: Tensor) -> Tensor:
        calls, inboxes, seen = [own], [], _snapshot(x)
        for follower in self._followers:
            if (inbox := follower._inbox) and inbox.unused < inbox.PATIENCE:
                if (call := follower._simple_call(x)) and call[1] == own[1]:
                    calls.append(call)
                    inboxes.append(inbox)
        y, *others = _run(calls, x)
        for inbox, call, result in zip(inboxes, calls[1:], others, strict=True):
            inbox.put(call, seen, result)
        return y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, precision={getattr(self.weight, 'precision', None)}"


_Call = tuple[Packed, str, int]  # the weight, the precision, and the address of the bias


def _run(calls: Sequence[_Call], x: Tensor) -> list[Tensor]:
    *leading, k = x.shape
    results, layers, type = [], [], TYPES[x.dtype]
    for packed, _, bias in calls:
        results.append(y := x.new_empty((*leading, packed._n)))
        layers.append((packed._handle, y.data_ptr(), 0, bias))
    precision, threads = _native.PRECISIONS[calls[0][1]], torch.get_num_threads()
    m = x.numel() // k
    _native.matmul(tuple(layers), m, x.data_ptr(), type, type, type, precision, threads, True)
    return results


class _Inbox:
    """Holds a result that another layer made, as Q does for K and V. It is taken only if x and the
    bias are, byte for byte, what they were, so a wrong guess costs only time."""

    MOST_ROWS = 16  # with more, a call's own cost is lost in its work
    PATIENCE = 8  # results that may go unused in a row, as in cross-attention

    def __init__(self) -> None:
        self.held: tuple[object, Tensor] | None = None
        self.unused = 0

    def __reduce__(self) -> tuple[object, ...]:
        return _Inbox, ()

    def put(self, call: _Call, x: object, y: Tensor) -> None:
        self.held = (call, x, _bias_bytes(call, y)), y
        self.unused += 1

    def take(self, call: _Call, x: Tensor) -> Tensor | None:
        held, self.held = self.held, None
        if held is None or held[0] != (call, _snapshot(x), _bias_bytes(call, x)):
            return None
        self.unused = 0
        return held[1]


def _snapshot(x: Tensor) -> object:
    return x.shape, x.dtype, _native.bytes_at(x.data_ptr(), x.nbytes)


def _bias_bytes(call: _Call, like: Tensor) -> object:
    return call[2] and _native.bytes_at(call[2], call[0]._n * like.itemsize)


def share_calls(leader: Linear, *followers: Linear) -> None:
    """For layers that usually get the same x, with the leader first."""
    leader._followers = followers
    for follower in followers:
        follower._inbox = _Inbox()

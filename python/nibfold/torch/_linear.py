"""A linear layer, and layers that share their calls."""

from typing import Any

import torch
from torch import Tensor

from .. import _native, _tensor
from .._errors import Invalid
from .._packed import Packed, Precision
from ._kernels import is_plain
from ._weight import Weight, install

_Call = tuple[object, int, int, int, Tensor | None]  # weights, N, K, precision, bias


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
        if is_plain(input) and (call := self._usual_call(input)):
            if (inbox := self._inbox) and (y := inbox.take(call, input)) is not None:
                return y
            if self._followers and (y := self._lead(call, input)) is not None:
                return y
            if results := _native.linear(input, (call,), torch.get_num_threads()):
                return results[0]  # type: ignore[no-any-return]
        weight = self.weight
        if isinstance(weight, Weight):
            return weight.times(input, self.bias)
        return torch.nn.functional.linear(input, weight.T if self.mirrored else weight, self.bias)

    def _usual_call(self, x: Tensor) -> _Call | None:
        parameters: dict[str, Any] = self._parameters  # a module's attributes are slow
        weight = parameters.get("weight")
        if type(weight) is not Weight or len(pieces := weight.pieces) > 1:
            return None
        bias = parameters["bias"] if "bias" in parameters else self.bias
        if torch.is_grad_enabled() and weight.needs_gradient(x, bias):
            return None
        packed = pieces[0]
        return packed._handle, packed._n, packed._k, _native.PRECISIONS[weight.precision], bias

    def _lead(self, own: _Call, x: Tensor) -> Tensor | None:
        if x.numel() > _Inbox.MOST_ROWS * own[2]:
            return None
        calls, inboxes, seen = [own], [], _native.snapshot(x)
        for follower in self._followers:
            inbox = follower._inbox
            if inbox and inbox.unused < inbox.PATIENCE and (call := follower._usual_call(x)):
                calls.append(call)
                inboxes.append(inbox)
        if not (results := _native.linear(x, tuple(calls), torch.get_num_threads())):
            return None
        for place, inbox in enumerate(inboxes, 1):
            call = calls[place]
            inbox.held = (call[0], call[3], seen, _native.snapshot(call[4])), results[place]
            inbox.unused += 1
        return results[0]  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, precision={getattr(self.weight, 'precision', None)}"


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

    def take(self, call: _Call, x: Tensor) -> Tensor | None:
        held, self.held = self.held, None
        snapshot = _native.snapshot
        if not held or held[0] != (call[0], call[3], snapshot(x), snapshot(call[4])):
            return None
        self.unused = 0
        return held[1]


def share_calls(leader: Linear, *followers: Linear) -> None:
    """For layers that usually get the same x, with the leader first."""
    leader._followers = followers
    for follower in followers:
        follower._inbox = _Inbox()

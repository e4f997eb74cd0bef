"""A checkpoint's tensors, as transformers' loader is to see them."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import torch

from .._errors import Unsupported
from .._model import Model
from ._stored import Source, Stored
from ._weight import LAYOUT

_MLX_EXPERTS = [f"switch_mlp.{part}_proj.weight" for part in ("gate", "up", "down")]
# These are for rounding activations or the cache, or are what a model works out for itself.
_HARMLESS = re.compile(
    r"(input|output|activation|act|kv|[qkv])_(global_)?(scale\w*|zero_point)|scale_input|qscale_act"
    r"|inv_freq|position_ids|masked_bias"
)


def state_of(files: Model) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = {}
    for name, entry in files.items():
        if name.endswith(LAYOUT) and entry.format == "I64":
            continue
        if entry.format == "U8" and name + LAYOUT in files:
            mirrored, *shape = files[name + LAYOUT].numpy().tolist()
            state[name] = Stored(shape, torch.float32, Source.of_state(entry, bool(mirrored)))
        elif entry.keep == "unread":
            raise Unsupported(entry.problem)
        elif not entry.problem and (entry.quantized or len(entry.shape) in (2, 3)):
            state[name] = Stored(entry.shape, torch.float32, Source.of_entry(entry))
        else:
            state[name] = torch.tensor(entry.numpy())
    _join_mlx_experts(state)
    return state


def _join_mlx_experts(state: dict[str, torch.Tensor]) -> None:
    """MLX stacks a layer's experts, under names that transformers does not know."""
    for start in [name.removesuffix(_MLX_EXPERTS[0]) for name in state]:
        if all(start + end in state for end in _MLX_EXPERTS):
            gate, up, down = (state.pop(start + end) for end in _MLX_EXPERTS)
            state[f"{start}experts.gate_up_proj"] = torch.cat([gate, up], 1)
            state[f"{start}experts.down_proj"] = down


def _module_at(model: Any, path: str) -> torch.nn.Module | None:  # noqa: ANN401
    """A checkpoint may be of the base model and the model not, or the other way."""
    start = f"{model.base_model_prefix}."
    for name in (path, start + path, path.removeprefix(start)):
        with contextlib.suppress(AttributeError):
            return model.get_submodule(name)  # type: ignore[no-any-return]
    return None


def _divide(module: Any, x: object, y: torch.Tensor) -> torch.Tensor:  # noqa: ANN401
    return y / module.scales  # type: ignore[no-any-return]


def settle_leftovers(model: Any, names: Iterable[str], state: dict[str, torch.Tensor]) -> None:  # noqa: ANN401
    """A quantizer may add tensors to modules that have no place for them. AWQ's scales after an
    activation are applied. Any other is refused, unless it is known to change nothing."""
    for name in sorted(names):
        path, _, leaf = name.rpartition(".")
        module, value = _module_at(model, path), state.get(name)
        if not path or module is None or _HARMLESS.fullmatch(leaf):
            continue
        if leaf == "bias" and value is not None and (value.ndim > 1 or not value.any()):
            continue  # an attention mask, or what older GPTQ gives a layer that has none
        if leaf != "scales" or value is None or value.ndim != 1 or list(module.parameters()):
            raise Unsupported(f"{name} may change what {path} computes, and has no place there")
        module.register_buffer("scales", value.to(model.dtype))
        module.register_forward_hook(_divide)

"""Attention and experts, as transformers' interfaces take them under the name "nibfold"."""

import inspect
import sys
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, grouped_mm_experts_forward
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .. import _native
from .._description import TYPE_NAMES
from ._kernels import TYPES, is_plain
from ._weight import Weight, is_experts

NAME = "nibfold"
_BEYOND_SDPA = ("gemma2", "gpt_oss")  # "eager" only for their soft cap or their sinks
_CACHE_TYPES = {dtype: _native.CACHE_TYPES[TYPE_NAMES[type]] for dtype, type in TYPES.items()}
_MASK_TYPES = TYPES | {torch.bool: _native.TYPES["u8"]}


def _place(t: Tensor, types: dict[torch.dtype, int]) -> tuple[int, ...]:
    return t.data_ptr(), types[t.dtype], *t.stride()[:3]


def _is_readable(t: Tensor, types: dict[torch.dtype, int]) -> bool:
    """A stride of 0 would mean the default to the library."""
    if not (is_plain(t) and t.ndim == 4 and t.dtype in types and t.numel() > 0):
        return False
    if t.requires_grad and torch.is_grad_enabled():
        return False
    strides = t.stride()
    return t.is_contiguous() or strides[3] == 1 and 0 not in strides


def _fused(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    soft_cap: float | None,
    sinks: Tensor | None,
) -> Tensor | None:
    """[sequences, tokens, heads, length], or None if the library does not take these."""
    if not all(_is_readable(t, TYPES) for t in (q, k, v)) or scale == 0:
        return None
    (sequences, heads, tokens, length), (_, kv_heads, keys, value_length) = q.shape, v.shape
    if k.shape != (sequences, kv_heads, keys, length) or len(v) != sequences or heads % kv_heads:
        return None
    if max(length, value_length) > _native.MAX_HEAD_LENGTH or causal and keys < tokens:
        return None
    if sinks is not None and sinks.requires_grad and torch.is_grad_enabled():
        return None
    if mask is not None:
        once = tuple(slice(None if step else 1) for step in mask.stride()[:-1])
        mask = mask if mask.is_contiguous() else mask[once].contiguous()
        if not _is_readable(mask, _MASK_TYPES) or mask.shape[3] != keys:
            return None
        if any(n not in (1, whole) for n, whole in zip(mask.shape[:3], q.shape, strict=False)):
            return None
    out = q.new_empty((sequences, tokens, heads, value_length))
    seen = tokens if causal else keys  # a static cache has room beyond the prompt
    _native.attention(
        (sequences, heads, kv_heads, tokens, seen, keys, length, value_length),
        _place(q, TYPES),
        _place(k, _CACHE_TYPES),
        _place(v, _CACHE_TYPES),
        (out.data_ptr(), TYPES[q.dtype], 0, 0, 0),
        (0, 0, 0, 0, 0) if mask is None else (mask.data_ptr(), _MASK_TYPES[mask.dtype], 0, 0, 0),
        (0, 0, 0) if mask is None else tuple(mask.shape[:3]),
        None,
        None,
        causal,
        0,
        scale or 0,
        soft_cap or 0,
        None,
        None if sinks is None else sinks.detach().float().reshape(heads).contiguous().numpy(),
        _native.PRECISIONS["f32"],
        torch.get_num_threads(),
        True,
    )
    return out


def _is_faster(q: Tensor, k: Tensor) -> bool:
    """With one query for each head of K, sdpa wins on Zen 3 while the cache fits in the CPU's."""
    return q.shape[1] * q.shape[2] > k.shape[1] or k.nbytes >= 8 << 20


def _added_mask(mask: Tensor | None, causal: bool, q: Tensor, k: Tensor) -> Tensor | None:
    if causal:
        mask = q.new_ones((1, 1, q.shape[2], k.shape[2]), dtype=torch.bool).tril()
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, 0, torch.finfo(q.dtype).min).to(q.dtype)


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,  # noqa: ANN401
) -> tuple[Tensor, Tensor | None]:
    """Means what transformers' "sdpa" does, with sinks and soft caps too. Training, compiling and
    biases are left to that, or else to the model's own."""
    soft_cap, sinks = options.get("softcap"), options.get("s_aux")
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal and attention_mask is None and query.shape[2] > 1)
    special = soft_cap is not None or sinks is not None
    wanted = not torch.compiler.is_compiling() and (special or _is_faster(query, key))
    plain = options.get("position_bias") is None and not options.get("output_attentions")
    if wanted and plain and not dropout:
        out = _fused(query, key, value, attention_mask, causal, scaling, soft_cap, sinks)
        if out is not None:
            return out, None
    if special:
        eager = sys.modules[type(module).__module__].eager_attention_forward
        mask = _added_mask(attention_mask, causal, query, key)
        options |= {"dropout": dropout, "scaling": scaling}
        return eager(module, query, key, value, mask, **options)  # type: ignore[no-any-return]
    return sdpa_attention_forward(
        module, query, key, value, attention_mask, dropout, scaling, is_causal, **options
    )


def experts(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:  # noqa: ANN401
    first = "gate_up_proj" if module.has_gate else "up_proj"
    if not all(isinstance(getattr(module, name), Weight) for name in (first, "down_proj")):
        return grouped_mm_experts_forward(module, x, ids, weights)

    def layer(name: str, rows: Tensor) -> Tensor:
        bias = getattr(module, f"{name}_bias") if module.has_bias else None
        return getattr(module, name).times(rows, bias, ids).flatten(0, 1)  # type: ignore[no-any-return]

    hidden = (module._apply_gate if module.has_gate else module.act_fn)(layer(first, x))
    y = layer("down_proj", hidden.unflatten(0, ids.shape))
    if getattr(module, "has_post_expert_norm", False):
        y = module._apply_post_expert_norm(y, ids.flatten())
    return (y.unflatten(0, ids.shape) * weights[..., None]).sum(1).to(x.dtype)  # type: ignore[no-any-return]


def _takes_any_attention(model: PreTrainedModel) -> bool:
    """Some models look at the name of their attention, and would treat ours unlike "sdpa"."""
    home = type(model).__module__
    if not (home.startswith("transformers.models.") and model._supports_attention_backend):
        return False
    return model._can_set_attn_implementation() and '"sdpa"' not in inspect.getsource(
        sys.modules[home]
    )


def adopt(root: torch.nn.Module, replaced: Container[str] = ("sdpa",)) -> None:
    """Has the transformers models within `root` use these, if they have packed weights. Their
    attention is replaced only if it has one of those names."""
    models: list[Any] = [
        model
        for model in root.modules()
        if isinstance(model, PreTrainedModel)
        and any(isinstance(parameter, Weight) for parameter in model.parameters())
    ]
    for model in models:
        # Saving must not split packed bytes as it would the dense weights.
        model._weight_conversions = []
        model._nibfold = adopt  # unpickling then imports this module, which registers the names
        for module in filter(is_experts, model.modules()):
            if isinstance(module.down_proj, Weight):
                module.config._experts_implementation_internal = NAME
    if all(map(_takes_any_attention, models)):
        for config in (model.config for model in models):
            present = config._attn_implementation
            if present in replaced and (present == "sdpa" or config.model_type in _BEYOND_SDPA):
                config._attn_implementation_internal = NAME


AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
ALL_EXPERTS_FUNCTIONS.register(NAME, experts)

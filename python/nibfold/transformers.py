"""transformers' models, from any checkpoint that nibfold reads.

Importing this also offers attn_implementation="nibfold" to any model."""

import os
import re
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

try:
    import huggingface_hub
    import torch
    import transformers
except ModuleNotFoundError as cause:
    cause.add_note("Install nibfold with its extra: pip install '.[transformers]'")
    raise

from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.utils.logging import tqdm

from . import _model
from ._errors import Invalid, Unsupported
from ._packed import Precision
from .torch import _interfaces, _swap
from .torch._checkpoint import settle_leftovers, state_of
from .torch._stored import Stored

__all__ = ["from_pretrained"]

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
_SETTINGS = ("quantization_config", "compression_config", "quantization")


def _find(name: str | os.PathLike[str], subfolder: str, hub: dict[str, Any]) -> Path:
    """A path that is there is never taken for a name on the hub."""
    path = Path(name).expanduser()
    if not path.exists() and isinstance(name, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        start = f"{subfolder}/" if subfolder else ""
        path = Path(
            huggingface_hub.snapshot_download(
                name,
                allow_patterns=[f"{start}*.{end}" for end in ("json", "safetensors", "py")],
                ignore_patterns=[f"{start}*/*", f"{start}consolidated*"],
                **hub,
            )
        )
    return path / subfolder


def _class_of(config: Any, folder: Path, wanted: Any, trusted: bool) -> Any:  # noqa: ANN401
    """`wanted` may be an Auto class. By default, it is the class that saved the checkpoint."""
    saved = (config.architectures or [""])[0]
    if isinstance(wanted, type) and issubclass(wanted, transformers.PreTrainedModel):
        return wanted
    own = {
        auto: code
        for auto, code in getattr(config, "auto_map", {}).items()
        if auto.startswith("AutoModel")
        and (auto == wanted.__name__ if wanted else code.endswith(f".{saved}"))
    }
    if own and trusted:
        return get_class_from_dynamic_module(next(iter(own.values())), folder)
    if wanted:
        return transformers.models.auto.auto_factory._get_model_class(config, wanted._model_mapping)
    found = getattr(transformers, saved, None)
    if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
        return found
    if own:
        raise Unsupported(
            f"{saved} is code in the model's folder: give trust_remote_code=True to run it"
        )
    raise Unsupported(f"transformers lacks config.json's class {saved!r}: give model_class")


def _forget_quantization(config: Any) -> None:  # noqa: ANN401
    """Or transformers would want the quantizer's package, and saving would claim its form."""
    for name in _SETTINGS:
        vars(config).pop(name, None)
    for inner in vars(config).values():
        if isinstance(inner, transformers.PreTrainedConfig):
            _forget_quantization(inner)


class _NoRandomStart(torch.overrides.TorchFunctionMode):
    """The loader fills in missing weights before it reports them. That could take all memory."""

    def __torch_function__(
        self,
        call: Any,  # noqa: ANN401
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        if getattr(call, "__name__", "").endswith(("normal_", "uniform_")):
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, torch.nn.Parameter) and target.numel() >= 1 << 20:
                return target
        return call(*args, **kwargs)


def _load(kind: Any, path: Path, **options: Any) -> tuple[Any, set[str]]:  # noqa: ANN401
    """The model, with its larger weights still `Stored`, and the tensors that it had no use for."""
    # The hub's kernels would be given packed weights for dense ones.
    options |= {"use_kernels": False, "ignore_mismatched_sizes": True, "output_loading_info": True}
    with _NoRandomStart():
        model, found = kind.from_pretrained(None, **options)
    faults = [f"lacks {key}" for key in sorted(found["missing_keys"])] + [
        f"has {key} of shape {list(stored)}, not {list(needed)}"
        for key, stored, needed in sorted(found["mismatched_keys"])
    ]
    if faults:
        more = f"; and {len(faults) - 3} more" if faults[3:] else ""
        raise Invalid(f"{path} is no {kind.__name__}: it {'; it '.join(faults[:3])}{more}")
    return model, found["unexpected_keys"]


def _read_weights(
    model: torch.nn.Module, files: _model.Model, bits: int | None, block: int, precision: str
) -> None:
    jobs = _swap.jobs_of(model)
    wanted = [job for job in jobs if job.is_wanted(bits)]
    weights = _swap.pack_all(wanted, bits, block, precision, files.evict)
    shown = tqdm(weights, desc="Packing weights", total=len(wanted))
    for job, weight in zip(wanted, shown, strict=True):
        _swap.put(job, weight)
    for job in jobs:
        if isinstance(job.value, Stored) and not job.is_wanted(bits):
            dense = torch.nn.Parameter(job.value.dequantize(), job.value.requires_grad)
            for module, name in job.owners:
                module.register_parameter(name, dense)
    for module in model.modules():
        for name, buffer in module._buffers.items():
            if isinstance(buffer, Stored):
                module._buffers[name] = buffer.dequantize()


def from_pretrained(
    name: str | os.PathLike[str],
    *,
    bits: int | None = None,
    block: int = 32,
    precision: Precision = "f32",
    dtype: torch.dtype | str = torch.float32,
    model_class: type | None = None,
    trust_remote_code: bool = False,
    accept: Iterable[str] = (),
    subfolder: str = "",
    **options: Any,  # noqa: ANN401
) -> Any:  # noqa: ANN401
    """An ordinary transformers model, with linear layers, experts and a tied embedding on nibfold.

    `name` is a folder, a packed file, or a name on the hub. Weights stay exact, unless `bits` is
    given for a dense model. `precision` is the lowest allowed for a layer's input, and `dtype` is
    that of all else. `model_class` may be an Auto class, and `accept` is `nibfold.open`'s. Other
    options are transformers' own: the hub's, such as `revision`, and the configuration's."""
    _swap.check_options(bits, block, precision)
    if str(options.pop("device_map", None) or "cpu") not in ("cpu", "auto"):
        raise Unsupported("nibfold's layers run only on the CPU")
    path = _find(name, subfolder, {key: options.pop(key) for key in _HUB_OPTIONS if key in options})
    files = _model.open(path, accept=accept)
    if "gguf.keys" in files.attachments:
        raise Unsupported(f"{path} is GGUF, which runs on nibfold through nibfold-llama")
    if "config.json" not in files.attachments:
        raise Invalid(f"{path} has no config.json")
    state = state_of(files)
    quantized = any(isinstance(t, Stored) and t.source.quantized for t in state.values())
    if bits and quantized:
        raise Invalid(f"{path} is quantized already: bits is for a dense model")
    for warning in files.warnings:
        warnings.warn(warning, stacklevel=2)

    chosen_attention = options.get("attn_implementation")
    with tempfile.TemporaryDirectory() as scratch:
        folder = path if path.is_dir() else path.parent
        if path.is_file() and any(entry.in_place for entry in files.values()):
            files.save_attachments(folder := Path(scratch))
        config, options = transformers.AutoConfig.from_pretrained(
            folder, trust_remote_code=trust_remote_code, return_unused_kwargs=True, **options
        )
        if hasattr(config, "quantization") and config.model_type.startswith("step3"):
            raise Unsupported(f"{path}: MLX stores this model's norms otherwise than transformers")
        _forget_quantization(config)
        if "generation_config.json" in files.attachments:
            options.setdefault(
                "generation_config", transformers.GenerationConfig.from_pretrained(folder)
            )
        kind = _class_of(config, folder, model_class, trust_remote_code)
    model, unused = _load(kind, path, config=config, state_dict=state, dtype=dtype, **options)
    if quantized:
        settle_leftovers(model, unused, state)
    model.name_or_path = model.config.name_or_path = os.fspath(name)
    _read_weights(model, files, bits, block, precision)
    _swap.connect(model)
    _interfaces.adopt(model, () if chosen_attention else ("sdpa", "eager"))
    return model

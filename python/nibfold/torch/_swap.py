"""Puts a model's layers on nibfold, whether their weights are dense or still in a file."""

import fnmatch
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import nn

from .. import _native, _tensor
from .._errors import Error, Invalid, Unsupported, choose
from .._packed import Precision
from ._kernels import TYPES
from ._linear import Linear, share_calls
from ._stored import Source, Stored
from ._weight import Weight, install, is_experts

Module = TypeVar("Module", bound=nn.Module)

_SIBLINGS = [
    names.split()
    for names in (
        "q_proj k_proj v_proj",
        "query key value",
        "q k v",
        "q_lin k_lin v_lin",
        "to_q to_k to_v",
        "wq wk wv",
        "gate_proj up_proj",
        "wi_0 wi_1",
        "w1 w3",
    )
]


def _is_conv1d(module: nn.Module) -> bool:
    utilities = sys.modules.get("transformers.pytorch_utils")
    return type(module) is getattr(utilities, "Conv1D", None)


@dataclass
class Job:
    """A parameter, and the modules that share it."""

    name: str
    value: torch.Tensor
    owners: list[tuple[nn.Module, str]] = field(default_factory=list)
    mirrored: bool = False
    multiplied: bool = False
    output_layer: bool = False

    def add(self, module: nn.Module, name: str) -> None:
        self.owners.append((module, name))
        if name == "weight" and (isinstance(module, nn.Linear) or _is_conv1d(module)):
            mirrored = _is_conv1d(module) or isinstance(module, Linear) and module.mirrored
            if self.multiplied and mirrored != self.mirrored:
                raise Unsupported(f"{self.name} is shared by layers that take it both ways round")
            self.multiplied, self.mirrored = True, mirrored
        elif is_experts(module) and name.endswith("_proj") and self.value.ndim == 3:
            self.multiplied, self.mirrored = True, bool(module.is_transposed)
        elif isinstance(self.value, Stored) and not self.multiplied:
            self.mirrored = self.value.source.mirrored

    def is_wanted(self, bits: int | None) -> bool:
        """Beside layers, a weight is packed if it would otherwise grow, or is to shrink."""
        value = self.value
        if any(getattr(module, "max_norm", None) for module, _ in self.owners):
            return False  # such an embedding changes as it is read
        if isinstance(value, Stored) and not self.multiplied:
            table = all(isinstance(module, nn.Embedding) for module, _ in self.owners)
            narrow = table and value.source.width < value.itemsize
            rounded = bits is not None and not value.source.frail
            return value.ndim in (2, 3) and (value.source.quantized or narrow or rounded)
        return self.multiplied and value.numel() > 0 and not isinstance(value, Weight)

    def source(self) -> Source:
        value = self.value
        if isinstance(value, Stored):
            return value.source
        if value.dtype not in TYPES or not value.is_cpu or type(value.data) is not torch.Tensor:
            kind = f"{type(value.data).__name__} of {value.dtype} on {value.device}"
            raise Unsupported(f"it is a {kind}, not f32, f16 or bf16 on the CPU")
        return Source(lambda: _tensor.Tensor(value), self.name)


def jobs_of(model: nn.Module) -> list[Job]:
    """The largest come first, so that what is held beside the result while packing comes early."""
    jobs: dict[int, Job] = {}
    for prefix, module in model.named_modules():
        for name, value in module.named_parameters(recurse=False, remove_duplicate=False):
            job = jobs.setdefault(id(value), Job(f"{prefix}.{name}".lstrip("."), value))
            job.add(module, name)
    output = getattr(model, "get_output_embeddings", lambda: None)()
    for job in jobs.values():
        job.output_layer = any(m is output or isinstance(m, nn.Embedding) for m, _ in job.owners)
    return sorted(jobs.values(), key=lambda job: -job.value.numel())


def check_options(bits: int | None, block: int, precision: str) -> None:
    choose(_native.PRECISIONS, precision, "precision")
    if bits is not None and bits not in range(2, 9):
        raise Invalid(f"bits is {bits}, not 2 to 8")
    if block <= 0 or block % 16:
        raise Invalid(f"block is {block}, not a multiple of 16")


def pack_all(
    jobs: Iterable[Job],
    bits: int | None,
    block: int,
    precision: str,
    after_reading: Callable[[], None] = lambda: None,
) -> Iterator[Weight]:
    def pack(job: Job) -> Weight:
        width = bits and (8 if job.output_layer else bits)
        try:
            pieces = job.source().pack(job.mirrored, width, block)
            data = [piece._data for piece in pieces]
            after_reading()
            weight = Weight.copy_of(data, job.value.shape, job.value.dtype, job.mirrored, precision)
        except Error as cause:
            raise type(cause)(f"{job.name}: {cause}") from None
        after_reading()  # the pieces of a packed file were read only now
        return weight

    if not bits:
        yield from map(pack, jobs)
        return
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:  # rounding is slow
        yield from pool.map(pack, jobs)


def put(job: Job, weight: Weight) -> None:
    parameter = nn.Parameter(weight, requires_grad=False)
    for module, name in job.owners:
        install(module, name, parameter)
        if type(module) is nn.Linear or _is_conv1d(module):
            module.__class__ = Linear  # in place, so that hooks and references to it hold
            vars(module).update(in_features=weight.k, out_features=weight.n, mirrored=job.mirrored)
            if isinstance(module.bias, torch.Tensor) and module.bias.is_leaf:
                module.bias.requires_grad_(False)


def connect(model: nn.Module) -> None:
    """Has the modules around the layers make the most of them."""
    for module in model.modules():
        for names in _SIBLINGS:
            layers = [layer for n in names if isinstance(layer := module._modules.get(n), Linear)]
            if len(layers) == len(names) and len({layer.in_features for layer in layers}) == 1:
                share_calls(*layers)
        # Their fused paths would go around the layers, with dense copies of the weights.
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        elif isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0


def swap(
    model: Module,
    bits: int | None = None,
    *,
    block: int = 32,
    precision: Precision = "f32",
    keep: Iterable[str] = (),
) -> Module:
    """Puts a model's linear layers, experts and tied embeddings on nibfold, in place.

    They stay exact unless `bits` is given, and then an output layer gets 8. `precision` is the
    lowest allowed for activations; it is all that changes in layers that were swapped before.
    `keep` has shell patterns for the names of modules to leave. After an error, the model is as it
    was."""
    check_options(bits, block, precision)
    kept: set[nn.Module] = set()
    for pattern in [keep] if isinstance(keep, str) else keep:
        found = [m for name, m in model.named_modules() if fnmatch.fnmatchcase(name, pattern)]
        if not found:
            raise Invalid(f"keep: {pattern!r} matches no module's whole name")
        kept.update(inner for module in found for inner in module.modules())
    # It multiplies by its layer's weight itself, mostly in a fused op.
    kept.update(m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention))
    jobs = [job for job in jobs_of(model) if not any(m in kept for m, _ in job.owners)]
    wanted = [job for job in jobs if job.is_wanted(bits)]
    for job, weight in zip(wanted, list(pack_all(wanted, bits, block, precision)), strict=True):
        put(job, weight)
    for job in jobs:
        if isinstance(job.value, Weight):
            job.value.precision = precision
    connect(model)
    if "transformers.modeling_utils" in sys.modules:
        from ._interfaces import adopt

        adopt(model)
    return model

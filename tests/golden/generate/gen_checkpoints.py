"""GPTQ, AWQ and compressed-tensors vectors: known weights, packed by each project's own code.

Needs torch, numpy, safetensors, transformers and compressed-tensors, and auto-gptq and autoawq
installed with --no-deps.
"""

import importlib
import importlib.util
import sys
import types

import numpy as np
import torch
from common import setup, write_set
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

args, rng = setup(__doc__)
rows, tensors = [], {}


def load(name):
    """Imports a module without its packages' __init__, which need a GPU stack."""
    parts = name.split(".")
    root = importlib.util.find_spec(parts[0]).submodule_search_locations[0]
    for depth in range(1, len(parts)):
        package = sys.modules[".".join(parts[:depth])] = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = ["/".join([root, *parts[1:depth]])]
    return importlib.import_module(name)


def draw(bits, n, k, block, shuffled=False, symmetric=False):
    """A linear layer that lies exactly on its grid. AutoGPTQ cannot write a zero point of 0."""
    groups = -(-k // block)
    g_idx = rng.permutation(np.arange(k) // block) if shuffled else np.arange(k) // block
    scales = torch.tensor(rng.uniform(0.002, 0.05, (n, groups))).half().float()
    zeros = torch.tensor(rng.integers(1, 1 << bits, (n, groups)))
    if symmetric:
        zeros[:] = 1 << bits - 1
    codes = torch.tensor(rng.integers(0, 1 << bits, (n, k)))
    layer = torch.nn.Linear(k, n, bias=False)
    layer.weight.data = scales[:, g_idx] * (codes - zeros[:, g_idx])
    return layer, scales, zeros, torch.tensor(g_idx, dtype=torch.int32)


def record(scheme, bits, block, layer, fields):
    name = f"p{len(rows):02d}"
    n, k = layer.weight.shape
    rows.append(dict(name=name, scheme=scheme, bits=bits, N=n, K=k, block=block))
    for field, value in dict(fields, expected=layer.weight.data).items():
        tensors[f"{name}.{field}"] = value.contiguous().numpy()


gptq = load("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
for bits, k, block, shuffled, symmetric in [
    (4, 96, 32, False, False),
    (4, 128, 32, True, False),
    (4, 160, 64, True, True),
    (4, 64, 64, False, True),
    (8, 64, 32, True, False),
    (8, 64, 16, False, False),
    (3, 96, 32, False, False),
    (3, 64, 32, True, False),
    (2, 64, 32, False, False),
]:
    layer, scales, zeros, g_idx = draw(bits, 32, k, block, shuffled, symmetric)
    packed = gptq(bits, block, k, 32, False)
    packed.pack(layer, scales, zeros.float(), g_idx)
    record(
        "gptq",
        bits,
        block,
        layer,
        {f: getattr(packed, f) for f in ("qweight", "scales", "qzeros", "g_idx")},
    )

awq = load("awq.modules.linear.gemm").WQLinear_GEMM
for n, k, block in [(32, 96, 32), (32, 128, 128)]:
    layer, scales, zeros, _ = draw(4, n, k, block)
    packed = awq.from_linear(
        layer, 4, block, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )
    record("awq", 4, block, layer, {f: getattr(packed, f) for f in ("qweight", "scales", "qzeros")})

for bits, n, k, block, symmetric in [
    (4, 11, 96, 32, True),
    (4, 11, 64, 32, False),
    (8, 6, 64, 16, False),
    (4, 5, 45, 45, True),
    (8, 5, 30, 30, False),
]:
    layer, scales, zeros, _ = draw(bits, n, k, block, symmetric=symmetric)
    strategy = dict(strategy="channel") if block == k else dict(strategy="group", group_size=block)
    scheme = QuantizationScheme(
        targets=["Linear"], weights=QuantizationArgs(num_bits=bits, symmetric=symmetric, **strategy)
    )
    state = dict(
        weight=layer.weight.data,
        weight_scale=scales,
        weight_zero_point=(zeros - (1 << bits - 1)).to(torch.int8),
    )
    record(
        "compressed-tensors",
        bits,
        block,
        layer,
        PackedQuantizationCompressor.compress(state, scheme),
    )

write_set(args, "checkpoints", rows, tensors)

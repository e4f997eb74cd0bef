"""writers vectors: checkpoints whose meaning depends on their writer, and the weights they hold.

Needs numpy, safetensors, torch, transformers, gptqmodel 7.7.0, auto-round, bitsandbytes and mlx.
"""

import json
import shutil
from types import SimpleNamespace

import bitsandbytes.functional as bnb
import mlx.core as mx
import numpy as np
import torch
from auto_round.export.export_to_autoround.export import dynamic_import_quant_linear_for_packing
from common import setup, write_set
from gptqmodel.nn_modules.qlinear.torch import TorchLinear, TorchQuantEmbeddings
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

args, rng = setup(__doc__)
mx.set_default_device(mx.cpu)
shutil.rmtree(args.out / "writers", ignore_errors=True)
rows, expected = [], {}
N, K, GROUP = 32, 64, 32


def add(name, module, stored, values, config, form, codes, mirrored=False):
    folder = args.out / "writers" / name
    folder.mkdir(parents=True)
    tensors = {f"{module}.{key}": t.contiguous() for key, t in stored.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "model.safetensors").chmod(0o644)
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    expected[name] = np.asarray(values)
    entry = f"{module}.weight"
    rows.append(dict(name=name, entry=entry, format=form, codes=codes, mirrored=mirrored))


def draw(bits, lowest_zero):
    """An [N, K] weight that lies exactly on its grid, with its scales and zero points."""
    scales = torch.tensor(2.0 ** rng.integers(-9, -4, (N, K // GROUP)), dtype=torch.float32)
    zeros = torch.tensor(rng.integers(lowest_zero, 1 << bits, scales.shape))
    zeros[[0, 1, 7, 15], 0] = lowest_zero  # at both ends of words, and twice in a row
    codes, groups = torch.tensor(rng.integers(0, 1 << bits, (N, K))), torch.arange(K) // GROUP
    return scales[:, groups] * (codes - zeros[:, groups]), scales, zeros.float(), groups.int()


def parts_of(packed):
    names = ("qweight", "qzeros", "scales", "g_idx")
    return {key: t for key, t in packed.state_dict().items() if key in names}


def gptqmodel(name, bits, words=torch.int32, version=1, kind="linear"):
    weight, *parameters = draw(bits, 0)
    layer, module, family = {
        "linear": (torch.nn.Linear(K, N, bias=False), "fc", "llama"),
        "conv1d": (Conv1D(N, K), "h.0.attn.c_proj", "gpt2"),
        "embedding": (torch.nn.Embedding(K, N), "model.embed_tokens", "llama"),
    }[kind]
    layer.weight.data = weight if kind == "linear" else weight.T.contiguous()
    layer.bias = None
    packer = TorchQuantEmbeddings if kind == "embedding" else TorchLinear
    packed = packer(bits, GROUP, False, False, K, N, pack_dtype=words)
    packed.pack_original(layer, *parameters)
    settings = dict(quant_method="gptq", bits=bits, group_size=GROUP, sym=False)
    settings |= dict(meta=dict(quantizer=["gptqmodel:7.7.0"]), pack_dtype=str(words)[6:])
    if version == 1:
        convert_gptq_v2_to_v1_format_module(packed, SimpleNamespace(bits=bits, pack_dtype=words))
    else:
        settings["checkpoint_format"] = "gptq_v2"
    config = dict(model_type=family, quantization_config=settings)
    form = f"GPTQ{'v2' * (version == 2)}-{bits}"
    values = layer.weight.data
    add(name, module, parts_of(packed), values, config, form, f"u{bits}", kind == "conv1d")


for bits in (2, 3, 4, 8):
    gptqmodel(f"gptqmodel_{bits}", bits)
gptqmodel("gptqmodel_int16", 4, torch.int16)
gptqmodel("gptqmodel_int8", 2, torch.int8)
gptqmodel("gptqmodel_v2", 4, version=2)
gptqmodel("gptqmodel_conv1d", 4, kind="conv1d")
gptqmodel("gptqmodel_embedding", 4, kind="embedding")


def auto_round(name, packing, form, lowest_zero):
    layer = torch.nn.Linear(K, N, bias=False)
    layer.weight.data, scales, zeros, _ = draw(4, lowest_zero)
    packer = dynamic_import_quant_linear_for_packing(packing, 4, GROUP, False)
    if "awq" in packing:
        grids = dict(scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        packed = packer.from_linear(layer, 4, GROUP, device="cpu", **grids)
    else:
        packed = packer(4, GROUP, K, N, False)
        packed.device = "cpu"
        packed.pack(layer, scales, zeros, None, device="cpu")
    settings = dict(quant_method="auto-round", packing_format=packing, bits=4, group_size=GROUP)
    config = dict(quantization_config=settings | dict(sym=False))
    add(name, "fc", parts_of(packed), layer.weight.data, config, form, "u4")


auto_round("auto_round_own", "auto_round", "GPTQv2-4", 0)
auto_round("auto_round_gptq", "auto_round:auto_gptq", "GPTQ-4", 1)
auto_round("auto_round_awq", "auto_round:auto_awq", "AWQ-4", 0)

# transformers hands bitsandbytes the transpose of a Conv1D's weight.
dense = torch.tensor(rng.normal(0, 0.05, (K, N)), dtype=torch.float32)
codes, state = bnb.quantize_4bit(dense.T.contiguous(), blocksize=64, quant_type="nf4")
stored = {"weight": codes} | {f"weight.{k}": t for k, t in state.as_dict(packed=True).items()}
config = dict(model_type="gpt2", quantization_config=dict(load_in_4bit=True))
values = bnb.dequantize_4bit(codes, state).T
add("bnb_conv1d", "h.0.mlp.c_proj", stored, values, config, "bitsandbytes-nf4", "u4", True)

# Layers that differ from the configuration's defaults, in pairs that have the same shapes.
for bits, group in [(6, 64), (3, 128), (8, 64), (4, 128), (4, 32), (2, 64), (5, 32)]:
    dense = mx.array(rng.normal(0, 0.05, (16, 128)).astype(np.float32))
    parts = mx.quantize(dense, group, bits)
    stored = dict(zip(("weight", "scales", "biases"), (torch.tensor(np.array(p)) for p in parts)))
    values, config = mx.dequantize(*parts, group, bits), dict(bits=4, group_size=64)
    name = f"mlx_unlisted_{bits}_{group}"
    add(name, "fc", stored, values, {"quantization": config}, f"MLX-{bits}", f"u{bits}")

write_set(args, "writers", rows, expected)

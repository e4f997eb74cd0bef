"""models vectors: a folder for each kind of checkpoint, with the values that its own tool reads.

Needs numpy, safetensors, torch, transformers, mlx, bitsandbytes and compressed-tensors. For the
padded words of compressed-tensors' older releases, it also needs a folder made by
`pip install --no-deps --target FOLDER compressed-tensors==0.13.0`.
"""

import ast
import json
import math
import shutil
from pathlib import Path

import bitsandbytes.functional as bnb
import mlx.core as mx
import numpy as np
import torch
from common import setup, write_set
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from safetensors.torch import save_file
from transformers.integrations import finegrained_fp8, mxfp4

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu

args, rng = setup(__doc__, lambda p: p.add_argument("older", type=Path, help="that folder"))
mx.set_default_device(mx.cpu)
shutil.rmtree(args.out / "models", ignore_errors=True)
rows, expected = [], {}


def normal(*shape, size=0.05):
    return torch.tensor(rng.normal(0, size, shape), dtype=torch.float32)


def uniform(low, high, *shape):
    return torch.tensor(rng.uniform(low, high, shape), dtype=torch.float32)


def integers(low, high, *shape, dtype=torch.uint8):
    return torch.tensor(rng.integers(low, high, shape)).to(dtype)


def add(name, stored, values, config, form, codes, entry="fc.weight", mirrored=False):
    """`form` and `codes` are what nibfold is to call the format and the type of the codes."""
    folder = args.out / "models" / name
    folder.mkdir(parents=True)
    save_file({k: t.contiguous() for k, t in stored.items()}, folder / "model.safetensors")
    (folder / "model.safetensors").chmod(0o644)
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    expected[name] = np.asarray(values)
    rows.append(dict(name=name, entry=entry, format=form, codes=codes, mirrored=mirrored))


def mlx(name, shape, codes, config=None, **how):
    parts = mx.quantize(mx.array(normal(*shape).numpy()), **how)
    if "mode" in how:  # any codes and scales, NaN among them
        parts = [mx.array(rng.integers(0, 1 << 32, parts[0].shape, np.uint32)), parts[1]]
        parts[1][..., 0] = mx.array([0, 255, 1, 0x80 if how["mode"] == "nvfp4" else 250, 127])
    values = mx.dequantize(*parts, **how, dtype=mx.float32)
    names = ("fc.weight", "fc.scales", "fc.biases")
    stored = {k: torch.from_numpy(np.array(part)) for k, part in zip(names, parts)}
    config = config | {"fc": how} if config else how
    add(
        name, stored, values, {"quantization": config}, f"MLX-{how.get('mode', how['bits'])}", codes
    )


MXFP4, AFFINE = dict(bits=4, group_size=32, mode="mxfp4"), dict(bits=4, group_size=64)
mlx("mlx_1", (5, 64), "u1", bits=1, group_size=32)
mlx("mlx_3_among_mxfp4", (2, 3, 64), "u3", MXFP4, bits=3, group_size=32)
mlx("mlx_mxfp4_experts", (2, 5, 64), "e2m1", **MXFP4)
mlx("mlx_nvfp4_among_affine", (5, 64), "e2m1", AFFINE, bits=4, group_size=16, mode="nvfp4")
mlx("mlx_mxfp8", (5, 64), "e4m3", bits=8, group_size=32, mode="mxfp8")


def older_packer():
    """One function alone, since the older package needs an older transformers."""
    path = args.older / "compressed_tensors/compressors/quantized_compressors/pack_quantized.py"
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") == "pack_to_int32"]
    scope = dict(math=math, torch=torch)
    exec("from __future__ import annotations\n" + ast.unparse(tree), scope)
    return scope["pack_to_int32"]


def grid_of(shape, how):
    if how["strategy"] == "block":
        return [-(-length // block) for length, block in zip(shape, how["block_structure"])]
    if how["strategy"] == "tensor":
        return [1]
    return [*shape[:-1], shape[-1] // how.get("group_size", shape[-1])]


def compressed(name, shape, form, codes, padded=False, others=(), e8m0=False, **how):
    """`others` are widths that the model's other layers have."""
    how = dict(type="int", symmetric=True) | how
    weights, bits = QuantizationArgs(**how), how["num_bits"]
    scheme, grid = QuantizationScheme(targets=["Linear"], weights=weights), grid_of(shape, how)
    codec, top = BaseCompressor.get_value_from_registry(form), 1 << bits - 1
    scale = uniform(0.03, 0.1, *grid) / (3 if codes == "e2m1" else top)
    state = dict(weight=normal(*shape), weight_scale=2 ** scale.log2().floor() if e8m0 else scale)
    if not how["symmetric"]:
        state["weight_zero_point"] = integers(-top, top, *grid, dtype=torch.int8)
    if how["strategy"] == "tensor_group":
        state["weight_global_scale"] = uniform(2000, 3000, 1)
        state["weight_scale"] = (scale * state["weight_global_scale"]).to(E4M3).float()
    stored = codec.compress(state, scheme)
    values = codec.decompress(stored, scheme)["weight"]
    if "weight_global_scale" in stored:  # the same, short of its last rounding to bf16
        rounded, fp4 = values, unpack_fp4_from_uint8(stored["weight_packed"], *shape, torch.float32)
        scales = state["weight_scale"]
        values = dequantize(fp4, scales, args=weights, global_scale=state["weight_global_scale"])
        assert torch.equal(values.bfloat16(), rounded)
    for key, true, axis in (("weight_packed", shape, 1), ("weight_zero_point", grid, 0)):
        if padded and key in stored:
            stored[key] = older_packer()(
                unpack_from_int32(stored[key], bits, true, axis), bits, axis
            )
    groups = {f"group_{b}": dict(weights=how | dict(num_bits=b)) for b in (*others, bits)}
    config = dict(quant_method="compressed-tensors", format=form, config_groups=groups)
    kind = {"pack": bits, "nvfp4": "nvfp4", "mxfp4": "mxfp4"}.get(form.split("-")[0], codes)
    stored, config = {f"fc.{k}": t for k, t in stored.items()}, {"quantization_config": config}
    add(name, stored, values.float(), config, f"compressed-tensors-{kind}", codes)


GROUPS, BLOCKS = dict(strategy="group", group_size=32), dict(strategy="block")
BLOCKS["block_structure"] = [4, 32]
for bits in range(1, 9):
    how = GROUPS | dict(num_bits=bits, symmetric=bits % 4 == 0)
    compressed(f"ct_{bits}", (11, 64), "pack-quantized", f"u{bits}", **how)
    if 32 % bits:
        compressed(f"ct_{bits}_padded", (11, 64), "pack-quantized", f"u{bits}", True, **how)
for name, shape, bits, how in [
    ("ct_8_beside_7", (3, 64), 8, GROUPS | dict(others=[7])),
    ("ct_3_either_length", (5, 40), 3, dict(strategy="channel")),
    ("ct_4_tensor", (5, 40), 4, dict(strategy="tensor", symmetric=False)),
    ("ct_4_experts", (2, 8, 32), 4, GROUPS | dict(symmetric=False)),
]:
    compressed(name, shape, "pack-quantized", f"u{bits}", num_bits=bits, **how)
for name, form, codes, how in [
    ("ct_int8_tensor", "int-quantized", "i8", dict(strategy="tensor", symmetric=False)),
    ("ct_int8_channel", "int-quantized", "i8", dict(strategy="channel")),
    ("ct_int8_group", "naive-quantized", "i8", GROUPS | dict(symmetric=False)),
    ("ct_int8_block", "int-quantized", "i8", BLOCKS | dict(symmetric=False)),
    ("ct_fp8_channel", "float-quantized", "e4m3", dict(strategy="channel", type="float")),
    ("ct_fp8_block", "float-quantized", "e4m3", BLOCKS | dict(type="float")),
]:
    compressed(name, (6, 80 if "block" in name else 64), form, codes, num_bits=8, **how)
MX = GROUPS | dict(type="float", e8m0=True)
compressed("ct_mxfp8", (5, 64), "mxfp8-quantized", "e4m3", num_bits=8, **MX)
compressed("ct_mxfp4", (5, 64), "mxfp4-pack-quantized", "e2m1", num_bits=4, **MX)
NV = dict(strategy="tensor_group", group_size=16, type="float", num_bits=4)
compressed("ct_nvfp4", (5, 64), "nvfp4-pack-quantized", "e2m1", **NV)


def fp8(name, codes, scales, block, names=("fc.weight", "fc.weight_scale_inv"), **config):
    if block or scales.ndim < 3 and codes.dtype != torch.int8:
        values = finegrained_fp8._dequantize_fp8_weight(codes, scales, block, torch.float32)
    else:
        values = finegrained_fp8.Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    config = {"quantization_config": dict(quant_method="fp8", weight_block_size=block) | config}
    kind = {E4M3: "e4m3", E5M2: "e5m2", torch.int8: "e2m1"}[codes.dtype]
    form = "FP8-" + ("mxfp4" if kind == "e2m1" else kind)
    add(name, dict(zip(names, (codes, scales))), values, config, form, kind, names[0])


def fp8_codes(*shape, dtype=E4M3):
    return normal(*shape, size=60).to(dtype)


def fp8_scales(*shape):
    return uniform(1e-5, 4e-4, *shape)


EXPERTS, SHORT = ("experts.up_proj", "experts.up_proj_scale_inv"), ("fc.weight", "fc.scale")
ROWS = dict(names=("fc.weight", "fc.weight_scale"), quant_method="fbgemm_fp8")
fp8("fp8_tensor", fp8_codes(5, 48), fp8_scales(), None)
fp8("fp8_e5m2_rows", fp8_codes(5, 48, dtype=E5M2), fp8_scales(5, 1), None, **ROWS)
fp8("fp8_short_blocks", fp8_codes(6, 48), fp8_scales(2, 2).bfloat16(), [4, 32])
fp8("fp8_e8m0", fp8_codes(8, 64), integers(110, 120, 2, 2).view(E8M0), [4, 32], SHORT)
fp8("fp8_experts", fp8_codes(3, 6, 48), fp8_scales(3, 2, 2), [4, 32], EXPERTS)
fp8("fp8_expert_halves", fp8_codes(2, 6, 32), fp8_scales(2, 2, 1), None, EXPERTS)
pairs, exponents = integers(-128, 128, 5, 32, dtype=torch.int8), integers(110, 120, 5, 2).view(E8M0)
fp8("fp8_with_fp4", pairs, exponents, None, SHORT, weight_block_size=[128, 128])

blocks, scales = integers(0, 256, 2, 5, 2, 16), integers(117, 123, 2, 5, 2)
values = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
config = dict(model_type="gpt_oss", quantization_config=dict(quant_method="mxfp4"))
stored = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
add("gpt_oss", stored, values, config, "gpt-oss-mxfp4", "e2m1", "experts.down_proj", True)
stored = {"mlp2_weight.blocks": blocks, "mlp2_weight.scales": scales}
add("gpt_oss_original", stored, values.transpose(1, 2), {}, "gpt-oss-mxfp4", "e2m1", "mlp2_weight")


def bitsandbytes(name, shape, kind="nf4", nested=False, storage=torch.uint8, block=64):
    how = dict(quant_type=kind, compress_statistics=nested, quant_storage=storage)
    codes, state = bnb.quantize_4bit(normal(*shape), blocksize=block, **how)
    stored = {f"fc.weight.{k}": t for k, t in state.as_dict(packed=True).items()}
    # Its CPU kernel for even rows takes blocks to lie within them, and its general one does not.
    state.shape = torch.Size([math.prod(shape), 1])
    values = bnb.dequantize_4bit(codes, state).reshape(shape)
    config = {"quantization_config": dict(quant_method="bitsandbytes")}
    add(name, stored | {"fc.weight": codes}, values, config, f"bitsandbytes-{kind}", "u4")


bitsandbytes("bnb_nf4", (5, 128))
bitsandbytes("bnb_nf4_nested", (65, 128), nested=True, storage=torch.bfloat16, block=32)
bitsandbytes("bnb_fp4_across_rows", (2, 3, 48), "fp4", True, torch.float32)
bitsandbytes("bnb_nf4_odd", (3, 45))

write_set(args, "models", rows, expected)

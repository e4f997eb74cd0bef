"""gptqmodel_VERSION vectors: layers of 3 bits, and of another width than their model's.

Needs numpy, safetensors, torch and that version of gptqmodel. Run it once for each.
"""

import json
from types import SimpleNamespace

import gptqmodel
import torch
from common import setup, write_set
from gptqmodel.nn_modules.qlinear import torch as layers
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from safetensors.torch import save_file

args, rng = setup(__doc__)
kind, rows, expected = f"gptqmodel_{gptqmodel.__version__}", [], {}
packer = getattr(layers, "TorchLinear", None) or layers.TorchQuantLinear
N, K = 96, 32

for model_bits, bits in [(3, 3), (4, 8), (4, 3), (3, 4)]:
    name = f"{bits}_among_{model_bits}"
    scales = torch.tensor(2.0 ** rng.integers(-9, -4, (N, 1)), dtype=torch.float32)
    zeros = torch.tensor(rng.integers(0, 1 << bits, (N, 1)), dtype=torch.float32)
    layer = torch.nn.Linear(K, N, bias=False)
    layer.weight.data = scales * (torch.tensor(rng.integers(0, 1 << bits, (N, K))) - zeros)
    packed = packer(bits, K, False, False, K, N, pack_dtype=torch.int32)
    packed.pack_original(layer, scales, zeros, torch.zeros(K, dtype=torch.int32))
    try:
        model = SimpleNamespace(bits=model_bits, pack_dtype=torch.int32)
        convert_gptq_v2_to_v1_format_module(packed, model)
    except (ValueError, RuntimeError) as refusal:
        print(f"{name}: this version cannot write it: {refusal}")
        continue
    folder = args.out / kind / name
    folder.mkdir(parents=True, exist_ok=True)
    parts = ("qweight", "qzeros", "scales", "g_idx")
    save_file({f"fc.{part}": getattr(packed, part) for part in parts}, folder / "model.safetensors")
    (folder / "model.safetensors").chmod(0o644)
    settings = dict(quant_method="gptq", bits=model_bits, group_size=K, sym=False)
    settings |= dict(dynamic={"fc": dict(bits=bits)})
    settings |= dict(meta=dict(quantizer=[f"gptqmodel:{gptqmodel.__version__}"]))
    (folder / "config.json").write_text(json.dumps(dict(quantization_config=settings)) + "\n")
    expected[name] = layer.weight.data.numpy()
    form = dict(format=f"GPTQ-{bits}", codes=f"u{bits}", mirrored=False)
    rows.append(dict(name=name, entry="fc.weight") | form)

write_set(args, kind, rows, expected)

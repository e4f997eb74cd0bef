"""Has quantizers' own tools write SmolLM2, and checks nibfold.from_pretrained against each tool's
own dequantized weights in transformers.

This is not part of the suite. Each tool needs its package: some cannot share an environment.
"""

import argparse
import tempfile
from pathlib import Path

import nibfold
import numpy as np
import torch
import transformers as tf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bitsandbytes(folder):
    from bitsandbytes.functional import dequantize_4bit

    how = tf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = tf.AutoModelForCausalLM.from_pretrained(
        NAME, device_map="cpu", quantization_config=how, dtype=torch.float32
    )
    model.save_pretrained(folder)
    return {
        name: dequantize_4bit(w.data, w.quant_state)
        for name, w in model.named_parameters()
        if hasattr(w, "quant_state")
    }


def mlx(folder):
    import mlx.core as mx
    import mlx_lm
    from huggingface_hub import snapshot_download

    mlx_lm.convert(
        snapshot_download(NAME, allow_patterns=["*.json", "*.safetensors"]),
        str(folder),
        quantize=True,
    )
    saved, values = mx.load(str(folder / "model.safetensors")), {}
    for start in (name.removesuffix("scales") for name in saved if name.endswith("scales")):
        grids = (saved[start + end].astype(mx.float32) for end in ("scales", "biases"))
        values[start + "weight"] = torch.tensor(
            np.array(mx.dequantize(saved[start + "weight"], *grids))
        )
    return values


def llm_compressor(folder, scheme):
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    how = preset_name_to_scheme(scheme, ["Linear"])
    how.weights.group_size = how.weights.group_size and 64  # which divides the model's width
    model, values = tf.AutoModelForCausalLM.from_pretrained(NAME), {}
    oneshot(
        model=model, recipe=QuantizationModifier(config_groups={"all": how}, ignore=["lm_head"])
    )
    for name, layer in model.named_modules():
        if hasattr(layer, "weight_scale"):
            codes = quantize(layer.weight, layer.weight_scale, None, how.weights).float()
            values[f"{name}.weight"] = dequantize(
                codes, layer.weight_scale.float(), None, how.weights
            )
    model.save_pretrained(folder)
    return values


TOOLS = {
    "bitsandbytes": bitsandbytes,
    "mlx": mlx,
    "llm-compressor-int4": lambda folder: llm_compressor(folder, "W4A16"),
    "llm-compressor-fp8": lambda folder: llm_compressor(folder, "FP8_DYNAMIC"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tools", nargs="+", choices=TOOLS)
tokenizer = tf.AutoTokenizer.from_pretrained(NAME)
x = tokenizer("The capital of France is", return_tensors="pt")
for tool in parser.parse_args().tools:
    with tempfile.TemporaryDirectory() as scratch:
        values = TOOLS[tool](folder := Path(scratch) / "model")
        model = nibfold.from_pretrained(folder)
    reference = tf.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    assert (
        len(values) >= 210 and not reference.load_state_dict(values, strict=False).unexpected_keys
    )
    with torch.no_grad():
        found, expected = model(**x).logits, reference(**x).logits
    texts = [tokenizer.decode(m.generate(**x, max_new_tokens=32)[0]) for m in (model, reference)]
    worst, largest = (found - expected).abs().max(), expected.abs().max()
    print(f"{tool}: logits of up to {largest:.0f} differ by {worst:.1e}. {texts[0]!r}")
    with torch.no_grad():
        exact = reference.double()(**x).logits
    errors = [float((y - exact).abs().max()) for y in (found, expected)]
    print("From f64's, ours differ by {:.1e} and transformers' by {:.1e}.".format(*errors))
    assert worst < 1e-5 * largest and texts[0] == texts[1]

"""Quantizes real models with llama.cpp and MLX, and checks nibfold against those tools.

Each result must dequantize to the tool's own f32 values, before and after `nibfold pack`, and run
on vector kernels. This is not part of the suite. It needs llama-quantize on the PATH, llama.cpp's
source with its gguf package, torch and transformers; --mlx also needs mlx and mlx-lm.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from safetensors import safe_open

# SmolLM2's width makes most layers fall back to types with blocks of 32; GPT-2's does not.
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
KINDS = ["Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_XS"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("build", type=Path, help="the folder that holds nibfold and nibfold-bench")
parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_hf_to_gguf.py")
parser.add_argument("--models", nargs="+", default=MODELS, help="names on the hub, or folders")
parser.add_argument("--kinds", nargs="+", default=KINDS, help="as llama-quantize names them")
parser.add_argument("--keep", type=Path, help="a folder that keeps the GGUF files for the next run")
parser.add_argument("--mlx", action="store_true", help="also convert the first model with mlx-lm")
parser.add_argument("--values-only", action="store_true", help="do not run nibfold-bench")
args = parser.parse_args()


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def check_values(source, expected, work):
    out = work / "f32.safetensors"
    run(args.build / "nibfold", "dequantize", source, "-o", out)
    with safe_open(out, "numpy") as actual:
        assert set(actual.keys()) == expected.keys()
        for name, values in expected.items():
            bits = actual.get_tensor(name).view(np.uint32)
            assert np.array_equal(bits, values.view(np.uint32)), f"{source}: {name}"


def check_kernels(source):
    flags = ["--precision=int8", "--benchmark_min_time=0.1"]
    report = run(args.build / "nibfold-bench", "--model", source, *flags)
    print(" ", next(line for line in report.splitlines() if line.startswith("own/")))
    assert "scalar" not in report, report


def check(path, expected, work):
    packed = work / "packed.safetensors"
    print(
        " ", run(args.build / "nibfold", "pack", path, "-o", packed).splitlines()[0].split(": ")[1]
    )
    for source in (path, packed):
        check_values(source, expected, work)
        if not args.values_only:
            check_kernels(source)


def saved(model, work):
    """The model as transformers saves it today: llama.cpp rejects the masks in GPT-2's own file."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = work / Path(model).name
    if not folder.exists():
        AutoModelForCausalLM.from_pretrained(model).save_pretrained(folder)
        AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return folder


def quantized(model, kind, work):
    name = Path(model).name
    dense, path = work / f"{name}.gguf", (args.keep or work) / f"{name}-{kind}.gguf"
    if path.exists():
        return path
    if not dense.exists():
        converter = args.llama_cpp / "convert_hf_to_gguf.py"
        run(sys.executable, converter, saved(model, work), "--outtype", "f16", "--outfile", dense)
    run("llama-quantize", dense, path.with_suffix(".part"), kind)
    return path.with_suffix(".part").rename(path)


def check_gguf(path, work):
    tensors = gguf.GGUFReader(path).tensors
    print(path.name, *sorted({t.tensor_type.name for t in tensors}))
    check(path, {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in tensors}, work)


def check_mlx(model, work):
    import mlx.core as mx

    path = work / "mlx"
    run(sys.executable, "-m", "mlx_lm", "convert", "--hf-path", model, "--mlx-path", path, "-q")
    how = json.loads((path / "config.json").read_text())["quantization"]
    stored, expected = mx.load(str(path / "model.safetensors")), {}
    for name in (name for name in stored if name.endswith(".weight")):
        parts = [stored.get(name.replace(".weight", end)) for end in (".scales", ".biases")]
        if parts[0] is None:
            expected[name] = np.array(stored[name].astype(mx.float32))
        else:
            wide = (part.astype(mx.float32) for part in parts)
            expected[name] = np.array(
                mx.dequantize(stored[name], *wide, how["group_size"], how["bits"])
            )
    print("MLX", how)
    check(path, expected, work)


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    for model in args.models:
        for kind in args.kinds:
            check_gguf(quantized(model, kind, work), work)
    if args.mlx:
        check_mlx(saved(args.models[0], work), work)

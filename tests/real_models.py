"""Quantizes a real Llama-style model with llama.cpp and MLX, and checks nibfold against them.

Each result must dequantize to that tool's own f32 values, before and after `nibfold pack`, and
then benchmark. This is not part of the suite: it needs llama-quantize on the PATH, and gguf, mlx
and mlx-lm. Usage: real_models.py BUILD_FOLDER MODEL_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
from safetensors.numpy import load_file

build, model = map(Path, sys.argv[1:])


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def check(path, expected, work):
    packed, out = work / "packed.safetensors", work / "f32.safetensors"
    print(run(build / "nibfold", "pack", path, "-o", packed).splitlines()[0].split(": ")[1])
    for source in (path, packed):
        run(build / "nibfold", "dequantize", source, "-o", out)
        actual = load_file(out)
        assert actual.keys() == expected.keys()
        for name, values in expected.items():
            assert actual[name].shape == values.shape and np.array_equal(actual[name], values), name
        flags = ["--precision=int8", "--benchmark_min_time=0.1"]
        table = run(build / "nibfold-bench", "--model", source, *flags)
        print(" ", next(line for line in table.splitlines() if line.startswith("own/")))


def write_f32_gguf(path):
    """The weights and as much metadata as llama-quantize needs; no tokenizer."""
    config = json.loads((model / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in mx.load(str(model / "model.safetensors")).items():
        writer.add_tensor(names.get_name(name, (".weight",)), np.array(tensor.astype(mx.float32)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    write_f32_gguf(work / "f32.gguf")
    for kind in ("Q4_0", "Q8_0", "Q4_K_M"):
        run("llama-quantize", work / "f32.gguf", work / "q.gguf", kind)
        tensors = gguf.GGUFReader(work / "q.gguf").tensors
        print(kind, sorted({t.tensor_type.name for t in tensors}))
        check(
            work / "q.gguf",
            {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in tensors},
            work,
        )

    run(
        sys.executable,
        "-m",
        "mlx_lm",
        "convert",
        "--hf-path",
        model,
        "--mlx-path",
        work / "mlx",
        "-q",
    )
    how = json.loads((work / "mlx/config.json").read_text())["quantization"]
    stored, expected = mx.load(str(work / "mlx/model.safetensors")), {}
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
    check(work / "mlx", expected, work)

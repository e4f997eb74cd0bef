"""Whole models in llama.cpp. `run` builds what this needs, and names it in the environment."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest
from models import Shape, tensors, write_dense

TOKENS, VOCABULARY, THREADS = 44, 32000, 2
TIED = Shape("tied", "llama", "llama-spm", 2, 256, 4, 2, 64, 512)
EXPERTS = Shape("experts", "qwen3moe", "llama-spm", 2, 256, 4, 2, 64, 256, 6, 2)
MODELS = {
    "tied-q4_k_m": (TIED, gguf.LlamaFileType.MOSTLY_Q4_K_M),
    "experts-q4_0": (EXPERTS, gguf.LlamaFileType.MOSTLY_Q4_0),
    "tied-iq3_s": (TIED, gguf.LlamaFileType.MOSTLY_IQ3_S),  # mostly a type that is left to ggml
}


@dataclass
class Outcome:
    logits: np.ndarray
    threads: int
    log: str

    def error(self, exact):
        return np.linalg.norm(self.logits - exact.logits) / np.linalg.norm(exact.logits)


def drive(*arguments, env=None):
    done = subprocess.run(
        [os.environ["NIBFOLD_DRIVE"], *map(str, arguments)],
        env=env,
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(), done.stderr.decode(errors="replace")


def run(model, *options, backend=True, openmp=True, **settings):
    env = {"GGML_BACKEND_PATH": os.environ["NIBFOLD_BACKEND"]} if backend else {}
    env |= {f"NIBFOLD_{name.upper()}": value for name, value in settings.items()}
    if not openmp:
        env["LD_LIBRARY_PATH"] = os.environ["NIBFOLD_WITHOUT_OPENMP"]
    out = model.with_suffix(".logits")
    threads, log = drive("logits", model, out, *options, env=env)
    return Outcome(np.fromfile(out, np.float32).reshape(-1, TOKENS, VOCABULARY), int(threads), log)


@dataclass
class Model:
    shape: Shape
    path: Path
    dequantized: Path  # the same values in f32, on which ggml rounds nothing


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("models"), {}
    for shape in (TIED, EXPERTS):
        write_dense(shape, Path(os.environ["LLAMA_CPP"]), folder / shape.name)
    for name, (shape, kind) in MODELS.items():
        model = made[name] = Model(shape, folder / f"{name}.gguf", folder / f"{name}-f32.gguf")
        drive("quantize", folder / shape.name, model.path, int(kind))
        drive("quantize", model.path, model.dequantized, int(gguf.LlamaFileType.ALL_F32))
    return made


@pytest.fixture(params=["tied-q4_k_m", "experts-q4_0"])
def model(request, models):
    return models[request.param]


def test_each_precision_has_its_error(model):
    exact = run(model.dequantized, "no-flash", backend=False)
    stock = run(model.path, "no-flash", backend=False).error(exact)
    assert 0.5 * stock < run(model.path, "no-flash").error(exact) < 1.2 * stock
    assert 3e-6 < run(model.path, "no-flash", precision="int16").error(exact) < 1e-4
    assert run(model.path, "no-flash", precision="f32").error(exact) < 3e-6


@pytest.mark.parametrize("openmp", [True, False])
def test_loading_and_threads_change_no_bit(model, openmp):
    plain = run(model.path, openmp=openmp)
    for option in ("no-mmap", "pool", "contexts"):
        other = run(model.path, option, openmp=openmp)
        assert (other.logits == plain.logits).all(), option
        assert len(other.logits) == 3 if option == "contexts" else other.threads == THREADS
    assert plain.threads == THREADS
    assert ("OPENMP = 1" in plain.log) == openmp
    assert plain.error(run(model.path, openmp=openmp, backend=False)) < 2e-2


def test_every_quantized_weight_runs_on_a_kernel_and_is_held_once(model):
    log = run(model.path, log="1").log
    stored = gguf.GGUFReader(model.path).tensors
    quantized = {t.name for t in stored if t.tensor_type != gguf.GGMLQuantizationType.F32}
    only_looked_up = {"token_embd.weight"} if model.shape.experts else set()
    kernels = re.findall(r"nibfold: (\S+) \(\w+\) runs on \S*int8", log)
    assert sorted(kernels) == sorted(quantized - only_looked_up)
    assert "read back" not in log
    held = sum(map(float, re.findall(r"model buffer size = +([\d.]+) MiB", log)))
    assert held < 1.05 * sum(t.n_bytes for t in stored) / 2**20


def test_the_graph_is_cut_only_at_attention_which_stays_fused(model):
    """And once more, where the mask is cast."""
    log = run(model.path).log
    assert "Flash Attention enabled" in log
    assert int(re.findall(r"splits = +(\d+)", log)[-1]) <= 2 * model.shape.blocks + 3


def test_other_types_are_left_to_ggml(models):
    model = models["tied-iq3_s"]
    ours = run(model.path, log="1")
    assert "blk.0.ffn_up.weight (iq3_s) is left to ggml, for its type" in ours.log
    assert "token_embd.weight (q6_K) runs on" in ours.log
    assert ours.error(run(model.path, backend=False)) < 2e-2


def write_adapter(model, dtype):
    path, random, rank = model.path.with_name("adapter.gguf"), np.random.default_rng(2), 8
    writer = gguf.GGUFWriter(path, model.shape.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    for name, (*stack, n, k) in (t for t in tensors(model.shape, VOCABULARY) if len(t[1]) > 1):
        if name.startswith("blk.") and "gate_inp" not in name:
            for end, shape in (("a", (*stack, rank, k)), ("b", (*stack, n, rank))):
                values = 0.1 * random.standard_normal(shape)
                writer.add_tensor(f"{name}.lora_{end}", values.astype(np.float16).astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_lora_adapters_apply(model, dtype):
    exact = run(model.dequantized, "no-flash", write_adapter(model, np.float32), backend=False)
    assert run(model.path, "no-flash", precision="f32").error(exact) > 0.1
    ours = run(model.path, "no-flash", write_adapter(model, dtype), precision="f32")
    assert "nibfold LoRA buffer" in ours.log
    assert ours.error(exact) < (1e-5 if dtype == np.float32 else 1e-3)


@pytest.mark.parametrize("setting", ["precision", "isa", "log"])
def test_a_wrong_setting_is_named_and_ggml_runs_alone(models, setting):
    path = models["tied-q4_k_m"].path
    ours = run(path, **{setting: "int4"})
    assert f'NIBFOLD_{setting.upper()} is "int4", and not one of' in ours.log
    assert (ours.logits == run(path, backend=False).logits).all()

"""`run` builds what these tests need, and names it in the environment."""

import os
from dataclasses import dataclass
from pathlib import Path

import gguf
import pytest
from driving import drive
from models import Shape, write_dense

Q4_K_M = gguf.LlamaFileType.MOSTLY_Q4_K_M
TIED = Shape("tied", "llama", "llama-spm", 2, 256, 4, 2, 64, 512)
EXPERTS = Shape("experts", "qwen3moe", "llama-spm", 2, 256, 4, 2, 64, 256, 6, 2)
MODELS = {
    "tied-q4_k_m": (TIED, Q4_K_M),
    "experts-q4_0": (EXPERTS, gguf.LlamaFileType.MOSTLY_Q4_0),
    "tied-iq3_s": (TIED, gguf.LlamaFileType.MOSTLY_IQ3_S),  # mostly a type that is left to ggml
    "latent": (Shape("latent", "deepseek2", "llama-spm", 2, 256, 3, 1, 128, 256), Q4_K_M),
    "linear": (Shape("linear", "qwen35", "llama-spm", 4, 256, 2, 1, 256, 256), Q4_K_M),
}


@dataclass
class Model:
    shape: Shape
    path: Path
    dequantized: Path  # the same values in f32, on which ggml rounds nothing


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("models"), {}
    for name, (shape, kind) in MODELS.items():
        if not (folder / shape.name).exists():
            write_dense(shape, Path(os.environ["LLAMA_CPP"]), folder / shape.name)
        model = made[name] = Model(shape, folder / f"{name}.gguf", folder / f"{name}-f32.gguf")
        drive("quantize", folder / shape.name, model.path, int(kind))
        drive("quantize", model.path, model.dequantized, int(gguf.LlamaFileType.ALL_F32))
    return made

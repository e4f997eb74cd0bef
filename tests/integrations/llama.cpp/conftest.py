"""`run` builds what these tests need, and names it in the environment."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest
from driving import drive
from models import LATTICES, Shape, describe, finish, random_lattice, write_dense

Q4_K_M = gguf.LlamaFileType.MOSTLY_Q4_K_M
TIED = Shape("tied", "llama", "llama-spm", 2, 256, 4, 2, 64, 512)
EXPERTS = Shape("experts", "qwen3moe", "llama-spm", 2, 256, 4, 2, 64, 256, 6, 2)
MODELS = {
    "tied-q4_k_m": (TIED, Q4_K_M),
    "experts-q4_0": (EXPERTS, gguf.LlamaFileType.MOSTLY_Q4_0),
    "tied-f16": (TIED, gguf.LlamaFileType.MOSTLY_F16),
    "tied-bf16": (TIED, gguf.LlamaFileType.MOSTLY_BF16),
    "mixed": (EXPERTS, Q4_K_M),  # and then lattices
    "latent": (Shape("latent", "deepseek2", "llama-spm", 2, 256, 3, 1, 128, 256), Q4_K_M),
    "linear": (Shape("linear", "qwen35", "llama-spm", 4, 256, 2, 1, 256, 256), Q4_K_M),
}


@dataclass
class Model:
    shape: Shape
    path: Path
    dequantized: Path  # the same values in f32, on which ggml rounds nothing


def mix_in_lattices(model):
    """The lattice types take turns in the experts, Q and V."""
    original = model.path.rename(model.path.with_suffix(".original"))
    writer = gguf.GGUFWriter(model.path, model.shape.architecture)
    kinds, random = itertools.cycle(LATTICES), np.random.default_rng(3)
    describe(writer, model.shape, Path(os.environ["LLAMA_CPP"]))
    for t in gguf.GGUFReader(original).tensors:
        data, kind = t.data, t.tensor_type
        if re.search(r"_exps|attn_[qv]\.", t.name):
            kind = gguf.GGMLQuantizationType[next(kinds).upper()]
            data = random_lattice(t.name, tuple(t.shape[::-1].tolist()), kind, random)
        writer.add_tensor(t.name, data, raw_dtype=kind)
    finish(writer)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("models"), {}
    for name, (shape, kind) in MODELS.items():
        if not (folder / shape.name).exists():
            write_dense(shape, Path(os.environ["LLAMA_CPP"]), folder / shape.name)
        model = made[name] = Model(shape, folder / f"{name}.gguf", folder / f"{name}-f32.gguf")
        drive("quantize", folder / shape.name, model.path, int(kind))
        if name == "mixed":
            mix_in_lattices(model)
        drive("quantize", model.path, model.dequantized, int(gguf.LlamaFileType.ALL_F32))
    return made

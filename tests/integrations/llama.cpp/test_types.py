"""The installed package against llama.cpp's own list of types, and its gguf package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import nibfold
import numpy as np
import pytest
from models import LATTICES

ROOT = Path(__file__).parents[3]
NO_WEIGHTS = {"Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64"}


def test_every_type_of_weights_is_read():
    header = (Path(os.environ["LLAMA_CPP"]) / "ggml/include/ggml.h").read_text()
    types = dict(re.findall(r"^ +GGML_TYPE_(?!COUNT)(\w+) += (\d+),", header, re.MULTILINE))
    assert len(types) >= 36 and NO_WEIGHTS < types.keys()
    for name in types.keys() - NO_WEIGHTS:
        length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
        blocks = np.zeros((1, 256 // length * size), np.uint8)
        assert nibfold.Packed.from_gguf(blocks, int(types[name]), (1, 256)).shape == (1, 256), name


@pytest.mark.parametrize("name", LATTICES)
def test_random_lattices_have_the_same_bits(name):
    """There are enough blocks to have every point many times, and factors of any kind."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(kind).integers(0, 256, (4096, size), np.uint8)
    with np.errstate(invalid="ignore"):
        expected = gguf.quants.dequantize(blocks, kind)
    values, numbers = (
        nibfold.Tensor.from_gguf(blocks, kind, (4096, 256)).dequantize(),
        ~np.isnan(expected),
    )
    assert (np.isnan(values) != numbers).all()
    assert values[numbers].tobytes() == expected[numbers].tobytes()


def test_the_grids_are_what_their_script_writes():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/gguf-grids.py"], text=True)
    assert written == (ROOT / "layout/formats/gguf_grids.c").read_text()

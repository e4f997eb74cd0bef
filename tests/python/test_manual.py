"""The manual's Python samples."""

from pathlib import Path

import pytest
from coreml_models import K, M, mb, needs_weight_files, program, weight
from golden import needs_model_files
from manual import run_samples
from onnx_models import Builder, op_types


@needs_model_files
def test_python():
    names = run_samples(
        "python.md", path=Path(__file__).parents[1] / "data/whole-llama.safetensors"
    )
    exact = names["x"] @ names["t"].dequantize() + names["bias"]
    assert names["y"] == pytest.approx(exact, abs=0.5)
    assert names["attended"].shape == (1, 8, 3, 64)


@needs_weight_files
def test_converters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    b.save("model.onnx", b.layer())

    def body(x):
        return mb.add(x=mb.matmul(x=x, y=weight("blockwise")), y=1.0)

    names = run_samples("converters.md", program=program(body, (M, K)))
    assert op_types("fixed.onnx") == ["MatMulNBits"]
    assert names["model"].get_spec().HasField("mlProgram")

"""By default nibfold-fix keeps the results of a default session, and costs no time there."""

import re
import sys

import golden
import nibfold
import numpy as np
import pytest
from nibfold._fix.onnx import trial
from onnx_models import Builder, K, M, N, default_distance, default_session, op_types
from onnxruntime import quantization


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "before.onnx", tmp_path / "after.onnx"


@pytest.fixture
def fix(paths):
    """Without the tool's own comparison, which would hide a wrong choice by folding nothing."""

    def run(builder, *outputs, **options):
        report = nibfold.fix(builder.save(paths[0], *outputs), paths[1], compare=False, **options)
        assert default_distance(*paths) <= (1e-3 if builder.dtype == np.float16 else 1e-5)
        return report

    return run


def is_fused(path):
    default_session(path)
    return "MatMulNBits" in op_types(path.with_name("optimized.onnx"))


def turned(b, w):
    return b.op("Transpose", w, perm=[1, 0])


def product(b, w):
    return b.op("MatMul", b.input("rows", K), w)


def in_a_branch(b, w):
    x = b.input("rows", K)
    then = b.subgraph(lambda: b.op("MatMul", x, b.op("Transpose", w, perm=[1, 0])))
    other = b.subgraph(lambda: b.op("Neg", x))
    return b.op("If", b.input(dtype=bool), then_branch=then, else_branch=other)


# Each takes a function that makes the weight, from its shape and its axis of K.
LAYERS = {
    "transpose": lambda b, w: [product(b, turned(b, w((N, K), 1)))],
    "flag": lambda b, w: [b.op("Gemm", b.input(M, K), w((N, K), 1), b.floats(N), transB=1)],
    "transpose into a Gemm": lambda b, w: [b.op("Gemm", b.input(M, K), turned(b, w((N, K), 1)))],
    "both": lambda b, w: [b.op("Gemm", b.input(M, K), turned(b, w((K, N), 0)), transB=1)],
    "two transposes": lambda b, w: [product(b, turned(b, turned(b, w((K, N), 0))))],
    "bias": lambda b, w: [b.op("Add", product(b, turned(b, w((N, K), 1))), b.floats(N))],
    "relu": lambda b, w: [b.op("Neg", b.op("Relu", product(b, turned(b, w((N, K), 1)))))],
    "branch": lambda b, w: [in_a_branch(b, w((N, K), 1))],
    "reshape": lambda b, w: [product(b, b.op("Reshape", w((K, N), 0), b.constant([K, N])))],
    "filter": lambda b, w: [product(b, turned(b, b.op("Flatten", w((N, K, 1, 1), 1))))],
}


# ONNX Runtime 1.26 is itself 5% off with some f16 weights that have no blocks.
@pytest.mark.parametrize(
    "scales, dtype",
    [("block", np.float32), ("block", np.float16), ("channel", np.float32), ("tensor", np.float32)],
)
@pytest.mark.parametrize("layer", LAYERS)
def test_int4_folds_unless_the_runtime_fuses_it_already(fix, paths, layer, scales, dtype):
    b = Builder(dtype)

    def weight(shape, k_axis):
        axis = {"block": k_axis, "channel": 1 - k_axis, "tensor": None}[scales]
        return b.weight(shape, axis, 32 * (scales == "block"), zero=True)

    (entry,) = fix(b, *LAYERS[layer](b, weight)).weights
    if is_fused(paths[0]):
        assert entry.status == "left" and "by itself" in entry.reason
    else:
        assert entry.status == "folded" and "MatMulNBits" in op_types(paths[1])


@pytest.mark.parametrize("axis, block", [(1, 32), (0, 0)])
def test_8_bits_are_left_with_what_would_help(fix, axis, block):
    b = Builder()
    y = b.op("Gemm", b.input(M, K), b.weight((N, K), axis, block, "int8"), transB=1)
    for options, status in (({}, "left"), ({"matmulnbits": "f32"}, "folded")):
        (entry,) = fix(b, y, **options).weights
        assert entry.status == status and re.search("int8 activations.*plug-in", entry.reason)


def also_an_output(b):
    w = turned(b, b.weight())
    return product(b, w), w


@pytest.mark.parametrize(
    "build, status, words",
    [
        (lambda b: [b.layer(block=8)], "folded", "cannot be a MatMulNBits"),
        (lambda b: [turned(b, b.weight())], "folded", ""),
        (lambda b: [b.layer(axis=0, block=16)], "left", "more slowly"),
        (also_an_output, "left", "int8 activations"),
    ],
)
def test_what_cannot_be_a_matmulnbits(fix, build, status, words):
    b = Builder()
    (entry,) = fix(b, *build(b)).weights
    assert entry.status == status and words in entry.reason


@pytest.mark.parametrize("options", [{}, {"matmulnbits": "f32"}, {"standard": True}])
@pytest.mark.parametrize("per_channel", [False, True])
def test_what_quantize_static_makes_is_left(paths, tmp_path, options, per_channel):
    b = Builder()
    x = b.input(M, K)
    y = b.op("Gemm", x, b.floats(N, K), b.floats(N), transB=1)
    dense = b.save(tmp_path / "dense.onnx", b.op("MatMul", b.op("Tanh", y), b.floats(N, K)))
    samples = iter([{x: b.rng.normal(size=(M, K)).astype("f")}])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantization.quantize_static(dense, paths[0], Reader(), per_channel=per_channel)
    entries = nibfold.fix(*paths, **options).weights
    assert entries and all(e.status == "left" and "quantized too" in e.reason for e in entries)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def stored(b, codes="int4"):
    return product(b, b.weight((K, N), 0, codes=codes))


def in_integers(b):
    y = b.op("MatMulInteger", b.input(M, K, dtype="B"), b.constant(np.ones((K, N), "b")))
    return b.info(y, dtype="i")


@pytest.mark.parametrize(
    "build, words",
    [
        (lambda b: product(b, b.floats(K, N)), "no quantized weight"),
        (stored, "1 fine as stored"),
        (lambda b: b.op("Sin", b.op("Relu", stored(b))), "1 not .* f32 would speed them up"),
        (lambda b: b.op("Sin", b.op("Relu", stored(b, "int8"))), "int8 activations.*plug-in"),
        (in_integers, "1 in quantized operators"),
    ],
)
def test_a_model_with_nothing_to_fold_is_told_apart(paths, build, words):
    b = Builder()
    report = nibfold.fix(b.save(paths[0], build(b)))
    (note,) = report.notes
    assert report.weights == [] and re.search(words, note)
    assert is_fused(paths[0]) == (build is stored)


@pytest.mark.parametrize(
    "name, folded", [("olive", 1), ("pytorch_gemm", 0), ("pytorch_transpose", 0)]
)
def test_what_exporters_write(paths, name, folded):
    paths[0].write_bytes((golden.FOLDER / "onnx" / f"{name}.onnx").read_bytes())
    entries = nibfold.fix(*paths, compare=False).weights
    assert [e.status for e in entries] == ["left"] * (2 - folded) + ["folded"] * folded
    assert default_distance(*paths) < 1e-3


def test_the_report_has_the_difference_and_both_times(paths):
    b = Builder()
    report = nibfold.fix(b.save(paths[0], b.layer()), paths[1])
    assert re.search(r"within \d.\de.*\n.* [\d.]+ ms before, .* [\d.]+ ms now", str(report))


def test_results_that_differ_are_never_written(paths, monkeypatch, in_process):
    b, run = Builder(), trial._run
    b.save(paths[0], b.layer())

    def faulty(session, feeds):
        results, seconds = run(session, feeds)
        factor = 1.002 if session._model_path.endswith("after.onnx") else 1
        return [(name, array * factor) for name, array in results], seconds

    monkeypatch.setattr(trial, "_run", faulty)
    with pytest.raises(nibfold.Declined, match="differs by 0.002"):
        nibfold.fix(*paths, matmulnbits="f32")
    assert not paths[1].exists()
    (entry,) = nibfold.fix(*paths).weights
    assert entry.status == "left" and "differs by 0.002" in entry.reason
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize("case", ["onnxruntime", "Unknown", "no finite", "ended with status"])
def test_nothing_is_written_uncompared_unless_asked(paths, monkeypatch, request, case):
    b = Builder()
    y = b.layer()
    if case == "ended with status":
        paths[0].with_name("onnxruntime.py").write_text("import os; os._exit(9)")
        monkeypatch.syspath_prepend(paths[0].parent)
    else:
        request.getfixturevalue("in_process")
    if case == "onnxruntime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    if case == "Unknown":
        y = b.op("Unknown", y, domain="elsewhere")
    b.save(paths[0], b.op("Mul", y, b.constant(np.float32("nan"))) if case == "no finite" else y)
    with pytest.raises(nibfold.Error, match=f"{case}.*--no-compare"):
        nibfold.fix(*paths)
    assert not paths[1].exists() and not list(paths[0].parent.glob(".nibfold*"))
    assert nibfold.fix(*paths, compare=False).weights[0].status == "folded" and paths[1].exists()


def test_a_choice_of_int8_may_tip_an_argmax_but_not_the_floats(paths, monkeypatch, in_process):
    b = Builder()
    y = b.layer()
    b.save(paths[0], y, b.info(b.op("ArgMax", y, axis=1), dtype=np.int64))
    monkeypatch.setattr(trial, "_distance", lambda old, _: 0.5 if old.dtype.kind == "i" else 0.01)
    assert "differ by 5.0e-01" in str(nibfold.fix(*paths, matmulnbits="int8"))
    monkeypatch.setattr(trial, "_distance", lambda *_: 0.2)
    with pytest.raises(nibfold.Declined, match="differs by 0.2"):
        nibfold.fix(*paths, matmulnbits="int8")


def test_a_decoder_that_leaves_the_size_of_its_heads_open_is_compared(paths, in_process):
    b = Builder()
    new = b.op("Reshape", b.layer(), b.constant([-1, 1, 1, N]))
    b.save(paths[0], b.op("Concat", b.input("rows", 1, "past_length", "head"), new, axis=2))
    assert "same results" in str(nibfold.fix(*paths))

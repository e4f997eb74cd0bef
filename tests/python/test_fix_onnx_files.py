"""What nibfold-fix reads and writes of ONNX files, and its command."""

import json
import random
import subprocess
import sys

import nibfold
import numpy as np
import onnx
import pytest
from nibfold._fix import command
from nibfold._fix.onnx import compare, dequantize
from onnx import helper
from onnx_models import Builder, K, N, assert_same_results, op_types, results

EXTERNAL = {"save_as_external_data": True, "size_threshold": 0}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def layer(path, **how):
    b = Builder()
    return b.save(path, b.op("Add", b.layer(zero=True), b.floats(N)), **how)


def test_names_and_metadata_stay(tmp_path):
    model = onnx.load(layer(tmp_path / "a.onnx"))
    model.doc_string, model.producer_name, model.model_version = "words", "someone", 7
    helper.set_model_props(model, {"licence": "MIT"})
    for item in (*model.graph.node, *model.graph.initializer):
        item.doc_string = f"about {item.name}"
        item.metadata_props.add(key="origin", value=item.name)
    onnx.save(model, tmp_path / "a.onnx")
    nibfold.fix(tmp_path / "a.onnx", tmp_path / "b.onnx")
    fixed = onnx.load(tmp_path / "b.onnx")

    def labels(items):
        return [(item.name, item.doc_string, str(item.metadata_props)) for item in items]

    del model.graph.node[1]
    assert labels(fixed.graph.node) == labels(model.graph.node)
    assert labels(fixed.graph.initializer) == labels(model.graph.initializer)
    for either in (model, fixed):
        either.ClearField("graph")
    assert fixed == model


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    source, target = tmp_path / "source", tmp_path / "target"
    source.mkdir(), target.mkdir()
    model = layer(source / "a.onnx", **EXTERNAL, all_tensors_to_one_file=one_file)
    before = contents(source)
    nibfold.fix(model, target / "b.onnx")
    assert contents(source) == before and set(contents(target)) == {"b.onnx", "b.onnx.data"}
    assert all(
        t.external_data
        for t in onnx.load(target / "b.onnx", load_external_data=False).graph.initializer
    )
    written = contents(target)
    nibfold.fix(model, target / "b.onnx")
    nibfold.fix(target / "b.onnx", target / "b.onnx")
    assert contents(target) == written
    assert_same_results(model, target / "b.onnx")


def test_in_place(tmp_path):
    model = layer(tmp_path / "a.onnx", **EXTERNAL, location="a.onnx.data")
    expected = results(model)
    nibfold.fix(model, model)
    assert len(contents(tmp_path)) == 2 and "Transpose" not in op_types(model)
    np.testing.assert_allclose(results(model)[0], expected[0], atol=1e-5)


def test_data_beyond_two_gigabytes(tmp_path):
    path = layer(tmp_path / "a.onnx", **EXTERNAL, location="data")
    model, gap = onnx.load(path, load_external_data=False), 5 << 30
    data = (tmp_path / "data").read_bytes()
    with (tmp_path / "data").open("wb") as sparse:
        sparse.seek(gap)
        sparse.write(data)
    for entry in (e for t in model.graph.initializer for e in t.external_data if e.key == "offset"):
        entry.value = str(int(entry.value) + gap)
    path.write_bytes(model.SerializeToString())
    nibfold.fix(path, tmp_path / "b.onnx")
    assert_same_results(path, tmp_path / "b.onnx")


@pytest.mark.skipif(sys.platform == "win32", reason="making links takes a privilege")
def test_a_cache_of_links(tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    layer(snapshot / "a.onnx", **EXTERNAL, location="data")
    for index, path in enumerate(list(snapshot.iterdir())):
        path.symlink_to(path.rename(blobs / str(index)))
    monkeypatch.chdir(snapshot)
    assert "same results" in str(nibfold.fix("a.onnx", "../b.onnx"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_comparison_never_holds_all_weights_dense(tmp_path):
    b, width, count = Builder(), 1024, 80
    y = b.input("rows", width)
    for index in range(count):
        weight = b.weight((width, width), name=f"w{index}")
        y = b.op("Softsign", b.op("MatMul", y, b.op("Transpose", weight)))
    b.save(tmp_path / "a.onnx", y, **EXTERNAL)
    script = """import onnx, pathlib, sys
from nibfold._fix.onnx import compare
path = pathlib.Path(sys.argv[1])
compare._reference(path, onnx.load(path, load_external_data=False).graph)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    arguments = [sys.executable, "-c", script, tmp_path / "a.onnx"]
    assert int(subprocess.check_output(arguments)) * 1024 < 4 * count * width * width


def edit(change):
    def damage(path):
        model = onnx.load(path, load_external_data=False)
        change(model.graph)
        path.write_bytes(model.SerializeToString())

    return damage


def set_entry(index, value):
    return edit(lambda graph: setattr(graph.initializer[0].external_data[index], "value", value))


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda path: path.write_bytes(b""), "not a whole ONNX model"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "damaged"),
        (lambda path: path.with_name("data").unlink(), "'data' is missing"),
        (lambda path: path.with_name("data").write_bytes(bytes(99)), "ends before the tensor"),
        (set_entry(0, __file__), "outside its folder"),
        (set_entry(1, "-8"), "offset and length"),
        (edit(lambda g: g.initializer[0].dims.append(2)), "the tensor w: 1536 bytes are not"),
        (edit(lambda g: g.initializer[1].dims.reverse()), r"its scale is \[2, 48\]"),
        (edit(lambda g: g.initializer.pop(1)), "nothing defines w_s"),
        (edit(lambda g: g.node[1].attribute[0].ints.append(2)), "the weight w: .*transpose"),
        (edit(lambda g: g.node[2].input.__setitem__(0, g.node[3].output[0])), "cycle"),
        (edit(lambda g: g.node[2].input.pop(0)), "lacks an input"),
    ],
)
def test_a_damaged_model_gets_a_message_and_no_output(tmp_path, damage, words):
    path = layer(tmp_path / "a.onnx", **EXTERNAL, location="data")
    (tmp_path / "b.onnx").write_text("kept")
    damage(path)
    before = contents(tmp_path)
    with pytest.raises(nibfold.Invalid, match=f"a.onnx: .*{words}"):
        nibfold.fix(path, tmp_path / "b.onnx")
    assert contents(tmp_path) == before


def test_changed_bytes_raise_nothing_but_our_errors(tmp_path):
    b, rng, refused = Builder(), random.Random(6), 0
    heads = b.op("Reshape", b.weight((2, 2, 8), 2, 4, zero=True), b.constant([4, 8]))
    data = b.model(
        b.op("Gemm", b.input(2, 8), heads, b.floats(4), transB=1, alpha=2.0)
    ).SerializeToString()
    for _ in range(1500):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 2, 255, rng.randrange(256)])
        (tmp_path / "a.onnx").write_bytes(changed)
        try:
            nibfold.fix(tmp_path / "a.onnx", matmulnbits=rng.choice([None, "f32"]))
        except nibfold.Error:
            refused += 1
    assert 300 < refused < 1400


def test_a_wrong_fold_is_caught(tmp_path, monkeypatch):
    def backwards(tensor, grid, form):
        return nibfold.Buffer(grid.type, form.shape, grid.data[::-1].copy())

    monkeypatch.setattr(dequantize, "spread", backwards)
    with pytest.raises(nibfold.Error, match="would change the weight w"):
        nibfold.fix(layer(tmp_path / "a.onnx"), tmp_path / "b.onnx", compare=False)
    assert set(contents(tmp_path)) == {"a.onnx"}


def test_a_fault_of_the_runtime_is_caught(tmp_path, monkeypatch):
    path, run = layer(tmp_path / "a.onnx"), compare._run

    def faulty(session, feeds):
        factor = 1.01 if str(session._model_path).endswith("b.onnx") else 1
        return [{k: v * factor for k, v in outputs.items()} for outputs in run(session, feeds)]

    monkeypatch.setattr(compare, "_run", faulty)
    with pytest.raises(nibfold.Declined, match="differs by 0.01"):
        nibfold.fix(path, tmp_path / "b.onnx")
    assert set(contents(tmp_path)) == {"a.onnx"}


@pytest.fixture
def run(monkeypatch, capfd):
    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["nibfold-fix", *map(str, arguments)])
        return command.main(), *capfd.readouterr()

    return main


def test_the_command(run, tmp_path):
    path, out = layer(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    assert run(path) == (0, f"foldable  w  [{N}, {K}] to [{K}, {N}]\nWeights: 1 foldable.\n", "")
    status, text, _ = run(path, "--json")
    entry = {
        "name": "w",
        "status": "foldable",
        "shape": [N, K],
        "folded_shape": [K, N],
        "reason": "",
    }
    assert json.loads(text) == {"weights": [entry], "notes": []} and not out.exists()
    status, text, errors = run(path, "-o", out)
    assert (status, errors) == (0, "") and "same bits" in text and "same results" in text
    assert run(out) == (0, "No quantized weight needs folding.\n", "")


def test_the_command_fails_with_one_line(run, tmp_path):
    path = layer(tmp_path / "a.onnx")
    for arguments, words in (
        ([tmp_path / "absent.onnx"], "absent.onnx"),
        ([path, "-o", tmp_path / "absent" / "b.onnx"], "there is no folder"),
        ([path, "-o", tmp_path], "is a folder"),
        ([path, "--orientation", "nk"], "always ends as"),
        ([tmp_path], "not an .mlpackage"),
    ):
        status, text, errors = run(*arguments)
        assert (status, text, errors.count("\n")) == (1, "", 1) and words in errors


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = layer(tmp_path / "a.onnx")
    monkeypatch.delitem(sys.modules, "nibfold._fix.onnx.model", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(nibfold.Unsupported, match=r"nibfold\[onnx\]"):
        nibfold.fix(path)

"""What nibfold-fix reads and writes of ONNX files, and its command."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import nibfold
import onnx
import pytest
from nibfold._fix import command
from nibfold._fix.onnx import dequantize
from nibfold._fix.onnx import model as onnx_model
from onnx import helper
from onnx_models import Builder, K, N, assert_same_results, op_types

EXTERNAL = {"save_as_external_data": True, "size_threshold": 0}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links or signals")
pytestmark = pytest.mark.usefixtures("in_process")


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
    nibfold.fix(tmp_path / "a.onnx", tmp_path / "b.onnx", standard=True)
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


@pytest.mark.parametrize("source", ["a.onnx", "other.onnx"])
def test_the_old_data_of_an_output_stays_for_other_models(tmp_path, source):
    model = layer(tmp_path / "a.onnx", **EXTERNAL, location="a.onnx.data")
    layer(tmp_path / "other.onnx")
    backup, before = shutil.copy(model, tmp_path / "backup.onnx"), contents(tmp_path)
    model.chmod(0o600)
    mode, report = model.stat().st_mode, nibfold.fix(tmp_path / source, model)
    assert before.items() - contents(tmp_path).items() == {("a.onnx", before["a.onnx"])}
    assert ("a.onnx.1.data" in str(report)) == (source == "a.onnx")
    assert "Transpose" not in op_types(model) and model.stat().st_mode == mode
    assert_same_results(backup, model)


def test_data_that_is_there_is_not_written_again(tmp_path):
    model, data = layer(tmp_path / "a.onnx", **EXTERNAL), tmp_path / "b.onnx.data"
    nibfold.fix(model, tmp_path / "b.onnx")
    inode = data.stat().st_ino
    nibfold.fix(model, tmp_path / "b.onnx")
    assert data.stat().st_ino == inode


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path, monkeypatch):
    model, data = layer(tmp_path / "a.onnx", **EXTERNAL), tmp_path / "b.onnx.data"
    monkeypatch.setattr(onnx_model, "compare", lambda *_: [str(data.write_text("kept"))])
    with pytest.raises(FileExistsError):
        nibfold.fix(model, tmp_path / "b.onnx")
    assert data.read_text() == "kept" and not (tmp_path / "b.onnx").exists()


@posix_only
def test_links_lead_to_no_other_file(tmp_path):
    model, deep = layer(tmp_path / "a.onnx", **EXTERNAL), tmp_path / "far" / "deep"
    deep.mkdir(parents=True)
    (tmp_path / "link").symlink_to(deep)
    (tmp_path / "b.onnx").write_text("kept")
    for name, target in (("b.onnx", "../b.onnx"), ("b.onnx.data", "../absent")):
        deep.with_name(name).symlink_to(target)
    nibfold.fix(model, tmp_path / "link" / ".." / "b.onnx")
    assert (tmp_path / "b.onnx").read_text() == "kept" and not (tmp_path / "absent").exists()
    assert deep.with_name("b.onnx.data").is_symlink()
    assert_same_results(model, deep.with_name("b.onnx"))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(nibfold.Invalid, match="no plain file"):
        nibfold.fix(model, tmp_path / "pipe")


@posix_only
@pytest.mark.parametrize(
    "name, call, step, written",
    [
        ("SIGHUP", "main()", "save", False),
        ("SIGUSR1", "main()", "compare", False),
        ("SIGTERM", "fix(sys.argv[1], sys.argv[3])", "compare", False),
        ("SIGHUP", "main()", "publish", True),
    ],
)
def test_a_signal_leaves_nothing_half_done(tmp_path, name, call, step, written):
    model = layer(tmp_path / "a.onnx", **EXTERNAL, location="data")
    script = f"""import signal, sys
from nibfold._fix.command import fix, main
from nibfold._fix.onnx.model import OnnxModel
signal.signal(signal.{name}, signal.SIG_DFL)
OnnxModel.compare = lambda *_: []
step = OnnxModel.{step}
OnnxModel.{step} = lambda *given: signal.raise_signal(signal.{name}) or step(*given)
{call}"""
    child = subprocess.run([sys.executable, "-c", script, model, "-o", tmp_path / "b.onnx"])
    assert child.returncode == -getattr(signal, name)
    outputs = {"b.onnx", "b.onnx.data"} if written else set()
    assert set(os.listdir(tmp_path)) == {"a.onnx", "data"} | outputs


@pytest.mark.parametrize("length", ["0", None])
@pytest.mark.parametrize("location", ["data", "./my\u3000data"])
def test_lengths_that_follow_from_the_shapes(tmp_path, length, location):
    b = Builder()
    y = b.op("Gather", b.layer(shape=(37, 83), zero=True), b.constant([2, 0, 1]), axis=1)
    y = b.op("Where", b.constant([True, False, True]), y, b.floats(1))
    model, data = b.model(y), b""
    for tensor in model.graph.initializer:
        entries = {"offset": str(len(data)), "location": location, "length": length}
        data += tensor.raw_data + bytes(-len(tensor.raw_data) % 8)
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        for key, value in filter(all, entries.items()):
            tensor.external_data.add(key=key, value=value)
    (tmp_path / location).write_bytes(data)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    (entry,) = nibfold.fix(tmp_path / "a.onnx", tmp_path / "b.onnx").weights
    assert entry.status == "folded"
    assert_same_results(tmp_path / "a.onnx", tmp_path / "b.onnx")


def test_a_function_and_a_training_graph_cost_only_their_own_weights(tmp_path):
    b = Builder()
    inner = helper.make_node("DequantizeLinear", ["q", "s"], ["y"], axis=1, block_size=32)
    call = b.op("Inner", *b.parts(name="hidden")[0], domain="local")
    model = b.model(b.layer(name="trained"), b.layer(), call)
    model.functions.append(
        helper.make_function("local", "Inner", ["q", "s"], ["y"], [inner], model.opset_import[:1])
    )
    model.training_info.add().algorithm.node.append(helper.make_node("Neg", ["trained_s"], ["t"]))
    onnx.save(model, tmp_path / "a.onnx")
    report = nibfold.fix(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert [(e.name, e.status) for e in report.weights] == [("trained", "left"), ("w", "folded")]
    assert "function Inner" in report.notes[0]
    assert_same_results(tmp_path / "a.onnx", tmp_path / "b.onnx")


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


@posix_only
@pytest.mark.parametrize("most_held", [0, 1 << 28])
def test_a_cache_of_links(tmp_path, monkeypatch, most_held):
    monkeypatch.setattr(onnx_model, "_MOST_HELD_DENSE", most_held)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    layer(snapshot / "a.onnx", **EXTERNAL, location="data")
    for index, path in enumerate(list(snapshot.iterdir())):
        path.symlink_to(path.rename(blobs / str(index)))
    monkeypatch.chdir(snapshot)
    assert "same results" in str(nibfold.fix("a.onnx", "../b.onnx"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_frugal_comparison_never_holds_all_weights_dense(tmp_path):
    b, width, count = Builder(), 1024, 80
    y = b.input("rows", width)
    for index in range(count):
        weight = b.weight((width, width), name=f"w{index}")
        y = b.op("Softsign", b.op("MatMul", y, b.op("Transpose", weight)))
    b.save(tmp_path / "a.onnx", y, **EXTERNAL)
    script = """import pathlib, sys
from nibfold._fix.onnx import trial
trial.MOST_RUNS = 1
path = pathlib.Path(sys.argv[1])
trial._reference(path, path.parent)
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
        (edit(lambda g: [t.dims.reverse() for t in g.initializer[1:3]]), r"its scale is \[2, 48\]"),
        (edit(lambda g: g.initializer[2].dims.reverse()), r"its zero point is \[2, 48\]"),
        (edit(lambda g: setattr(g.initializer[2], "data_type", 21)), "its zero point is u4"),
        (set_entry(2, "99"), "the tensor w: 99 bytes are not"),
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
        nibfold.fix(layer(tmp_path / "a.onnx"), tmp_path / "b.onnx", standard=True)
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
    assert run(out)[1].startswith("Nothing to fold.\nQuantized weights: 1 already MatMulNBits")
    assert "To keep f32" in run(path, "-o", out, "--standard")[1]
    assert op_types(out) == ["DequantizeLinear", "MatMul", "Add"]


def test_names_reach_the_terminal_as_text(run, tmp_path, capfd):
    b, name = Builder(), "é\u202e\x1b[2J\x9b\n"
    b.save(tmp_path / "a.onnx", b.op("Concat", b.weight(name=name), axis=0, name=name))
    (tmp_path / "\u202e.onnx").write_text("no model")
    listed = run(tmp_path / "a.onnx")[1]
    assert listed.count(r"é\u202e\x1b[2J\x9b\n") == 2
    with pytest.raises(SystemExit):
        run("a.onnx", name)
    texts = listed, capfd.readouterr().err, run(tmp_path / "\u202e.onnx")[2]
    assert all(r"\u202e" in text and text.replace("\n", "").isprintable() for text in texts)


def test_the_command_fails_with_one_line(run, tmp_path):
    path = layer(tmp_path / "a.onnx", **EXTERNAL, location="data")
    before = contents(tmp_path)
    for arguments, words in (
        ([tmp_path / "absent.onnx"], "absent.onnx"),
        ([path, "-o", tmp_path / "absent" / "b.onnx"], "there is no folder"),
        ([path, "-o", tmp_path], "is a folder"),
        ([path, "-o", tmp_path / "data"], "its own external data"),
        ([path, "-o", tmp_path / "b.mlpackage"], "named as .mlpackage"),
        ([path, "-o", tmp_path / "b.ORT"], "named as .ort"),
        ([path, "--orientation", "nk"], "always ends as"),
        ([tmp_path], "not an .mlpackage"),
    ):
        status, text, errors = run(*arguments)
        assert (status, text, errors.count("\n")) == (1, "", 1) and words in errors
    assert contents(tmp_path) == before


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = layer(tmp_path / "a.onnx")
    monkeypatch.delitem(sys.modules, "nibfold._fix.onnx.model", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(nibfold.Unsupported, match=r"nibfold\[onnx\]"):
        nibfold.fix(path)

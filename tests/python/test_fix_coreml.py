"""What nibfold-fix makes of an .mlpackage."""

import random
import shutil

import coremltools as ct
import golden
import nibfold
import numpy as np
import pytest
from coreml_models import (
    KINDS,
    K,
    N,
    assert_same_results,
    convert,
    layout,
    needs_weight_files,
    program,
    reload,
    target_of,
    typed,
    weight,
)
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

SAVED = golden.FOLDER / "coreml" / "layers.mlpackage"
SPECIFICATION, WEIGHTS = (
    "Data/com.apple.CoreML/model.mlmodel",
    "Data/com.apple.CoreML/weights/weight.bin",
)


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def specification(package):
    return ct.proto.Model_pb2.Model.FromString((package / SPECIFICATION).read_bytes())


def fix(before, **options):
    """Checks all that must always hold, and returns the entries and the output."""
    after, again = before.with_name("after.mlpackage"), before.with_name("again.mlpackage")
    original = contents(before)
    entries = nibfold.fix(before, after, **options).weights
    assert [e.name for e in nibfold.fix(before, **options).weights] == [e.name for e in entries]
    assert all(e.status == "left" for e in nibfold.fix(after, again, **options).weights)
    assert contents(again) == contents(after) and contents(before) == original
    assert specification(after).description == specification(before).description
    if all(entry.status == "left" for entry in entries):
        assert contents(after) == original
    else:
        assert_same_results(before, after)
    return entries, after


@pytest.fixture
def save(tmp_path):
    def run(body, *shapes, pipeline=None, **how):
        return convert(program(body, *shapes, **how), tmp_path / "before.mlpackage", pipeline)

    return run


def turned(w):
    return mb.transpose(x=w, perm=[1, 0])


@needs_weight_files
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", KINDS)
def test_the_flag_goes_back_into_the_weight(save, kind, dtype):
    def body(x):
        return mb.matmul(x=x, y=turned(weight(kind, dtype=dtype, name="w")), transpose_y=True)

    before = save(body, target=target_of(kind), dtype=types.numpy_type_to_builtin_type(dtype))
    assert layout(reload(before)) == [("weight", (K, N)), ("matmul", False, False)]
    assert nibfold.fix(before, orientation="kn").weights == []
    entries, after = fix(before)
    assert entries == [nibfold.Entry("w", "folded", (K, N), (N, K), "")]
    assert layout(reload(after)) == [("weight", (N, K)), ("matmul", False, True)]
    assert len(contents(after)[WEIGHTS]) == len(contents(before)[WEIGHTS])
    nibfold.fix(after, after, orientation="kn")
    assert contents(after)[WEIGHTS] == contents(before)[WEIGHTS]


@needs_weight_files
def test_a_weight_on_the_left_and_one_small_enough_to_be_inline(save):
    def body(x):
        given = {
            "data": typed([[1, -2, 3], [4, 5, -8]], "int4"),
            "scale": np.float32([[1, 2, 3], [4, 5, 6]]),
        }
        return mb.matmul(x=mb.constexpr_blockwise_shift_scale(**given), y=x, transpose_x=True)

    _, after = fix(save(body, (2, 5)))
    assert layout(reload(after)) == [("weight", (3, 2)), ("matmul", False, False)]


@needs_weight_files
@pytest.mark.parametrize("kind", ["offsets", "grouped", "vectors", "flat lut"])
def test_shape_ops_and_a_cast_that_were_saved(save, kind):
    def body(x):
        w = mb.cast(x=weight(kind, dtype=np.float16), dtype="fp32")
        w = mb.expand_dims(x=mb.reshape(x=turned(w), shape=[N, 2, -1]), axes=[0])
        return mb.mul(x=x, y=mb.squeeze(x=mb.transpose(x=w, perm=[2, 1, 0, 3])))

    _, after = fix(save(body, (1,), target=target_of(kind), pipeline=ct.PassPipeline.EMPTY))
    assert layout(reload(after)) == [("weight", (2, N, K // 2)), ("cast",), ("mul",)]
    assert (
        len(
            specification(after)
            .mlProgram.functions["main"]
            .block_specializations.popitem()[1]
            .operations
        )
        == 4
    )


@needs_weight_files
def test_branches_outputs_and_a_flag_that_others_read(save):
    def body(x):
        w, no = weight("blockwise"), mb.const(val=False)

        def branch(x):
            return lambda: mb.matmul(x=x, y=w, transpose_x=no, transpose_y=no)

        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        y = mb.cond(pred=positive, _true_fn=branch(x), _false_fn=branch(mb.relu(x=x)))
        return y, mb.transpose(x=weight("lut"), perm=[1, 0], name="turned")

    entries, _ = fix(save(body, pipeline=ct.PassPipeline.EMPTY))
    assert [entry.folded_shape for entry in entries] == [(N, K)] * 2


@needs_weight_files
def test_a_scale_that_other_weights_share(save):
    def body(x):
        rng = np.random.default_rng(9)
        scale = mb.const(val=(rng.integers(1, 9, (4, N)) / 8).astype(np.float32))
        a, b, c = (
            mb.constexpr_blockwise_shift_scale(
                data=typed(rng.integers(-8, 8, (K, N)), "int4"), scale=scale
            )
            for _ in range(3)
        )
        return mb.matmul(x=mb.matmul(x=x, y=a), y=b, transpose_y=True), mb.matmul(x=x, y=c)

    entries, _ = fix(save(body))
    assert [entry.status for entry in entries] == ["folded"] * 2


@needs_weight_files
def test_functions_keep_sharing_their_weights(tmp_path):
    functions, before = ct.utils.MultiFunctionDescriptor(), tmp_path / "before.mlpackage"
    for name, rows in (("decode", 1), ("prefill", 5)):
        prog = program(lambda x: mb.matmul(x=x, y=weight("offsets")), (rows, K))
        functions.add_function(str(convert(prog, tmp_path / f"{name}.mlpackage")), "main", name)
    functions.default_function_name = "decode"
    ct.utils.save_multifunction(functions, str(before))
    (entry,), after = fix(before)
    assert entry.status == "folded" and len(contents(after)[WEIGHTS]) == len(
        contents(before)[WEIGHTS]
    )


def tied(x):
    w = weight("blockwise")
    return mb.matmul(x=mb.add(x=x, y=mb.reduce_sum(x=w, axes=[1])), y=w)


def joint(x):
    scale = np.ones((1, N), np.float32)
    return mb.matmul(x=x, y=mb.constexpr_blockwise_shift_scale(data=weight("lut"), scale=scale))


def of_floats(x):
    given = {"data": np.ones((K, N), np.float32), "scale": np.ones((1, N), np.float32)}
    return mb.matmul(x=x, y=mb.constexpr_blockwise_shift_scale(**given))


def split_channels(x):
    return mb.mul(x=mb.reduce_sum(x=x), y=mb.reshape(x=weight("channel"), shape=[K, 2, -1]))


@needs_weight_files
@pytest.mark.parametrize(
    "body, words",
    [
        (tied, "reduce_sum"),
        (joint, "comes from a constexpr_"),
        (of_floats, "not codes"),
        (split_channels, "axis"),
    ],
)
def test_what_must_be_left_has_a_reason(save, body, words):
    (entry,), _ = fix(save(body))
    assert entry.status == "left" and words in entry.reason


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "a.mlpackage")


def test_what_coremltools_compressed(saved):
    entries = nibfold.fix(saved, saved).weights
    assert [(entry.status, entry.folded_shape) for entry in entries] == [("folded", (48, 64))] * 3
    assert nibfold.fix(saved).weights == [] and [p.name for p in saved.parent.iterdir()] == [
        saved.name
    ]
    nibfold.fix(saved, saved, orientation="kn")
    assert contents(saved)[WEIGHTS] == contents(SAVED)[WEIGHTS]
    assert specification(saved) == specification(SAVED)


@pytest.mark.parametrize(
    "name, change, words",
    [
        ("Manifest.json", None, "no Manifest.json"),
        ("Manifest.json", lambda data: b"[]", "Manifest.json is damaged"),
        ("Manifest.json", lambda data: data.replace(b'"com.apple.CoreML/', b'"../../'), "outside"),
        (SPECIFICATION, None, "is missing"),
        (SPECIFICATION, lambda data: data[:-9], "model.mlmodel is damaged"),
        (SPECIFICATION, lambda data: b"", "holds no model"),
        (SPECIFICATION, lambda data: data.replace(b"/weights/", b"/../../a/"), "outside"),
        (WEIGHTS, None, "weight.bin' is missing"),
        (WEIGHTS, lambda data: data[:-1], "cut short"),
        (WEIGHTS, lambda data: data[:64] + bytes(4) + data[68:], "the blob at 64 .* is damaged"),
        (WEIGHTS, lambda data: data[:68] + b"\2" + data[69:], "the blob at 64 .* is not"),
    ],
)
def test_a_damaged_package_gets_a_message_and_no_output(saved, name, change, words):
    data = (saved / name).read_bytes()
    (saved / name).write_bytes(change(data)) if change else (saved / name).unlink()
    with pytest.raises(nibfold.Invalid, match=words):
        nibfold.fix(saved, saved.with_name("b.mlpackage"))
    assert list(saved.parent.iterdir()) == [saved]


def test_changed_bytes_raise_nothing_but_our_errors(saved):
    data, rng, refused = (saved / SPECIFICATION).read_bytes(), random.Random(10), 0
    for _ in range(1000):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 2, 97, rng.randrange(256)])
        (saved / SPECIFICATION).write_bytes(changed)
        try:
            nibfold.fix(saved)
        except nibfold.Error:
            refused += 1
    assert 200 < refused < 950


def edit(package, change):
    model = specification(package)
    (package / SPECIFICATION).write_bytes((change(model) or model).SerializeToString())


def test_a_stage_that_is_no_program_costs_only_itself(saved):
    def chain(model):
        whole = type(model)()
        whole.pipeline.models.add().neuralNetwork.SetInParent()
        whole.pipeline.models.append(model)
        return whole

    edit(saved, chain)
    report = nibfold.fix(saved, saved)
    assert [e.status for e in report.weights] == ["folded"] * 3 and "neuralNetwork" in str(report)


def test_a_name_with_two_meanings_costs_only_its_weight(saved):
    name = nibfold.fix(saved).weights[0].name

    def shadow(model):
        (block,) = model.mlProgram.functions["main"].block_specializations.values()
        block.operations.add(type="while_loop").blocks.add().inputs.add(name=name)

    edit(saved, shadow)
    assert [e.status for e in nibfold.fix(saved, saved).weights] == ["left", "folded", "folded"]


def test_a_package_keeps_the_files_that_were_put_into_it(saved):
    (saved / "a.txt").write_text("kept")
    for out in (saved.with_name("b.mlpackage"), saved.with_name("b.mlpackage"), saved):
        nibfold.fix(saved, out)
        assert (out / "a.txt").read_text() == "kept"


def test_outputs_that_would_lose_files(saved, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("kept")
    (shutil.copytree(saved, tmp_path / "old.mlpackage") / "Data" / "a.txt").write_text("kept")
    before = contents(tmp_path)
    for out, words in (
        (tmp_path / "old.mlpackage", "other files.*a.txt"),
        (tmp_path / "b.onnx", "named as .onnx"),
        (tmp_path / "b.mlmodel", "named as .mlmodel"),
        (tmp_path / "notes", "other files"),
        (saved / "b", "inside"),
        (tmp_path, "inside"),
    ):
        with pytest.raises(nibfold.Invalid, match=words):
            nibfold.fix(saved, out)
    assert contents(tmp_path) == before

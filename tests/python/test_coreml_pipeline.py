"""nibfold.coreml.pipeline in ct.convert."""

import itertools
import sys

import coremltools as ct
import golden
import nibfold
import numpy as np
import pytest
from coreml_models import (
    KINDS,
    K,
    M,
    N,
    assert_close,
    convert,
    evaluate,
    layout,
    needs_weight_files,
    predict,
    program,
    reload,
    target_of,
    typed,
    weight,
)
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol
from nibfold.coreml import pipeline


def converted(make, **how):
    """`make` builds the program, since converting changes it."""
    result = convert(make(), pipeline=pipeline(), **how)
    assert_close(evaluate(result), evaluate(make()), 2e-3 if how else 0)
    return result


def op_types(prog):
    return [entry[0] for entry in layout(prog)]


LAYERS = {
    "flag": lambda x, w: mb.matmul(x=x, y=mb.transpose(x=w, perm=[1, 0]), transpose_y=True),
    "linear": lambda x, w: mb.linear(x=x, weight=mb.transpose(x=w, perm=[-1, 0])),
    "bias": lambda x, w: mb.sub(x=np.arange(N, dtype=np.float32), y=mb.matmul(x=x, y=w)),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_ends_as_its_dense_twin(kind, layer):
    def make(chosen=kind):
        return program(lambda x: LAYERS[layer](x, weight(chosen)), target=target_of(kind))

    twin = layout(convert(make("dense")))
    assert layout(converted(make)) == twin
    assert layer != "flag" or layout(convert(make())) != twin


@pytest.mark.parametrize("kind", KINDS)
def test_in_f16_with_an_unknown_batch(kind):
    def make():
        shape = (get_new_symbol(), M, K)
        return program(lambda x: LAYERS["bias"](x, weight(kind)), shape, target=target_of(kind))

    prog = converted(make, precision=ct.precision.FLOAT16)
    assert ("weight", (N, K)) in layout(prog) and "matmul" not in op_types(prog)


def agreed(make, folder, **how):
    """Returns the saved program, in which nibfold-fix has found nothing to fold."""
    path = convert(make(), folder / "a.mlpackage", pipeline(), **how)
    assert [entry for entry in nibfold.fix(path).weights if entry.status != "left"] == []
    assert_close(evaluate(prog := reload(path)), evaluate(make()), 2e-3 if how else 0)
    return prog


@needs_weight_files
@pytest.mark.parametrize(
    ("kind", "how"),
    [(kind, {}) for kind in KINDS]
    + [(kind, {"precision": ct.precision.FLOAT16}) for kind in ("offsets", "flat lut")],
)
def test_nothing_is_left_for_nibfold_fix(kind, how, tmp_path):
    cases = list(itertools.product([False, True], repeat=5))

    def layer(x, seed, left, flag, other_flag, turned, bias):
        w = weight(kind, (K, N) if left ^ flag == turned else (N, K), seed=seed)
        w = mb.transpose(x=w, perm=[1, 0]) if turned else w
        x = mb.transpose(x=x, perm=[1, 0]) if left != other_flag else x
        if left:
            y = mb.matmul(x=w, y=x, transpose_x=flag, transpose_y=other_flag)
        else:
            y = mb.matmul(x=x, y=w, transpose_x=other_flag, transpose_y=flag)
        return mb.add(x=y, y=np.arange(y.shape[1], dtype=np.float32)) if bias else y

    def body(x):
        return [layer(x, seed, *case) for seed, case in enumerate(cases)]

    prog = agreed(lambda: program(body, target=target_of(kind)), tmp_path, **how)
    assert [e[1] for e in layout(prog) if e[0] == "weight"] == [(N, K)] * len(cases)


def two_users(x, w):
    return mb.matmul(x=x, y=w), mb.matmul(x=mb.relu(x=x), y=w)


def two_users_through_a_cast(x, w):
    return two_users(x, mb.cast(x=weight("offsets", dtype=np.float16), dtype="fp32"))


def users_of_two_minds(x, w):
    return mb.matmul(x=mb.matmul(x=x, y=w), y=w, transpose_y=True)


def two_weights(x, w):
    return mb.matmul(x=x, y=mb.matmul(x=weight("lut", (K, K)), y=w, transpose_x=True))


def on_both_sides(x, w):
    return mb.add(x=mb.matmul(x=w, y=w, transpose_x=True), y=mb.reduce_sum(x=x))


def in_branches(x, w):
    def branch(x):
        return lambda: mb.matmul(x=x, y=w)

    positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    return mb.cond(pred=positive, _true_fn=branch(x), _false_fn=branch(mb.relu(x=x)))


def a_batch(x, w):
    return mb.matmul(x=x, y=mb.reshape(x=weight("lut", (2 * K, N)), shape=[2, K, N]))


def also_an_output(x, w):
    return mb.matmul(x=x, y=w), w


@needs_weight_files
@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        (two_users, [(N, K)]),
        (two_users_through_a_cast, [(N, K)]),
        (users_of_two_minds, [(K, N)]),
        (two_weights, [(K, K), (N, K)]),
        (on_both_sides, [(N, K)]),
        (in_branches, [(N, K)]),
        (a_batch, [(2, N, K)]),
        (also_an_output, [(K, N)]),
    ],
)
def test_a_weight_turns_if_all_its_users_gain(body, shapes, tmp_path):
    prog = agreed(lambda: program(lambda x: body(x, weight("offsets"))), tmp_path)
    assert sorted(e[1] for e in layout(prog) if e[0] == "weight") == sorted(shapes)


def arrangement(case, kind):
    left = case["const"] == "x"
    constant, activation = (case["x"], case["y"]) if left else (case["y"], case["x"])

    def body(x):
        w = constant.copy()
        if kind == "blockwise":
            scale = np.full((1, w.shape[1]), 1 / 8, np.float32)
            w = mb.constexpr_blockwise_shift_scale(data=(w * 8).astype(np.int8), scale=scale)
        flags = {name: case[name] == "1" for name in ("transpose_x", "transpose_y")}
        pair = [mb.matmul(x=w if left else x, y=x if left else w, **flags), case["bias"].copy()]
        first, second = pair[::-1] if case["bias_first"] == "1" else pair
        return getattr(mb, case["op"])(x=first, y=second)

    return program(body, activation.shape)


@pytest.mark.parametrize("kind", ["dense", "blockwise"])
@pytest.mark.parametrize("case", golden.cases("matmul_bias"), ids=lambda case: case["name"])
def test_every_arrangement_of_a_bias(case, kind):
    prog = converted(lambda: arrangement(case, kind))
    assert ("linear" in op_types(prog)) == (case["may_fuse"] == "1")


@needs_weight_files
@pytest.mark.skipif(sys.platform != "darwin", reason="only a Mac can predict")
@pytest.mark.parametrize("case", golden.cases("matmul_bias")[:32], ids=lambda case: case["name"])
def test_core_ml_agrees_on_every_arrangement(case, tmp_path):
    path = convert(arrangement(case, "blockwise"), tmp_path / "a.mlpackage", pipeline())
    assert_close(predict(path), evaluate(arrangement(case, "blockwise")), 1e-2)


@pytest.mark.parametrize("kind", ["dense", "offsets", "vectors"])
def test_a_row_of_biases(kind):
    def body(x):
        y = mb.add(x=mb.matmul(x=x, y=weight(kind)), y=np.ones((1, N), np.float32))
        return mb.sub(x=mb.sub(x=np.arange(N, dtype=np.float32), y=y), y=np.ones(N, np.float32))

    assert op_types(converted(lambda: program(body))) == ["weight", "linear"]


def product_is_an_output(x):
    y = mb.matmul(x=x, y=weight("dense"))
    return y, mb.add(x=y, y=np.ones(N, np.float32))


def bias_of_higher_rank(x):
    return mb.add(
        x=mb.linear(x=x, weight=weight("dense", (N, K))), y=np.ones((1, 1, N), np.float32)
    )


def scalar_bias(x):
    return mb.add(x=mb.matmul(x=x, y=weight("lut")), y=2.0)


def added_to_itself(x):
    y = mb.matmul(x=x, y=weight("lut"))
    return mb.add(x=y, y=y)


def shared_weight(x):
    w, bias = weight("blockwise"), np.ones(N, np.float32)
    return mb.sub(x=bias, y=mb.matmul(x=x, y=w)), mb.matmul(x=mb.relu(x=x), y=w)


def integers(x):
    y = mb.matmul(x=mb.cast(x=mb.mul(x=x, y=8.0), dtype="int32"), y=np.ones((K, N), np.int32))
    return mb.add(x=y, y=np.ones(N, np.int32))


@pytest.mark.parametrize(
    "body",
    [
        product_is_an_output,
        bias_of_higher_rank,
        scalar_bias,
        added_to_itself,
        shared_weight,
        integers,
    ],
)
def test_what_is_not_a_bias_keeps_its_results_and_its_one_weight(body):
    assert [
        len(entry[1]) for entry in layout(converted(lambda: program(body))) if entry[0] == "weight"
    ].count(2) == 1


def test_casts_identical_transposes_outputs_and_branches():
    def body(x):
        w = mb.cast(x=weight("blockwise", dtype=np.float16), dtype="fp32")

        def branch(x):
            return lambda: LAYERS["flag"](x, w)

        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        y = mb.cond(pred=positive, _true_fn=branch(x), _false_fn=branch(mb.relu(x=x)))
        return y, mb.transpose(x=w, perm=[1, 0], name="turned")

    prog = converted(lambda: program(body))
    assert [entry for entry in layout(prog) if entry[0] in ("weight", "transpose")] == [
        ("weight", (N, K))
    ]
    assert prog.functions["main"].outputs[1].name == "turned"


@pytest.mark.parametrize("case", golden.cases("coreml_fold"), ids=lambda case: case["name"])
def test_chains_of_shape_ops(case):
    def body(x):
        scale, offset = case["scale"], case.get("offset")
        if case["offset_dtype"] == case["dtype"]:
            offset = typed(offset, case["dtype"])
        data = typed(case["data"], case["dtype"])
        if case["kind"] == "affine":
            given = {"scale": scale[()], "zero_point": offset[()], "axis": int(case["axis"])}
            w = mb.constexpr_affine_dequantize(quantized_data=data, **given)
        else:
            w = mb.constexpr_blockwise_shift_scale(data=data, scale=scale, offset=offset)
        for name, argument in golden.ops(case):
            key = {"transpose": "perm", "reshape": "shape"}.get(name, "axes")
            w = getattr(mb, name)(x=w, **({key: argument} if argument else {}))
        return mb.mul(x=w, y=mb.cast(x=x, dtype=case["scale_dtype"]))

    only_ours = ct.PassPipeline(["nibfold::fold_quantized", "common::dead_code_elimination"])
    main = convert(program(body, (1,)), pipeline=only_ours).functions["main"]
    source = next(op for op in main.operations if op.op_type == "mul").x.op
    if source.op_type.startswith("constexpr_"):
        assert golden.same_bits(source.materialized_val_inference(), case["expected"])
    else:
        assert case["fits"] == "0" or case["kind"] == "affine" and "reshape" in case["ops"]


def test_another_pipeline_is_copied():
    base = ct.PassPipeline.DEFAULT_PALETTIZATION
    passes, ours = list(base.passes), pipeline(base)
    assert base.passes == passes and ours.get_options("compression::palettize_weights")
    assert ours.passes.count("nibfold::fuse_bias") == 1
    assert pipeline(ours).passes == ours.passes

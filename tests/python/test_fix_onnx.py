"""What nibfold-fix makes of ONNX graphs, when it is told which operators to use."""

import golden
import nibfold
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import Builder, K, M, N, assert_same_results, fused_op_types, op_types


@pytest.fixture
def fix(tmp_path):
    """Fixes a model, checks all that must always hold, and returns the entries and the output."""

    def run(builder, *outputs, **options):
        options |= {"standard": not options.get("matmulnbits"), "compare": False}
        before = builder.save(tmp_path / "before.onnx", *outputs)
        after, again = tmp_path / "after.onnx", tmp_path / "again.onnx"
        listed = nibfold.fix(before, **options).weights
        entries = nibfold.fix(before, after, **options).weights
        assert [(e.name, e.status.replace("foldable", "folded"), e.reason) for e in listed] == [
            (e.name, e.status, e.reason) for e in entries
        ]
        onnx.checker.check_model(after, full_check=True)
        assert_same_results(before, after)
        old, new = onnx.load(before).graph, onnx.load(after).graph
        assert (old.input, old.output) == (new.input, new.output)
        assert all(e.status == "left" for e in nibfold.fix(after, again, **options).weights)
        assert again.read_bytes() == after.read_bytes()
        if all(entry.status == "left" for entry in entries):
            assert after.read_bytes() == before.read_bytes()
        return entries, after

    return run


def assert_fused(entries, after):
    assert [(entry.status, entry.reason) for entry in entries] == [("folded", "")]
    assert "DequantizeLinear" not in fused_op_types(after)


GRIDS = [(1, 32), (-1, 16), (0, 0), (-2, 0), (None, 0)]


@pytest.mark.parametrize("codes", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize("axis, block", GRIDS)
def test_a_transpose_folds_and_the_runtime_fuses(fix, codes, zero, axis, block):
    b = Builder()
    entries, after = fix(b, b.layer(codes=codes, zero=zero, axis=axis, block=block))
    assert_fused(entries, after)
    assert (entries[0].name, entries[0].shape, entries[0].folded_shape) == ("w", (N, K), (K, N))
    assert op_types(after) == ["DequantizeLinear", "MatMul"]
    assert [t.name for t in onnx.load(after).graph.initializer] == [t.name for t in b.constants]


@pytest.mark.parametrize("shape, block", [((37, 83), 32), ((5, 1024), 512)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_ragged_and_long_blocks(fix, shape, block, dtype):
    b = Builder(dtype)
    assert_fused(*fix(b, b.layer(shape=shape, block=block, zero=True)))


@pytest.mark.parametrize("matmulnbits", [None, "f32"])
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("factors", [(1, 1), (0.5, -2), (2, 0)])
@pytest.mark.parametrize("bias", [None, (N,), (1, N), (M, N), ()])
def test_gemm(fix, matmulnbits, trans_a, factors, bias):
    b = Builder()
    x = b.input(K, M) if trans_a else b.input(M, K)
    alpha, beta = map(float, factors)
    rest = [] if bias is None else [b.floats(*bias)]
    y = b.op("Gemm", x, b.weight(), *rest, transA=trans_a, transB=1, alpha=alpha, beta=beta)
    assert_fused(*fix(b, y, matmulnbits=matmulnbits))


PRODUCTS = {
    "MatMul": lambda b: b.layer(),
    "MatMul and Add": lambda b: b.op("Add", b.layer(), b.floats(N)),
    "Gemm": lambda b: b.op("Gemm", b.input(M, K), b.weight(), transB=1),
    "Gemm with a bias": lambda b: b.op("Gemm", b.input(M, K), b.weight(), b.floats(N), transB=1),
    "Gemm with transA": lambda b: b.op("Gemm", b.input(K, M), b.weight(), transA=1, transB=1),
    "Gemm of a transpose": lambda b: b.op(
        "Gemm", b.op("Transpose", b.input(K, M)), b.weight(), transB=1
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("neighbour", ["Relu", "Clip", "Transpose", "Tanh"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_no_neighbour_keeps_a_product_from_fusing(fix, product, neighbour, dtype):
    b = Builder(dtype)
    assert_fused(*fix(b, b.op("Sin", b.op(neighbour, PRODUCTS[product](b)))))


@pytest.mark.parametrize("rows, more", [((M,), []), ((2, M), ["Sin"])])
def test_nothing_is_added_without_need(fix, rows, more):
    b = Builder()
    product = b.op("MatMul", b.input(*rows, K), b.op("Transpose", b.weight()))
    y = b.op("Relu", b.op("Add", product, b.floats(N)))
    entries, after = fix(b, b.op(*more, y) if more else y)
    assert_fused(entries, after)
    assert op_types(after) == ["DequantizeLinear", "MatMul", "Add", "Relu", *more]


def test_a_transpose_and_a_flag_cancel(fix):
    b = Builder()
    turned = b.op("Transpose", b.weight((K, N), axis=0))
    assert_fused(*fix(b, b.op("Gemm", b.input("rows", K), turned, transB=1)))


def test_a_weight_on_the_left(fix):
    b = Builder()
    (entry,), after = fix(b, b.op("Gemm", b.weight((K, N)), b.input(K, "rows"), transA=1))
    assert entry.folded_shape == (N, K) and "not just the right operand" in entry.reason


@pytest.mark.parametrize(
    "shape, axis, chain",
    [
        ((4, 12, K), 2, lambda b, w: b.op("Transpose", b.op("Reshape", w, b.constant([-1, K])))),
        ((N, 2, 32), 2, lambda b, w: b.op("Transpose", b.op("Reshape", w, b.constant([0, -1])))),
        ((N, K, 1, 1), 1, lambda b, w: b.op("Transpose", b.op("Flatten", w))),
        ((1, K, N), 1, lambda b, w: b.op("Squeeze", w, b.op("Constant", value_ints=[0]))),
        (
            (N, K),
            1,
            lambda b, w: b.op("Squeeze", b.op("Transpose", b.op("Unsqueeze", w, b.constant([-1])))),
        ),
        ((N, K), 1, lambda b, w: b.op("Transpose", b.op("Identity", w))),
    ],
)
def test_chains_of_shape_ops(fix, shape, axis, chain):
    b = Builder()
    y = b.op("MatMul", b.input("batch", "rows", K), chain(b, b.weight(shape, axis)))
    entries, after = fix(b, y)
    assert_fused(entries, after)
    assert set(op_types(after)) <= {"DequantizeLinear", "Identity", "MatMul"}
    assert len(onnx.load(after).graph.initializer) == 2


def test_a_reshape_of_the_channels_needs_blocks(fix):
    for opset, status in ((21, "folded"), (13, "left")):
        b = Builder(opset=opset)
        heads = b.op("Reshape", b.weight(axis=0, block=0, codes="int8"), b.constant([4, 12, K]))
        (entry,), _ = fix(b, b.op("MatMul", b.input(4, M, 12), heads))
        assert entry.status == status and (opset == 21 or "opset 21" in entry.reason)


def test_an_old_opset(fix):
    b = Builder(opset=13)
    (entry,), after = fix(b, b.layer(axis=0, block=0, codes="int8", zero=True))
    assert entry.status == "folded" and onnx.load(after).opset_import[0].version == 13


def test_a_cast_on_the_way(fix):
    b = Builder(np.float16)
    turned = b.op("Transpose", b.op("Cast", b.weight(), to=TensorProto.FLOAT))
    y = b.op("MatMul", b.input(M, K, dtype=np.float32), turned)
    (entry,), after = fix(b, b.info(y, dtype=np.float32))
    assert op_types(after) == ["DequantizeLinear", "Cast", "MatMul"] and "Cast" in entry.reason


@pytest.mark.parametrize("matmulnbits", [None, "f32"])
@pytest.mark.parametrize("own_dequantize", [False, True])
def test_a_weight_shared_by_identical_transposes(fix, own_dequantize, matmulnbits):
    b = Builder()
    inputs, attributes = b.parts(zero=True)
    first = b.op("DequantizeLinear", *inputs, **attributes)
    second = b.op("DequantizeLinear", *inputs, **attributes) if own_dequantize else first
    ys = [b.op("MatMul", b.input(M, K), b.op("Transpose", w)) for w in (first, second)]
    ys.append(b.op("Gemm", b.input(M, K), first, transB=1))
    (entry,), after = fix(b, *ys, matmulnbits=matmulnbits)
    assert entry.status == "folded" and "Transpose" not in op_types(after)
    assert len(onnx.load(after).graph.initializer) == 3


def test_one_scale_with_an_axis_that_two_nodes_share(fix):
    b = Builder()
    (codes, _), _ = b.parts(axis=None, block=0)
    scale = b.constant(np.float32([0.1]))
    weights = [b.op("DequantizeLinear", codes, scale, axis=1) for _ in range(2)]
    (entry,), _ = fix(b, *(b.op("MatMul", b.input(M, K), b.op("Transpose", w)) for w in weights))
    assert entry.status == "folded"


def test_scales_that_another_weight_needs_as_they_are(fix):
    b = Builder()
    (codes, *rest), attributes = b.parts(zero=True)
    twin = b.constant(onnx.numpy_helper.to_array(b.constants[0])[::-1], "twin")
    one, other = (b.op("DequantizeLinear", w, *rest, **attributes) for w in (codes, twin))
    y = b.op("MatMul", b.input(M, K), b.op("Transpose", one))
    (entry,), _ = fix(b, y, b.op("MatMul", b.input(M, N), other))
    assert (entry.name, entry.status) == ("w", "folded")


def test_constant_nodes_and_typed_fields(fix):
    b = Builder()
    codes = helper.make_tensor("", TensorProto.INT8, (N, K), b.rng.integers(-128, 128, N * K))
    scale = helper.make_tensor("", TensorProto.FLOAT, (N,), b.rng.random(N))
    w = b.op(
        "DequantizeLinear", b.op("Constant", value=codes), b.op("Constant", value=scale), axis=0
    )
    assert_fused(*fix(b, b.op("Gemm", b.input(M, K), w, transB=1)))


def test_a_transposed_weight_that_is_an_output(fix):
    b = Builder()
    (entry,), after = fix(b, b.op("Transpose", b.weight()))
    assert entry.status == "folded" and op_types(after) == ["DequantizeLinear", "Identity"]


@pytest.mark.parametrize("matmulnbits", [None, "f32"])
@pytest.mark.parametrize("case", ["outer op", "outer data", "shared data", "own data"])
def test_subgraphs(fix, matmulnbits, case):
    b = Builder()
    x, parts = b.input("rows", K), b.parts(zero=True)
    outer = case == "outer op" and b.op("DequantizeLinear", *parts[0], **parts[1])

    def layer():
        w = outer or b.op("DequantizeLinear", *parts[0], **parts[1])
        return b.op("MatMul", x, b.op("Transpose", w))

    then = b.subgraph(layer)
    other = b.subgraph((lambda: b.op("Relu", x)) if case == "outer data" else layer)
    if case == "own data":  # under the same names
        for branch in (then, other):
            branch.initializer.extend(b.constants)
        b.constants.clear()
    y = b.op("If", b.input(dtype=bool), then_branch=then, else_branch=other)
    entries, after = fix(b, b.info(y, ["rows", "features"]), matmulnbits=matmulnbits)
    fused = bool(matmulnbits) or case in ("outer data", "own data")
    assert {(entry.status, not entry.reason) for entry in entries} == {("folded", fused)}
    assert "Transpose" not in op_types(after)
    assert ("MatMulNBits" in fused_op_types(after)) == fused


def tied(b):
    w = b.weight()
    return b.op("MatMul", b.op("Gather", w, b.constant([3, 1])), b.op("Transpose", w))


def ragged(b):
    return b.op("Reshape", b.weight((4, 100)), b.constant([400]))


def computed_shape(b):
    return b.op("Reshape", b.weight(), b.op("Shape", b.input(K, N)))


def replaceable(b):
    y = b.layer()
    b.inputs.append(b.info("w_s", (N, 2)))
    return y


def computed_scale(b):
    (codes, scale), attributes = b.parts()
    return b.op("Transpose", b.op("DequantizeLinear", codes, b.op("Abs", scale), **attributes))


def quantized_at_run_time(b):
    scale = b.constant(np.float32(0.1))
    codes = b.op("QuantizeLinear", b.floats(N, K), scale)
    return b.op("Transpose", b.op("DequantizeLinear", codes, scale))


@pytest.mark.parametrize(
    "build, words",
    [
        (tied, "shared"),
        (ragged, "ragged"),
        (computed_shape, "not constant"),
        (replaceable, "graph input"),
        (computed_scale, "comes from the Abs"),
        (quantized_at_run_time, "comes from the QuantizeLinear"),
    ],
)
def test_what_must_be_left_has_a_reason(fix, build, words):
    b = Builder()
    (entry,), _ = fix(b, build(b))
    assert entry.status == "left" and words in entry.reason


def test_sound_weights_and_quantized_activations_are_not_listed(fix):
    b = Builder()
    scale = b.constant(np.float32(0.05))
    x = b.op("DequantizeLinear", b.op("QuantizeLinear", b.input(K, M), scale), scale)
    assert (
        fix(
            b,
            b.op("Relu", b.op("Transpose", x)),
            b.op("MatMul", b.input(M, K), b.weight((K, N), 0)),
        )[0]
        == []
    )


def test_a_result_that_will_be_slow_says_so(fix):
    b = Builder()
    (entry,), after = fix(b, b.layer(axis=0, block=16))
    assert entry.status == "folded" and "will not fuse" in entry.reason
    assert "DequantizeLinear" in fused_op_types(after)


@pytest.mark.parametrize(
    "codes, zero", [("int4", False), ("uint4", True), ("int8", True), ("uint8", False)]
)
@pytest.mark.parametrize(
    "axis, block, dtype", [(1, 32, np.float32), (0, 0, np.float16), (None, 0, np.float32)]
)
def test_matmulnbits(fix, codes, zero, axis, block, dtype):
    b = Builder(dtype)
    y = b.layer(shape=(37, 83), codes=codes, zero=zero, axis=axis, block=block)
    assert op_types(fix(b, y, matmulnbits="f32")[1]) == ["MatMulNBits"]


def test_matmulnbits_in_int8(tmp_path):
    b = Builder()
    report = nibfold.fix(
        b.save(tmp_path / "a.onnx", b.layer()), tmp_path / "b.onnx", matmulnbits="int8"
    )
    (node,) = onnx.load(tmp_path / "b.onnx").graph.node
    assert helper.get_node_attr_value(node, "accuracy_level") == 4
    assert "results that differ by" in str(report)


@pytest.mark.parametrize(
    "path", sorted((golden.FOLDER / "onnx").glob("*.onnx")), ids=lambda p: p.stem
)
def test_what_exporters_write(path, tmp_path):
    entries = nibfold.fix(path, tmp_path / "fixed.onnx", standard=True).weights
    assert [(entry.status, entry.reason) for entry in entries] == [("folded", "")] * 2
    assert_same_results(path, tmp_path / "fixed.onnx")
    assert fused_op_types(tmp_path / "fixed.onnx").count("MatMulNBits") == 2

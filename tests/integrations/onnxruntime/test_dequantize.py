"""DequantizeLinear on its way to a MatMul or a Gemm, against ONNX's reference and the runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from sessions import error, graph_of, info, model_of, outcome, start, taken

M, K, N = 3, 64, 48


class Model:
    def __init__(self, dtype=np.float32):
        self.rng, self.dtype = np.random.default_rng(2), dtype
        self.nodes, self.constants, self.feed = [], {}, {}

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(values)
        return name

    def floats(self, *shape):
        return self.constant(self.rng.normal(size=shape).astype(self.dtype))

    def input(self, *shape):
        name = f"x{len(self.feed)}"
        self.feed[name] = np.asarray(self.rng.normal(size=shape), self.dtype)
        return name

    def weight(self, shape=(N, K), axis=1, block=32, codes="int4", zero=False, dtype=None):
        """With no axis, it has one scale."""
        kind = np.dtype(getattr(ml_dtypes, codes, codes))
        limits, grid = ml_dtypes.iinfo(kind), list(shape)
        if block:
            grid[axis] = -(-shape[axis] // block)
        else:
            grid = [] if axis is None else [shape[axis]]
        scale = np.asarray(self.rng.uniform(0.5, 1, grid) / limits.max, dtype or self.dtype)
        data, zeros = (self.rng.integers(limits.min, limits.max + 1, s) for s in (shape, grid))
        parts = [data.astype(kind), scale, zeros.astype(kind)][: 2 + zero]
        names = map(self.constant, parts)
        return self.op("DequantizeLinear", *names, axis=axis, block_size=block or None)

    def turned(self, **how):
        return self.op("Transpose", self.weight(**how), perm=[1, 0])

    def plain(self, **how):
        return self.weight(**{"shape": (K, N), "axis": 0} | how)

    def reshape(self, value, *shape):
        return self.op("Reshape", value, self.constant(shape))

    def times(self, weight, *batch):
        return self.op("MatMul", self.input(*batch or [M], K), weight)

    def gemm(self, *c, **how):
        return self.op("Gemm", self.input(M, K), self.weight(), *c, transB=1, **how)

    def graph(self, *outputs):
        return graph_of(self.nodes, self.feed, outputs, self.constants, self.dtype)


def check(model, output, tolerance=1e-6, opset=21, **how):
    graph = model.graph(output)
    (expected,) = ReferenceEvaluator(model_of(graph, opset)).run(None, model.feed)
    session = start(graph, opset, **how)
    assert "DequantizeLinear" in taken(session)
    (y,) = session.run(None, model.feed)
    assert y.dtype == expected.dtype and error(y, expected) < tolerance


MIRRORED = {
    "transpose": lambda m: m.times(m.turned()),
    "a batch": lambda m: m.times(m.turned(), 2, 5),
    "a vector": lambda m: m.op("MatMul", m.input(K), m.turned()),
    "ragged blocks": lambda m: m.times(m.turned(block=48)),
    "blocks along N": lambda m: m.times(m.turned(axis=0, block=16)),
    "a negative axis": lambda m: m.times(m.turned(axis=-1)),
    "rows of blocks": lambda m: m.times(
        m.op("Transpose", m.reshape(m.weight((N * 2, 32), axis=0, block=0), N, K))
    ),
    "an axis of blocks": lambda m: m.times(
        m.op("Transpose", m.reshape(m.weight((N, 2, 32), axis=2), 0, -1))
    ),
    "heads": lambda m: m.times(
        m.op("Flatten", m.op("Transpose", m.weight((4, 12, K), axis=2), perm=[2, 0, 1]))
    ),
    "squeeze": lambda m: m.times(
        m.op("Transpose", m.op("Squeeze", m.weight((N, 1, K), axis=2), m.constant([1])))
    ),
    "leading axes": lambda m: m.times(m.op("Unsqueeze", m.turned(), m.constant([0, 1])), 2, M),
    "leading axes and a vector": lambda m: m.op(
        "MatMul", m.input(K), m.op("Unsqueeze", m.turned(), m.constant([0]))
    ),
    "a bias after": lambda m: m.op("Add", m.times(m.turned()), m.floats(N)),
    "gemm": lambda m: m.gemm(),
    "gemm with a bias": lambda m: m.gemm(m.floats(N)),
    "gemm with a row": lambda m: m.gemm(m.floats(1, N)),
}
IN_F32 = {
    "a computed bias": lambda m: m.gemm(m.input(N)),
    "alpha": lambda m: m.gemm(alpha=0.5),
    "alpha and beta": lambda m: m.gemm(m.floats(N), alpha=2.0, beta=-0.5),
    "a scalar": lambda m: m.gemm(m.floats()),
    "a column": lambda m: m.gemm(m.input(M, 1), beta=3.0),
    "a matrix": lambda m: m.gemm(m.floats(M, N)),
    "transA": lambda m: m.op("Gemm", m.input(K, M), m.weight(), m.floats(N), transA=1, transB=1),
    "A as C": lambda m: m.op("Gemm", x := m.input(M, K), m.weight((K, K)), x, transB=1),
}


@pytest.mark.parametrize("name", MIRRORED | IN_F32)
def test_every_way_to_a_product(name):
    model = Model()
    check(model, (MIRRORED | IN_F32)[name](model))


@pytest.mark.parametrize("name", MIRRORED)
def test_in_f16(name):
    model = Model(np.float16)
    check(model, MIRRORED[name](model), 1e-3)


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize("grid", [{}, {"block": 0, "axis": 0}, {"block": 0, "axis": None}])
@pytest.mark.parametrize("codes", ["int2", "uint2", "int4", "uint4", "int8", "uint8"])
def test_every_type_and_grid(codes, grid, zero):
    model = Model()
    weight = model.weight(codes=codes, zero=zero, **grid)
    output = model.op("Gemm", model.input(M, K), weight, transB=1)
    check(model, output, opset=25 if "2" in codes else 21, precision="f32")


def test_a_cast_on_the_way():
    model = Model()
    cast = model.op("Cast", model.weight(dtype=np.float16), to=TensorProto.FLOAT)
    check(model, model.times(model.op("Transpose", cast)), 1e-3)


def test_the_setting_chooses_the_precision():
    model = Model()
    graph = model.graph(model.times(model.turned()))
    exact, rounded = (start(graph, precision=p).run(None, model.feed)[0] for p in ("f32", "int8"))
    assert 1e-3 < error(rounded, exact) < 1e-2


def per_feature(m, **how):
    return m.plain(axis=1, block=0, codes="int8", **how)


def test_constants_of_an_outer_graph():
    """The runtime alone fails as it fuses these."""
    m = Model()
    output = m.times(m.plain())
    branch, m.nodes = helper.make_graph(m.nodes, "branch", [], [info(output, "f")]), []
    m.feed["flag"] = np.array(True)
    check(m, m.op("If", "flag", then_branch=branch, else_branch=branch))


@pytest.mark.parametrize("level", [None, "1"])
@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.times(m.plain()),
        lambda m: m.times(m.plain(codes="uint8", zero=True), 2, M),
        lambda m: m.times(m.plain(block=48)),
        lambda m: m.times(m.plain(block=8)),
        lambda m: m.times(m.plain(axis=1, block=16)),
        lambda m: m.times(m.plain(block=0)),
        lambda m: m.times(m.plain(axis=None, block=0)),
        lambda m: m.times(per_feature(m)),
        lambda m: m.times(m.turned(axis=0, block=0, codes="int8", zero=True)),
        lambda m: m.times(m.turned(axis=None, block=0, codes="int8", zero=True), 2, M),
        lambda m: m.op("Add", m.times(m.plain()), m.floats(N)),
        lambda m: m.op("Relu", m.times(m.plain())),
        lambda m: m.op("Neg", m.op("Relu", m.times(m.plain()))),
        lambda m: m.op("Neg", m.op("Relu", m.op("Add", m.times(m.plain()), m.floats(N)))),
        lambda m: m.op("Gemm", m.input(M, K), m.plain(), alpha=2.0),
        lambda m: m.op("Gemm", m.input(M, K), m.plain(), m.floats(1, N)),
        lambda m: m.op("Gemm", m.input(M, K), m.plain(), m.input(N)),
        lambda m: m.op("Gemm", m.input(K, M), m.plain(), transA=1),
        lambda m: m.op("Gemm", m.input(M, K), m.weight(axis=0, block=0, codes="int8"), transB=1),
        lambda m: m.op("Add", m.times(w := m.plain()), m.times(w)),
    ],
)
def test_int8_only_where_the_runtime_takes_it(build, level):
    model = Model()
    graph = model.graph(build(model))
    (exact,) = ReferenceEvaluator(model_of(graph)).run(None, model.feed)
    settings = {"session.qdq_matmulnbits_accuracy_level": level}
    ours, builtin = (start(graph, plugin=p, settings=settings) for p in (True, False))
    errors = [error(session.run(None, model.feed)[0], exact) for session in (ours, builtin)]
    assert (errors[0] > 1e-3) == (errors[1] > 1e-3) and errors[0] < 2e-2


def quantized(m, x):
    scale = m.constant(np.float32(0.05)), m.constant(np.uint8(128))
    return m.op("DequantizeLinear", m.op("QuantizeLinear", x, *scale), *scale)


def with_computed_scale(m):
    output = m.times(m.turned())
    m.feed["c1"] = m.constants.pop("c1")
    return [output]


LEFT = {
    "a weight that is put out": lambda m: [m.times(w := m.turned()), w],
    "two readers": lambda m: [m.times(w := m.turned()), m.op("Neg", w)],
    "a change on the way": lambda m: [m.times(m.op("Neg", m.turned()))],
    "a computed scale": with_computed_scale,
    "a weight on the left": lambda m: [m.op("MatMul", m.weight(), m.input(K, M))],
    "a stack": lambda m: [m.times(m.weight((2, K, N)), 2, M)],
    "blocks that do not fold": lambda m: [m.times(m.reshape(m.weight(block=48), K, N))],
    "quantized activations": lambda m: [m.op("MatMul", quantized(m, m.input(M, K)), m.turned())],
    "a wrong scale": lambda m: [
        m.times(m.op("DequantizeLinear", m.constant(np.ones((K, N), "b")), m.floats(N - 1)))
    ],
}


@pytest.mark.parametrize("name", LEFT)
def test_other_weights_are_left_to_the_runtime(name):
    model = Model()
    graph = model.graph(*LEFT[name](model))
    assert outcome(graph, model.feed, precision="int8") == outcome(graph, model.feed, plugin=False)


def test_a_tied_embedding_and_several_layers():
    model = Model()
    table = model.weight()
    model.feed["ids"] = np.array([3, 1, 4])
    x = model.op("Gather", table, "ids")
    for _ in range(3):
        x = model.op("Tanh", model.op("MatMul", x, model.turned(shape=(K, K))))
    output = model.op("MatMul", x, model.op("Transpose", table))
    check(model, output, 1e-5)
    assert taken(start(model.graph(output))).count("MatMul") == 4


def test_branches_whose_values_have_the_same_names():
    model, branches = Model(), {}
    x = model.input(M, K)
    for name in ("then_branch", "else_branch"):
        output = model.op("Gemm", x, model.weight(), model.floats(N), transB=1)
        branches[name] = helper.make_graph(model.nodes, name, [], [info(output, "f")])
        model.nodes = []
    output = model.op("If", "flag", **branches)
    for flag in (True, False):
        model.feed["flag"] = np.array(flag)
        check(model, output)


def test_empty_and_wrong_inputs():
    model = Model()
    session = start(model.graph(model.gemm(model.input(M, N))))
    none = {"x0": np.zeros((0, N), "f"), "x1": np.zeros((0, K), "f")}
    assert session.run(None, none)[0].shape == (0, N)
    with pytest.raises(Exception, match=r'Gemm node "Gemm1": C does not broadcast to \[3, 48\]'):
        session.run(None, model.feed | {"x0": np.zeros((2, N), "f")})
    with pytest.raises(Exception, match="length 63, not K = 64"):
        session.run(None, model.feed | {"x1": np.zeros((M, K - 1), "f")})

"""The plug-in against ONNX Runtime's own MatMulNBits. NIBFOLD_PLUGIN is its path."""

import itertools
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

INPUTS = ("B", "scales", "zero_points", "g_idx", "bias")
PLUGIN, PROVIDER = os.environ["NIBFOLD_PLUGIN"], "NibfoldExecutionProvider"
ROUTE = None

ort.register_execution_provider_library("nibfold", PLUGIN)


@pytest.fixture(autouse=True, params=["custom op", "provider"])
def route(request, monkeypatch):
    monkeypatch.setitem(globals(), "ROUTE", request.param)
    return request.param


def info(name, dtype, shape=None):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def model_of(graph, imports=True):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)][: 1 + imports]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def start(graph, plugin=True, precision=None, threads=2, imports=True, optimized="", settings=()):
    model = model_of(graph, imports)
    options, providers = ort.SessionOptions(), ["CPUExecutionProvider"]
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.optimized_model_filepath = str(optimized)
    if plugin and ROUTE == "custom op":
        options.register_custom_ops_library(PLUGIN)
    elif plugin:
        options.add_provider_for_devices(
            [d for d in ort.get_ep_devices() if d.ep_name == PROVIDER], {}
        )
        providers = None
    for key, value in [*settings, *([("nibfold.precision", precision)] if precision else [])]:
        options.add_session_config_entry(key, value)
    return ort.InferenceSession(
        model.SerializeToString(), options, providers, enable_fallback=False
    )


def pack(fields, bits):
    per_byte = 8 // bits
    padding = [(0, 0)] * (fields.ndim - 1) + [(0, -fields.shape[-1] % per_byte)]
    groups = np.pad(fields, padding, constant_values=1).reshape(*fields.shape[:-1], -1, per_byte)
    return (groups << (bits * np.arange(per_byte))).sum(-1).astype(np.uint8)


class Layer:
    """One node, with its weight worked out in double."""

    def __init__(
        self,
        bits=4,
        zeros="none",
        g_idx=False,
        bias=False,
        dtype=np.float32,
        n=37,
        k=96,
        block=32,
        level=0,
    ):
        rng = self.rng = np.random.default_rng(1)
        groups = -(-k // block)
        codes = rng.integers(0, 1 << bits, (n, groups, block))
        scales = (rng.uniform(-1, 1, (n, groups)) / (1 << bits)).astype(dtype)
        self.constants = {"B": pack(codes, bits), "scales": scales}
        offsets, group = np.full((n, groups), 1 << bits - 1), np.arange(k) // block
        if zeros == "packed":
            offsets = rng.integers(0, 1 << bits, (n, groups))
            self.constants["zero_points"] = pack(offsets, bits)
        if zeros == "float":
            offsets = self.constants["zero_points"] = rng.uniform(0, 1 << bits, (n, groups)).astype(
                dtype
            )
        if g_idx:
            group = self.constants["g_idx"] = rng.permutation(group).astype(np.int32)
        if bias:
            self.constants["bias"] = rng.normal(size=n).astype(dtype)
        self.weight = (codes.reshape(n, -1)[:, :k] - offsets[:, group].astype(float)) * scales[
            :, group
        ]
        self.attributes = dict(K=k, N=n, bits=bits, block_size=block, accuracy_level=level)
        self.dtype, self.shape, self.variables, self.nodes = dtype, None, {}, []

    def node(self, output="Y"):
        names = [name if name in self.constants | self.variables else "" for name in INPUTS]
        while not names[-1]:
            names.pop()
        return helper.make_node(
            "MatMulNBits", ["A", *names], [output], "fc", domain="com.microsoft", **self.attributes
        )

    def graph(self):
        inputs = [info("A", self.dtype, self.shape)]
        inputs += [info(name, value.dtype, value.shape) for name, value in self.variables.items()]
        nodes = self.nodes or [self.node()]
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        outputs = [info(nodes[-1].output[0], self.dtype)]
        return helper.make_graph(nodes, "g", inputs, outputs, constants)

    def session(self, **how):
        return start(self.graph(), **how)

    def input(self, *batch):
        return self.rng.normal(size=(*batch, self.attributes["K"])).astype(self.dtype)

    def run(self, a, **how):
        return self.session(**how).run(None, {"A": a, **self.variables})[0]

    def exact(self, a):
        return a.astype(float) @ self.weight.T + (self.constants | self.variables).get("bias", 0)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


FORMS = [
    (bits, zeros, g_idx)
    for bits, zeros, g_idx in itertools.product((2, 4, 8), ("none", "packed", "float"), (0, 1))
    if not (g_idx and (bits == 2 or (bits, zeros) == (4, "packed")))
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("bits, zeros, g_idx", FORMS)
def test_every_form(bits, zeros, g_idx, bias, dtype):
    layer = Layer(bits, zeros, g_idx, bias, dtype, k=96 if g_idx else 83)
    a, tolerance = layer.input(2, 3), 1e-6 if dtype == np.float32 else 2e-3
    y = layer.run(a)
    assert y.dtype == dtype and error(y, layer.exact(a)) < tolerance
    # The built-in operator lacks the other forms.
    plain = not g_idx and zeros != "float" and (bits, dtype) != (2, np.float16)
    if plain or bits == 4:
        assert error(y, layer.run(a, plugin=False)) < 2 * tolerance


@pytest.mark.parametrize("block", [16, 64, 128, 256, 512])
def test_block_sizes(block):
    layer = Layer(zeros="packed", n=70, k=700, block=block, level=4)
    a = layer.input(70)
    assert error(layer.run(a), layer.exact(a)) < 1e-2


@pytest.mark.parametrize("batch", [(), (1,), (0,), (2, 0, 3), (2, 1, 3, 1, 1, 2, 1, 1, 2)])
def test_any_rank_and_empty_batches(batch):
    layer = Layer(bias=True)
    a = layer.input(*batch)
    y, builtin = layer.run(a), layer.run(a, plugin=False)
    assert y.shape == builtin.shape == (*batch, 37)
    np.testing.assert_allclose(y, builtin, atol=2e-5)


@pytest.mark.parametrize(
    "level, setting, least, most",
    [
        (0, None, 0, 1e-6),
        (1, None, 0, 1e-6),
        (3, None, 0, 1e-6),
        (4, None, 1e-3, 1e-2),
        (4, "f32", 0, 1e-6),
        (4, "int16", 3e-6, 1e-4),
        (1, "int16", 3e-6, 1e-4),
        (1, "int8", 1e-3, 1e-2),
    ],
)
def test_precision(level, setting, least, most):
    layer = Layer(level=level)
    a = layer.input(8)
    assert least <= error(layer.run(a, precision=setting), layer.exact(a)) < most


@pytest.mark.parametrize("form", [{"zeros": "float"}, {"g_idx": True}, {"zeros": "packed"}])
def test_int8_only_where_the_runtime_takes_it(form):
    layer = Layer(level=4, **form)
    a = layer.input(8)
    ours, builtin = (error(layer.run(a, plugin=p), layer.exact(a)) for p in (True, False))
    assert (ours > 1e-3) == (builtin > 1e-3)


def test_other_ops_of_the_domain_and_a_computed_bias():
    layer = Layer(bias=True)
    layer.variables["bias"] = layer.constants.pop("bias")
    layer.nodes = [layer.node(), helper.make_node("FastGelu", ["Y"], ["Z"], domain="com.microsoft")]
    a = layer.input(4)
    assert error(layer.run(a), layer.run(a, plugin=False)) < 1e-5


def test_concurrent_runs_and_thread_counts_give_the_same_bits():
    layer = Layer(n=1024, k=1024, level=4)
    inputs = [layer.input(rows) for rows in (1, 3, 70, 1, 40) * 8]
    serial, shared = layer.session(threads=1), layer.session(threads=3)
    with ThreadPoolExecutor(4) as callers:
        outputs = list(callers.map(lambda a: shared.run(None, {"A": a})[0], inputs))
    for a, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, serial.run(None, {"A": a})[0])


@pytest.mark.parametrize("shape", [["batch", 5, 96], [None, None, 96], [96], [2, "rows", None]])
def test_shapes_are_inferred(shape):
    layer = Layer(bias=True)
    layer.shape = shape
    layer.nodes = [layer.node(), helper.make_node("Relu", ["Y"], ["Z"])]
    ours = layer.session()
    for length, expected in zip(ours.get_outputs()[0].shape, [*shape[:-1], 37], strict=True):
        assert length == expected if expected else not isinstance(length, int)
    a = layer.input(*[2, 5][: len(shape) - 1])
    assert error(ours.run(None, {"A": a})[0], np.maximum(layer.exact(a), 0)) < 1e-6


def test_neighbours_are_still_fused(tmp_path):
    layer = Layer(n=96)
    layer.shape = ["batch", "rows", 96]
    layer.constants |= {"gamma": np.ones(96, np.float32), "beta": np.ones(96, np.float32)}
    layer.nodes = [
        layer.node(),
        helper.make_node("Add", ["A", "Y"], ["S"]),
        helper.make_node("LayerNormalization", ["S", "gamma", "beta"], ["Z"]),
    ]
    layer.session(optimized=tmp_path / "a.onnx")
    kinds = [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node]
    assert kinds == ["MatMulNBits", "SkipLayerNormalization"]


def test_a_model_that_does_not_import_the_domain(route):
    nodes = [
        helper.make_node("Transpose", ["a"], ["t"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["t", "a"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "g", [info("a", "f", [2, 3, 3])], [info("y", "f")])
    if route == "custom op":  # the limit that the manual states
        with pytest.raises(Exception, match="FusedMatMul.* is not a registered"):
            start(graph, imports=False)
    session = start(graph, imports=route == "custom op")
    assert (session.run(None, {"a": np.ones((2, 3, 3), "f")})[0] == 3).all()


def is_int16(actual, expected):
    """Only nibfold has that precision."""
    return 3e-6 < error(actual, expected) < 1e-4


@pytest.mark.parametrize("settings", [(), [("session.disable_prepacking", "1")]])
def test_weights_of_an_outer_graph(settings):
    layer = Layer(zeros="float", g_idx=True, bias=True)
    branches = {
        f"{name}_branch": helper.make_graph([layer.node(name)], name, [], [info(name, "f")])
        for name in ("then", "else")
    }
    layer.nodes = [helper.make_node("If", ["flag"], ["Y"], **branches)]
    layer.variables["flag"] = np.array(True)
    session, a = layer.session(precision="int16", settings=settings), layer.input(4)
    for flag in (True, False, True):
        assert is_int16(session.run(None, {"A": a, "flag": np.array(flag)})[0], layer.exact(a))


def test_constants_that_other_nodes_read_too():
    layer = Layer(zeros="packed")
    twin = layer.node("second")
    twin.name = "twin"
    layer.nodes = [
        layer.node("first"),
        twin,
        helper.make_node("Gather", ["scales", "index"], ["column"], axis=1),
        helper.make_node("Sum", ["first", "second", "column"], ["Y"]),
    ]
    layer.variables["index"], a = np.array(1), layer.input(4)
    expected = 2 * layer.exact(a) + layer.constants["scales"][:, 1]
    assert is_int16(layer.run(a, precision="int16"), expected)


def test_a_weight_that_changes_between_runs(route):
    layer = Layer(n=600, k=1024)
    codes = layer.variables["B"] = layer.constants.pop("B")
    session, a = layer.session(precision="int16"), layer.input(2)
    for _ in range(3):
        y, exact = session.run(None, {"A": a, "B": codes})[0], layer.exact(a)
        assert is_int16(y, exact) if route == "custom op" else error(y, exact) < 1e-6
        step = int(codes[-1, -1, -1] ^ 0x80) // 16 - int(codes[-1, -1, -1]) // 16
        codes[-1, -1, -1] ^= 0x80
        layer.weight[-1, -1] += step * layer.constants["scales"][-1, -1]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="sets a thread's affinity")
def test_a_caller_on_one_core_still_has_the_whole_pool():
    layer, cores = Layer(n=2048, k=2048), os.sched_getaffinity(0)
    session = layer.session(settings=[("session.intra_op.allow_spinning", "0")])
    a, others = layer.input(128), time.process_time() - time.thread_time()
    os.sched_setaffinity(0, {min(cores)})
    try:
        start_time = time.thread_time()
        for _ in range(10):
            session.run(None, {"A": a})
    finally:
        os.sched_setaffinity(0, cores)
    assert (
        time.process_time() - time.thread_time() - others > (time.thread_time() - start_time) / 10
    )


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="counts threads through /proc")
def test_no_second_pool():
    layer = Layer(n=2048, k=2048)
    session, a = layer.session(), layer.input(64)
    before = set(os.listdir("/proc/self/task"))
    session.run(None, {"A": a})
    assert set(os.listdir("/proc/self/task")) <= before


def reshaped(name, how):
    return lambda x: x.constants.update({name: np.ascontiguousarray(how(x.constants[name]))})


def outcome(layer, a, **how):
    try:
        return layer.run(a, **how).tobytes()
    except Exception as refusal:
        return str(refusal)


@pytest.mark.parametrize(
    "form, change, words",
    [
        ({}, lambda x: x.attributes.update(bits=3), "3 bits"),
        ({}, lambda x: x.attributes.update(block_size=24), "not a power of two"),
        ({}, lambda x: x.attributes.update(weight_prepacked=1), "prepacked"),
        ({}, reshaped("B", np.ravel), "B does not have the shape"),
        ({}, reshaped("scales", np.transpose), r"scales does not have the shape \[37, 3\]"),
        ({}, reshaped("scales", np.atleast_3d), "scales does not"),
        ({"zeros": "packed"}, reshaped("zero_points", np.transpose), r"zero_points .* \[37, 2\]"),
        ({"zeros": "packed"}, reshaped("zero_points", lambda z: z[:0, 0]), "zero_points does not"),
        ({"zeros": "float"}, reshaped("zero_points", np.transpose), r"zero_points .* \[37, 3\]"),
        ({"g_idx": True}, reshaped("g_idx", np.atleast_2d), "g_idx does not"),
        ({"g_idx": True, "zeros": "packed"}, lambda x: None, "ignores packed zero_points"),
        ({"g_idx": True, "zeros": "float", "bits": 2}, lambda x: None, "2 bits otherwise"),
        ({"bias": True}, reshaped("bias", np.atleast_2d), "bias does not"),
    ],
)
def test_other_nodes_are_left_to_the_runtime_or_else_refused(form, change, words, route):
    layer = Layer(**form)
    change(layer)
    if route == "provider":
        a = layer.input(3)
        assert outcome(layer, a, precision="int16") == outcome(layer, a, plugin=False)
    else:
        with pytest.raises(Exception, match=f'nibfold: MatMulNBits node "fc": .*{words}'):
            layer.session()


@pytest.mark.parametrize(
    "change, words",
    [
        (reshaped("B", lambda b: b.swapaxes(0, 1)), r"B does not have the shape \[37, 3, 16\]"),
        (lambda x: x.attributes.update(K=200), r"B does not have the shape \[37, 7, 16\]"),
        (lambda x: x.constants.update(g_idx=np.full(83, 3, "i")), r"g_idx\[0\] = 3"),
        (lambda x: x.constants.update(g_idx=np.int32([0] * 95 + [-1])), r"g_idx\[95\] = -1"),
    ],
)
def test_what_is_wrong_fails_at_load(change, words):
    layer = Layer(k=83)
    change(layer)
    with pytest.raises(Exception, match=f'nibfold: MatMulNBits node "fc": .*{words}'):
        layer.session()


def test_flat_parts_run_and_computed_ones_are_checked():
    layer = Layer(zeros="packed")
    for name in ("scales", "zero_points"):
        reshaped(name, np.ravel)(layer)
    a = layer.input(3)
    assert is_int16(layer.run(a, precision="int16"), layer.exact(a))
    layer.variables["scales"] = layer.constants.pop("scales").reshape(3, 37)
    with pytest.raises(Exception, match="scales.* shape"):
        layer.run(a)


def test_bad_settings_and_inputs_are_named():
    layer = Layer()
    layer.constants["zero_points"] = np.zeros(37, np.int16)
    with pytest.raises(Exception, match="zero_points has ONNX type 5|tensor.int16.* is invalid"):
        layer.session()
    with pytest.raises(Exception, match='nibfold.precision is "int4"'):
        Layer().session(precision="int4")
    with pytest.raises(Exception, match="length 95, not K = 96"):
        Layer().run(np.zeros((2, 95), np.float32))


def test_the_manuals_samples(route, tmp_path):
    """In a process of their own, since a provider is registered only once."""
    text = (Path(__file__).parents[3] / "docs/onnxruntime.md").read_text()
    provider, custom_op, setting = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    layer = Layer()
    a = layer.input(3)
    onnx.save(model_of(layer.graph()), tmp_path / "model.onnx")
    np.save(tmp_path / "a.npy", a)
    (tmp_path / "build").symlink_to(Path(PLUGIN).parent)
    start = provider if route == "provider" else "import onnxruntime\n" + custom_op
    run = 'onnxruntime.InferenceSession("model.onnx", options).run(None, {"A": np.load("a.npy")})'
    script = f'import numpy as np\n{start}{setting}np.save("y.npy", {run}[0])'
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert 2e-6 < error(np.load(tmp_path / "y.npy"), layer.exact(a)) < 1e-4  # so it was int16

"""The plug-in against ONNX Runtime's own MatMulNBits."""

import contextlib
import ctypes
import itertools
import os
import platform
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
from sessions import PLUGIN, error, info, model_of, options_for, outcome, pack, start, taken

INPUTS = ("B", "scales", "zero_points", "g_idx", "bias")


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


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
def test_a_saved_session_runs_with_and_without_the_plugin(name, tmp_path):
    layer = Layer(zeros="packed", bias=True)
    layer.session(optimized=tmp_path / name)
    a = layer.input(3)
    for plugin in (True, False):
        again = ort.InferenceSession(tmp_path / name, options_for(plugin, "int16"))
        y = again.run(None, {"A": a})[0]
        assert is_int16(y, layer.exact(a)) if plugin else error(y, layer.exact(a)) < 1e-6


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


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="measures through glibc and /proc")
def test_a_shared_weight_is_packed_once(tmp_path):
    layer = Layer(n=2048, k=4096)
    layer.nodes = [layer.node(f"y{i}") for i in range(16)]
    for i, node in enumerate(layer.nodes):
        node.name, node.input[0] = f"fc{i}", f"a{i}"
    layer.nodes[:0] = [helper.make_node("Elu", ["A"], [f"a{i}"], alpha=1.0 + i) for i in range(16)]
    layer.nodes.append(helper.make_node("Sum", [f"y{i}" for i in range(16)], ["Y"]))
    onnx.save(model_of(layer.graph()), tmp_path / "model.onnx")
    before = resident_bytes()
    session = ort.InferenceSession(tmp_path / "model.onnx", options_for())
    assert taken(session) == ["MatMulNBits"] * 16
    assert resident_bytes() - before < 4 * layer.constants["B"].nbytes


def test_weights_that_only_look_alike_are_kept_apart():
    """Each branch has constants of its own, with the same names and all but one value."""
    layers, branches = {True: Layer(), False: Layer()}, {}
    layers[False].constants["scales"][-1, -1] *= 2
    layers[False].weight[-1, -32:] *= 2
    for name, layer in zip(("then", "else"), layers.values(), strict=True):
        constants = layer.graph().initializer
        branch = helper.make_graph([layer.node(name)], name, [], [info(name, "f")], constants)
        branches[f"{name}_branch"] = branch
    inputs, a = [info("A", "f"), info("flag", bool, [])], layer.input(4)
    choice = helper.make_node("If", ["flag"], ["Y"], **branches)
    session = start(helper.make_graph([choice], "g", inputs, [info("Y", "f")]), precision="int16")
    for flag, layer in layers.items():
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


def test_a_weight_that_changes_between_runs():
    layer = Layer(n=600, k=1024)
    codes = layer.variables["B"] = layer.constants.pop("B")
    session, a = layer.session(precision="int16"), layer.input(2)
    for _ in range(3):
        y, exact = session.run(None, {"A": a, "B": codes})[0], layer.exact(a)
        assert error(y, exact) < 1e-6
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


def emptied(layer):
    layer.attributes["N"] = 0
    layer.constants = {name: part[:0] for name, part in layer.constants.items()}


@pytest.mark.parametrize(
    "form, change, words",
    [
        ({}, lambda x: x.attributes.update(bits=3), "3 bits"),
        ({}, lambda x: x.attributes.update(block_size=24), "not a power of two"),
        ({}, lambda x: x.attributes.update(weight_prepacked=1), "prepacked"),
        ({}, reshaped("B", np.ravel), "B does not have the shape"),
        ({}, reshaped("scales", np.transpose), r"scales does not have the shape \[37, 3\]"),
        ({}, reshaped("scales", np.atleast_3d), "scales does not"),
        ({}, lambda x: x.variables.update(B=x.constants.pop("B")), "not a constant"),
        ({}, lambda x: x.constants.update(zero_points=np.zeros(37, "i")), "neither uint8"),
        ({}, emptied, "N is 0"),
        ({"zeros": "packed"}, reshaped("zero_points", np.transpose), r"zero_points .* \[37, 2\]"),
        ({"zeros": "packed"}, reshaped("zero_points", lambda z: z[:0, 0]), "zero_points does not"),
        ({"zeros": "float"}, reshaped("zero_points", np.transpose), r"zero_points .* \[37, 3\]"),
        ({"g_idx": True}, reshaped("g_idx", np.atleast_2d), "g_idx does not"),
        ({"g_idx": True, "zeros": "packed"}, lambda x: None, "ignores packed zero_points"),
        ({"g_idx": True, "zeros": "float", "bits": 2}, lambda x: None, "2 bits otherwise"),
    ],
)
def test_other_nodes_are_left_to_the_runtime_and_the_log_says_why(form, change, words, capfd):
    layer = Layer(**form)
    change(layer)
    feed = {"A": layer.input(3), **layer.variables}
    builtin = outcome(layer.graph(), feed, plugin=False)
    assert outcome(layer.graph(), feed, precision="int16") == builtin
    if "Type Error" in builtin or "INVALID_GRAPH" in builtin:  # no provider is asked
        return
    options = options_for()
    options.log_severity_level = 1
    with contextlib.suppress(Exception):
        ort.InferenceSession(model_of(layer.graph()).SerializeToString(), options)
    assert re.search(f'MatMulNBits node "fc": .*{words}.* left to', capfd.readouterr().err)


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
    with pytest.raises(Exception, match='nibfold.nodes is "some"'):
        Layer().session(nodes="some")
    with pytest.raises(Exception, match='nibfold.precision is "int4"'):
        Layer().session(precision="int4")
    with pytest.raises(Exception, match="length 95, not K = 96"):
        Layer().run(np.zeros((2, 95), np.float32))


def test_the_manuals_samples(tmp_path):
    """In a process of their own, since a provider is registered only once."""
    text = (Path(__file__).parents[3] / "docs/onnxruntime.md").read_text()
    samples = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    layer = Layer()
    a = layer.input(3)
    onnx.save(model_of(layer.graph()), tmp_path / "model.onnx")
    np.save(tmp_path / "a.npy", a)
    (tmp_path / "build").symlink_to(Path(PLUGIN).parent)
    run = 'onnxruntime.InferenceSession("model.onnx", options).run(None, {"A": np.load("a.npy")})'
    script = f'import numpy as np\n{samples}np.save("y.npy", {run}[0])'
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert 2e-6 < error(np.load(tmp_path / "y.npy"), layer.exact(a)) < 1e-4  # so it was int16

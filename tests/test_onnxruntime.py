"""The plug-in against ONNX Runtime's own MatMulNBits. NIBFOLD_PLUGIN is its path."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

INPUTS = ("B", "scales", "zero_points", "g_idx", "bias")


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
        self.dtype, self.variables, self.after = dtype, {}, []

    def session(self, plugin=True, precision=None, threads=2):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        names = [name if name in self.constants | self.variables else "" for name in INPUTS]
        while not names[-1]:
            names.pop()
        node = helper.make_node(
            "MatMulNBits", ["A", *names], ["Y"], "fc", domain="com.microsoft", **self.attributes
        )
        inputs = [helper.make_tensor_value_info("A", element, None)]
        for name, value in self.variables.items():
            inputs.append(
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
                )
            )
        output = helper.make_tensor_value_info("Z" if self.after else "Y", element, None)
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph([node, *self.after], "g", inputs, [output], constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        if plugin:
            options.register_custom_ops_library(os.environ["NIBFOLD_PLUGIN"])
        if precision:
            options.add_session_config_entry("nibfold.precision", precision)
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def input(self, *batch):
        return self.rng.normal(size=(*batch, self.attributes["K"])).astype(self.dtype)

    def run(self, a, **how):
        return self.session(**how).run(None, {"A": a, **self.variables})[0]

    def exact(self, a):
        return a.astype(float) @ self.weight.T + (self.constants | self.variables).get("bias", 0)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


FORMS = itertools.product(
    (2, 4, 8), ("none", "packed", "float"), (False, True), (False, True), (np.float32, np.float16)
)


@pytest.mark.parametrize("bits, zeros, g_idx, bias, dtype", list(FORMS))
def test_every_form(bits, zeros, g_idx, bias, dtype):
    layer = Layer(bits, zeros, g_idx, bias, dtype, k=96 if g_idx else 83)
    a, tolerance = layer.input(2, 3), 1e-6 if dtype == np.float32 else 2e-3
    y = layer.run(a)
    assert y.dtype == dtype and error(y, layer.exact(a)) < tolerance
    # The built-in operator refuses the other forms, or ignores packed zero points beside g_idx.
    plain = not g_idx and zeros != "float" and (bits, dtype) != (2, np.float16)
    if plain or bits == 4 and zeros != "packed":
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


def test_other_ops_of_the_domain_and_a_computed_bias():
    layer = Layer(bias=True)
    layer.variables["bias"] = layer.constants.pop("bias")
    layer.after = [helper.make_node("FastGelu", ["Y"], ["Z"], domain="com.microsoft")]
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


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="counts threads through /proc")
def test_no_second_pool():
    layer = Layer(n=2048, k=2048)
    session, a = layer.session(), layer.input(64)
    before = set(os.listdir("/proc/self/task"))
    session.run(None, {"A": a})
    assert set(os.listdir("/proc/self/task")) <= before


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda x: x.variables.update(B=x.constants.pop("B")), "B is not a constant"),
        (lambda x: x.attributes.update(bits=3), "3 bits"),
        (lambda x: x.attributes.update(block_size=24), "not a power of two"),
        (lambda x: x.attributes.update(N=38), "bias is not a vector of N = 38"),
        (lambda x: x.attributes.update(K=200), "codes has 1776 bytes, not 4144"),
        (lambda x: x.attributes.update(weight_prepacked=1), "prepacked"),
        (
            lambda x: x.constants.update(zero_points=np.zeros(37, np.int16)),
            "zero_points has ONNX type 5",
        ),
        (lambda x: x.constants.update(g_idx=np.full(96, 3, np.int32)), r"g_idx\[0\] = 3"),
    ],
)
def test_what_cannot_run_fails_at_load(change, words):
    layer = Layer(bias=True)
    change(layer)
    with pytest.raises(Exception, match=f'nibfold: MatMulNBits node "fc": .*{words}'):
        layer.session()


def test_bad_settings_and_inputs_are_named():
    with pytest.raises(Exception, match='nibfold.precision is "int4"'):
        Layer().session(precision="int4")
    with pytest.raises(Exception, match="length 95, not K = 96"):
        Layer().run(np.zeros((2, 95), np.float32))

"""Small ONNX models, and what ONNX Runtime makes of them."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

M, K, N = 3, 64, 48


class Builder:
    def __init__(self, dtype=np.float32, opset=21):
        self.rng, self.dtype, self.opset = np.random.default_rng(4), dtype, opset
        self.nodes, self.constants, self.inputs, self.count = [], [], [], 0

    def info(self, name, shape=None, dtype=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return helper.make_tensor_value_info(name, element, shape)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def input(self, *shape, dtype=None):
        self.inputs.append(self.info(self.name("x"), shape, dtype))
        return self.inputs[-1].name

    def constant(self, values, name=None):
        self.constants.append(numpy_helper.from_array(np.asarray(values), name or self.name("c")))
        return self.constants[-1].name

    def floats(self, *shape):
        return self.constant(self.rng.normal(size=shape).astype(self.dtype))

    def op(self, op_type, *inputs, name=None, **attributes):
        name = name or self.name(op_type)
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def parts(self, shape=(N, K), axis=1, block=32, codes="int4", zero=False, name="w"):
        """DequantizeLinear's inputs and attributes. With no axis, it has one scale."""
        dtype = np.dtype(getattr(ml_dtypes, codes, codes))
        limits, grid = ml_dtypes.iinfo(dtype), list(shape)
        if block:
            grid[axis] = -(-shape[axis] // block)
        else:
            grid = [] if axis is None else [shape[axis]]

        def integers(shape):
            return self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)

        scale = np.asarray(self.rng.uniform(0.5, 1, grid) / limits.max, self.dtype)
        inputs = [self.constant(integers(shape), name), self.constant(scale, f"{name}_s")]
        inputs += [self.constant(integers(grid), f"{name}_z")] if zero else []
        return inputs, {"axis": axis, "block_size": block or None}

    def weight(self, *args, **kwargs):
        inputs, attributes = self.parts(*args, **kwargs)
        return self.op("DequantizeLinear", *inputs, **attributes)

    def layer(self, **kwargs):
        turned = self.op("Transpose", self.weight(**kwargs), perm=[1, 0])
        return self.op("MatMul", self.input("rows", kwargs.get("shape", (N, K))[1]), turned)

    def subgraph(self, body):
        outer, self.nodes = self.nodes, []
        output = self.info(body())
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name("branch"), [], [output])

    def model(self, *outputs):
        outputs = [self.info(name) if isinstance(name, str) else name for name in outputs]
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(name, 1) for name in {n.domain for n in self.nodes} - {""}]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, ir_version=10, opset_imports=opsets)
        )

    def save(self, path, *outputs, **how):
        onnx.save(self.model(*outputs), path, **how)
        return path


def session(path, optimized=None):
    """In f32 throughout. With `optimized`, the runtime fuses, and saves its graph there."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if optimized:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def results(path, fuse=False):
    return outputs_of(session(path, fuse and Path(path).with_name("optimized.onnx")))


def default_session(path):
    """It saves its graph beside the model."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.optimized_model_filepath = str(Path(path).with_name("optimized.onnx"))
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def outputs_of(runner):
    outputs = []
    for truth in (False, True):
        rng, feed = np.random.default_rng(5), {}
        for info in runner.get_inputs():
            shape = [M if isinstance(n, str) else n for n in info.shape]
            kind = info.type[7:-1].replace("float16", "half").replace("float", "single")
            feed[info.name] = np.array(
                rng.normal(size=shape) if kind in "single half" else np.full(shape, truth), kind
            )
        outputs += runner.run(None, feed)
    return outputs


def default_distance(before, after):
    """As users run them."""
    pairs = zip(*(outputs_of(default_session(path)) for path in (before, after)), strict=True)
    return max(
        np.linalg.norm(a.astype(float) - b) / np.linalg.norm(a.astype(float)) for a, b in pairs
    )


def assert_same_results(before, after):
    """Both as written and once fused."""
    expected = results(before)
    for actual in (results(after), results(after, fuse=True)):
        for a, b in zip(expected, actual, strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            limit = 5e-3 if a.dtype == np.float16 else 1e-5
            assert np.linalg.norm(a.astype(float) - b) <= limit * np.linalg.norm(a.astype(float))


def op_types(path):
    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return list(walk(onnx.load(path, load_external_data=False).graph))


def fused_op_types(path):
    session(path, Path(path).with_name("optimized.onnx"))
    return op_types(Path(path).with_name("optimized.onnx"))

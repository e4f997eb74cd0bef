"""Sessions with and without the plug-in. NIBFOLD_PLUGIN is its path."""

import os

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

PLUGIN, PROVIDER = os.environ["NIBFOLD_PLUGIN"], "NibfoldExecutionProvider"
RELEASE = int(ort.__version__.split(".")[1])

ort.register_execution_provider_library("nibfold", PLUGIN)


def info(name, dtype, shape=None):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def graph_of(nodes, feed, outputs, constants=None, dtype=np.float32):
    """The inputs have the ranks of those in `feed`, and any lengths."""
    inputs = [info(name, value.dtype, [None] * value.ndim) for name, value in feed.items()]
    stored = [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    return helper.make_graph(nodes, "g", inputs, [info(name, dtype) for name in outputs], stored)


def model_of(graph, opset=21):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def options_for(plugin=True, precision=None, nodes="all", threads=2, optimized="", settings=()):
    """By default it takes all the nodes that it can, so that every CPU tests them."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.optimized_model_filepath = str(optimized)
    devices = ort.get_ep_devices()
    for name in [PROVIDER] * plugin + ["CPUExecutionProvider"]:
        options.add_provider_for_devices([d for d in devices if d.ep_name == name], {})
    entries = {"nibfold.precision": precision, "nibfold.nodes": nodes, **dict(settings)}
    for key, value in {"session.record_ep_graph_assignment_info": "1", **entries}.items():
        if value:
            options.add_session_config_entry(key, value)
    return options


def start(graph, opset=21, **how):
    model = model_of(graph, opset).SerializeToString()
    return ort.InferenceSession(model, options_for(**how), enable_fallback=False)


def taken(session):
    """The types of the nodes that the plug-in has."""
    parts = (p for p in session.get_provider_graph_assignment_info() if p.ep_name == PROVIDER)
    return sorted(node.op_type for part in parts for node in part.get_nodes())


def outcome(graph, feed, **how):
    """The bytes of the results, or the message of a failure."""
    try:
        return [(y.shape, y.tobytes()) for y in start(graph, **how).run(None, feed)]
    except Exception as refusal:
        return str(refusal)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def pack(fields, bits):
    per_byte = 8 // bits
    padding = [(0, 0)] * (fields.ndim - 1) + [(0, -fields.shape[-1] % per_byte)]
    groups = np.pad(fields, padding, constant_values=1).reshape(*fields.shape[:-1], -1, per_byte)
    return (groups << (bits * np.arange(per_byte))).sum(-1).astype(np.uint8)

"""Runs two models in default sessions of ONNX Runtime, on made-up inputs. It is a program of its
own, since the runtime aborts on some sound models."""

import itertools
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]
Results = list[tuple[str, NDArray[Any]]]

# Tried until the original runs: for free axes, and for the heads of a cache that leaves them open.
LENGTHS, HEADS = (4, 1, 32), (64, 128, 256, 32, 48, 80, 96, 112, 160, 192)
MOST_RUNS, MOST_SECONDS = 9, 1.0  # to time a model
_STEPS = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
_DATA_FILE = "session.optimized_model_external_initializers_file_name"


def _feed(graph: onnx.GraphProto, length: int, head: int, truth: bool) -> Feed:
    """Free axes get `length`, but a decoder's past is empty."""
    rng, feed = np.random.default_rng(truth), {}
    stored = {tensor.name for tensor in graph.initializer}
    for info in (info for info in graph.input if info.name not in stored):
        tensor = info.type.tensor_type
        if not tensor.elem_type:
            raise TypeError(f"its input {info.name} is not a tensor")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            d.dim_value if d.dim_value > 0 else 0 if _is_past(d.dim_param) else length
            for d in tensor.shape.dim
        ]
        if _has_open_heads(info):
            shape[-1] = head
        values: NDArray[Any]
        if dtype.kind == "f":
            values = rng.normal(size=shape)
        elif dtype.kind == "b":
            values = np.full(shape, truth)
        else:
            values = rng.integers("mask" in info.name or not shape, 2, shape)
        feed[info.name] = np.array(values, dtype)
    return feed


def _is_past(axis: str) -> bool:
    return axis.startswith("past") and "+" not in axis


def _has_open_heads(info: onnx.ValueInfoProto) -> bool:
    axes = info.type.tensor_type.shape.dim
    return len(axes) == 4 and _is_past(axes[2].dim_param) and axes[3].dim_value <= 0


def _dequantize_late(graph: onnx.GraphProto) -> None:
    """Of the nodes that are ready, the first runs. So these go last, in the order of need."""
    needed: dict[str, int] = {}
    for position, node in reversed(list(enumerate(graph.node))):
        on_the_way = node.op_type in _STEPS and node.output[0] in needed
        needed |= dict.fromkeys(node.input, needed[node.output[0]] if on_the_way else position)
    graph.node.sort(
        key=lambda node: (
            1 + needed.get(node.output[0], 0) if node.op_type == "DequantizeLinear" else 0
        )
    )


def _session(path: Path, scratch: Path | None) -> Any:  # noqa: ANN401
    """In its own order the runtime dequantizes every weight first, which takes 8 times the size of
    an int4 model. With a `scratch` folder the same graph dequantizes when nothing else can run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if scratch:
        optimized = Path(tempfile.mkdtemp(dir=scratch), "optimized.onnx")
        options.optimized_model_filepath = str(optimized)
        options.add_session_config_entry(_DATA_FILE, "data")
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        model, path = onnx.ModelProto.FromString(optimized.read_bytes()), optimized
        _dequantize_late(model.graph)
        path.write_bytes(model.SerializeToString())
        options.optimized_model_filepath = ""
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
    onnxruntime.set_seed(1)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _numbers(output: Any) -> Iterator[NDArray[Any]]:  # noqa: ANN401
    """An output may be a sequence or a map."""
    if isinstance(output, list):
        for item in output:
            yield from _numbers(item)
    else:
        array = np.asarray(list(output.values()) if isinstance(output, dict) else output)
        yield from [array] if array.dtype.kind in "fiub" else []


def _run(session: Any, feeds: list[Feed]) -> tuple[Results, float]:  # noqa: ANN401
    """With the least time of a run, in seconds."""
    results = [
        (info.name, array)
        for feed in feeds
        for info, output in zip(session.get_outputs(), session.run(None, feed), strict=True)
        for array in _numbers(output)
    ]
    marks = [time.perf_counter()]
    while len(marks) <= MOST_RUNS and marks[-1] - marks[0] < MOST_SECONDS:
        session.run(None, feeds[-1])
        marks.append(time.perf_counter())
    return results, float(min(np.diff(marks)))


def _reference(path: Path, scratch: Path | None) -> tuple[list[Feed], Results, float]:
    """With both values of any flag, so that both branches of an If run."""
    session, failures = _session(path, scratch), []
    graph = onnx.ModelProto.FromString(path.read_bytes()).graph
    heads = HEADS if any(map(_has_open_heads, graph.input)) else HEADS[:1]
    for length, head in itertools.product(LENGTHS, heads):
        feeds = [_feed(graph, length, head, truth) for truth in (False, True)]
        try:
            results, seconds = _run(session, feeds)
        except Exception as cause:  # the runtime's errors have no common base
            failures.append(cause)
            continue
        if not any(np.isfinite(array).any() for _, array in results):
            raise ValueError("it gives no finite number on made-up inputs")
        return feeds, results, seconds
    raise failures[0]


def _distance(old: NDArray[Any], new: NDArray[Any]) -> float:
    """Relative to the norm."""
    finite = np.isfinite(old)
    if old.shape != new.shape or not np.isfinite(new[finite]).all():
        return math.inf
    a, b = old[finite].astype(float), new[finite].astype(float)
    return float(np.linalg.norm(a - b) / (np.linalg.norm(a) or 1))


def trial(before: Path, after: Path, frugal: bool) -> Iterator[dict[str, Any]]:
    """Yields what is known after each model. A failure adds an `error`."""
    scratch = after.parent if frugal else None
    try:
        feeds, expected, seconds = _reference(before, scratch)
        yield {"before": seconds}
        results, seconds = _run(_session(after, scratch), feeds)
        pairs = zip(expected, results, strict=True)
        outputs = [(_distance(a, b), name, a.dtype.kind == "f") for (name, a), (_, b) in pairs]
        yield {"after": seconds, "outputs": outputs}
    except Exception as cause:
        yield {"error": " ".join(str(cause).split()), "kind": type(cause).__name__}


if __name__ == "__main__":
    for found in trial(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "True"):
        print(json.dumps(found), flush=True)

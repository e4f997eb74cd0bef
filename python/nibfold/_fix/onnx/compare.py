"""Runs a model before and after, since ONNX Runtime's own fusions have had faults."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

from ..._errors import Declined, Invalid
from .storage import resolve_links

Feed = dict[str, NDArray[Any]]
Results = list[dict[str, Any]]

# The most that an output may differ, relative to its norm. A fault gives about 1, or NaN.
IN_F32, WITH_ROUNDING, IN_INT8 = 1e-3, 5e-2, 0.25


def _feed(graph: onnx.GraphProto, length: int, truth: bool) -> Feed:
    """Made-up inputs. Free axes get `length`, but a decoder's past is empty."""
    rng, feed = np.random.default_rng(truth), {}
    stored = {tensor.name for tensor in graph.initializer}
    for info in (info for info in graph.input if info.name not in stored):
        tensor = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            d.dim_value if d.dim_value > 0 else 0 if _is_past(d.dim_param) else length
            for d in tensor.shape.dim
        ]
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


def _session(model: Path | bytes, in_f32: bool, options: Any = None) -> Any:  # noqa: ANN401
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if in_f32:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    onnxruntime.set_seed(1)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _unoptimized(path: Path) -> Any:  # noqa: ANN401
    """In its own order the runtime dequantizes every weight first, which takes 8 times the
    size of an int4 model. In this one it dequantizes only when nothing else can run."""
    model = onnx.ModelProto.FromString(path.read_bytes())
    model.graph.node.sort(key=lambda node: node.op_type == "DequantizeLinear")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    folder = resolve_links(model, path.parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return _session(model.SerializeToString(), True, options)


def _run(session: Any, feeds: list[Feed]) -> Results:  # noqa: ANN401
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def _reference(path: Path, graph: onnx.GraphProto) -> tuple[list[Feed], Results]:
    """With both values of any flag, so that both branches of an If run."""
    session = _unoptimized(path)

    def attempt(length: int) -> tuple[list[Feed], Results]:
        feeds = [_feed(graph, length, truth) for truth in (False, True)]
        return feeds, _run(session, feeds)

    try:
        return attempt(4)
    except Exception:
        return attempt(1)


def _distance(old: object, new: object, floats_only: bool) -> float:
    if not isinstance(old, np.ndarray) or old.dtype.kind not in ("f" if floats_only else "fiub"):
        return 0
    if not isinstance(new, np.ndarray) or old.shape != new.shape:
        return math.inf
    finite = np.isfinite(old)
    a, b = old[finite].astype(float), new[finite].astype(float)
    if not np.isfinite(b).all():
        return math.inf
    return float(np.linalg.norm(a - b) / (np.linalg.norm(a) or 1))


def _worst(old: Results, new: Results, floats_only: bool) -> tuple[float, str]:
    pairs = zip(old, new, strict=True)
    distances = [(_distance(a[k], b[k], floats_only), k) for a, b in pairs for k in a]
    return max(distances, default=(0, ""))


def compare(
    before: Path, in_f32: Path, after: Path, graph: onnx.GraphProto, rounds: bool
) -> list[str]:
    """`in_f32` is `after` with no choice of int8 activations. A model that `rounds` its activations
    magnifies small differences."""
    runtime = f"ONNX Runtime {onnxruntime.__version__}"
    try:
        feeds, expected = _reference(before, graph)
    except InvalidGraph as cause:
        raise Invalid(f"{runtime} finds it damaged: {cause}") from cause
    except Exception as cause:  # the runtime's errors have no common base
        why = " ".join(str(cause).split())
        return [f"Results were not compared: {runtime} cannot run the original here: {why}"]

    def measure(path: Path, strict: bool, limit: float) -> float:
        try:
            results = _run(_session(path, strict), feeds)
        except Exception as cause:
            raise Declined(f"{runtime} cannot run the folded model: {cause}") from cause
        distance, name = _worst(expected, results, rounds or not strict)
        if distance > limit:  # it may be the runtime's way with a part that was not touched
            optimized = _run(_session(before, strict), feeds)
            distance, name = _worst(optimized, results, rounds or not strict)
        if distance > limit:
            raise Declined(
                f"once folded, {runtime} gives an output {name} that differs by {distance:.2g} of "
                "its norm, though the weights are the same; --no-compare writes it anyway"
            )
        return distance

    exact = measure(in_f32, True, WITH_ROUNDING if rounds else IN_F32)
    usual = measure(after, False, IN_INT8)
    notes = [f"{runtime} gives the same results at equal precision, within {exact:.1e}."]
    if usual > max(10 * exact, 1e-4):
        notes.append(f"As written it takes int8 activations, and results differ by {usual:.1e}.")
        if in_f32 == after:
            notes.append("To keep f32, set session.qdq_matmulnbits_accuracy_level to 1.")
    return notes

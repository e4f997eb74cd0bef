"""nibfold.fix: plan, rewrite, check, publish."""

import os
import tempfile
from collections.abc import Hashable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .. import _native
from .._errors import Declined, Error, Invalid, Unsupported, choose
from .._packed import Orientation
from .coreml.package import check_output
from .model import Model
from .plan import make_plan
from .report import Entry, Report
from .weight import Op, Weight

Precision = Literal["f32", "int8"]


def _open(
    path: Path, staging: Path | None, matmulnbits: Precision | None, orientation: Orientation | None
) -> Model[Any]:
    if path.suffix == ".mlmodel":
        raise Unsupported("it is no .mlpackage: give the package, or convert to an ML program")
    extra = "coreml" if path.is_dir() else "onnx"
    try:
        if extra == "onnx":
            if orientation == "nk":
                raise Invalid("an ONNX weight always ends as [K, N]")
            from .onnx.model import OnnxModel

            return OnnxModel(path, staging, matmulnbits)
        if matmulnbits:
            raise Invalid("MatMulNBits is for ONNX models")
        from .coreml.model import CoremlModel

        return CoremlModel(path, staging, orientation or "nk")
    except ModuleNotFoundError as cause:
        raise Unsupported(f"it needs {cause.name}: pip install 'nibfold[{extra}]'") from cause


def _fold(model: Model[Op], weight: Weight[Op], writes: bool) -> Entry | None:
    try:
        plan = make_plan(weight, model.orientation)
        remark = model.rewrite(weight, plan)
    except (Declined, Unsupported) as cause:
        return Entry(weight.name, "left", weight.shape, None, str(cause)) if str(cause) else None
    except Invalid as cause:
        raise Invalid(f"the weight {weight.name}: {cause}") from cause
    status: Literal["folded", "foldable"] = "folded" if writes else "foldable"
    return Entry(weight.name, status, weight.shape, plan.tensor.shape, plan.reason or remark)


def _check(before: Model[Op], after: Model[Op], keys: list[Hashable]) -> None:
    old, new = ({weight.key: weight for weight in model.weights()} for model in (before, after))
    for key in keys:
        same = key in new and len(old[key].uses) == len(new[key].uses)
        if not same or not all(map(np.array_equal, old[key].operands(), new[key].operands())):
            raise Error(f"folding would change the weight {old[key].name}: please report this")


def _fold_all(model: Model[Op], writes: bool) -> tuple[Report, list[Hashable]]:
    report, keys = Report(), []
    for weight in list(filter(model.concerns, model.weights())):
        if entry := _fold(model, weight, writes):
            report.weights.append(entry)
            keys += [weight.key] if entry.status == "folded" else []
    return report, keys


def _run(
    path: Path,
    out: Path | None,
    staging: Path | None,
    matmulnbits: Precision | None,
    orientation: Orientation | None,
    compare: bool,
) -> Report:
    with ExitStack() as stack:
        model = stack.enter_context(closing(_open(path, staging, matmulnbits, orientation)))
        report, keys = _fold_all(model, out is not None)
        if out is None or (not keys and out.exists() and out.samefile(path)):
            return report
        staged = stack.enter_context(closing(model.save(out)))
        if keys:
            _check(stack.enter_context(closing(_open(path, None, None, None))), staged, keys)
            report.notes.append("Each folded weight was read back, and has the same bits.")
            report.notes.extend(model.compare(staged) if compare else [])
    model.publish(staged, out)
    return report


def fix(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    matmulnbits: Precision | None = None,
    orientation: Orientation | None = None,
    compare: bool = True,
) -> Report:
    """Lists the quantized weights of an .onnx file or an .mlpackage that lie otherwise than their
    dense twins would. With `out`, folds them and writes the model there, or raises and writes
    nothing.

    `matmulnbits` writes ONNX Runtime's own operator, with activations of that precision.
    `orientation` is how the weight of a Core ML matmul ends: "nk" unless you choose "kn".
    `compare` runs an ONNX model before and after, if onnxruntime is installed."""
    path = Path(model)
    path.stat()  # raises what the system has to say
    if matmulnbits is not None:
        choose({"f32": 0, "int8": 0}, matmulnbits, "matmulnbits")
    if orientation is not None:
        choose(_native.ORIENTATIONS, orientation, "orientation")
    try:
        if out is None:
            return _run(path, None, None, matmulnbits, orientation, compare)
        target = Path(os.path.abspath(out))
        if not target.parent.is_dir():
            raise Invalid(f"there is no folder {target.parent} for the output")
        if target.exists() and target.is_dir() != path.is_dir():
            raise Invalid(f"the output {out} is a {'folder' if target.is_dir() else 'file'}")
        if path.is_dir():
            check_output(path, target)
        # On Windows a failure may keep a file mapped, and must not be hidden by a second one.
        with tempfile.TemporaryDirectory(
            prefix=".nibfold-", dir=target.parent, ignore_cleanup_errors=True
        ) as staging:
            return _run(path, target, Path(staging), matmulnbits, orientation, compare)
    except Error as cause:
        raise type(cause)(f"{path}: {cause}") from cause

"""nibfold.fix: plan, rewrite, check, publish."""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .. import _native
from .._errors import Declined, Error, Invalid, Unsupported, choose, printable
from .._packed import Orientation
from .coreml.package import check_output
from .model import Inexact, Model, Operators
from .output import resolve_output
from .plan import make_plan
from .report import Entry, Report
from .staging import staging_folder, uninterrupted
from .weight import Op, Weight

Opener = Callable[[Path | None], Model[Any]]  # from a staging folder


def _open(
    path: Path, operators: Operators, orientation: Orientation | None, staging: Path | None
) -> Model[Any]:
    if path.suffix == ".mlmodel":
        raise Unsupported("it is no .mlpackage: give the package, or convert to an ML program")
    extra = "coreml" if path.is_dir() else "onnx"
    try:
        if extra == "onnx":
            if orientation == "nk":
                raise Invalid("an ONNX weight always ends as [K, N]")
            from .onnx.model import OnnxModel

            return OnnxModel(path, staging, operators)
        if operators != "default":
            raise Invalid("the choice of MatMulNBits or standard operators is for ONNX models")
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
    report, keys, unlisted = Report(), [], []
    for weight in list(model.weights()):
        if entry := model.concerns(weight) and _fold(model, weight, writes):
            report.weights.append(entry)
            keys += [weight.key] if entry.status == "folded" else []
        else:
            unlisted.append(weight)
    report.notes.extend(model.survey(unlisted))
    if not (report.weights or report.notes):
        report.notes.append("The model has no quantized weight.")
    return report, keys


def _leave_all(report: Report, reason: str) -> Report:
    weights = [
        e if e.status == "left" else replace(e, status="left", folded_shape=None, reason=reason)
        for e in report.weights
    ]
    return Report(weights, report.notes)


def _write(opener: Opener, path: Path, out: Path, compare: bool, report: Report | None) -> Report:
    """Given the `report` of an attempt that has failed, it folds nothing."""
    with staging_folder(out.parent) as staging:
        with ExitStack() as stack:
            model = stack.enter_context(closing(opener(staging)))
            report, keys = (report, []) if report else _fold_all(model, True)
            if not keys and out.exists() and out.samefile(path):
                return report
            staged = stack.enter_context(closing(model.save(out)))
            if keys:
                original = stack.enter_context(closing(opener(None)))
                _check(original, staged, keys)
                try:
                    compared = original.compare(staged) if compare else []
                except Inexact as cause:
                    return _write(opener, path, out, compare, _leave_all(report, str(cause)))
                report.notes.append("Each folded weight was read back, and has the same bits.")
                report.notes.extend(compared)
        with uninterrupted():
            report.notes.extend(model.publish(staged, out))
    return report


def fix(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    matmulnbits: Literal["f32", "int8"] | None = None,
    standard: bool = False,
    orientation: Orientation | None = None,
    compare: bool = True,
) -> Report:
    """Lists the quantized weights of an .onnx file or an .mlpackage that lie otherwise than their
    dense twins would. With `out`, folds them and writes the model there, or raises and writes
    nothing. By default an ONNX weight folds only if that keeps the results and costs no time.

    `matmulnbits` makes every weight ONNX Runtime's own operator, with such activations.
    `standard` keeps to ONNX's standard operators, which that runtime runs with int8 activations.
    `orientation` is how the weight of a Core ML matmul ends: "nk" unless you choose "kn".
    `compare` runs an ONNX model before and after, and raises if it cannot."""
    path = Path(model)
    path.stat()  # raises what the system has to say
    if matmulnbits is not None:
        choose({"f32": 0, "int8": 0}, matmulnbits, "matmulnbits")
        if standard:
            raise Invalid("MatMulNBits is not a standard operator: choose one or the other")
    if orientation is not None:
        choose(_native.ORIENTATIONS, orientation, "orientation")
    operators: Operators = matmulnbits or ("standard" if standard else "default")
    opener = partial(_open, path, operators, orientation)
    try:
        if out is None:
            with closing(opener(None)) as opened:
                return _fold_all(opened, False)[0]
        target = resolve_output(path, Path(out))
        if path.is_dir():
            check_output(path, target)
        return _write(opener, path, target, compare, None)
    except Error as cause:
        raise type(cause)(printable(f"{path}: {cause}")) from cause

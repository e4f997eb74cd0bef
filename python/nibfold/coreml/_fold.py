"""The passes that fold shape ops, and at last the flags of matmuls, into compressed weights."""

import contextlib
from typing import Any

from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY

from .._errors import Declined, Unsupported
from .._fix.coreml import constexpr, trace
from .._fix.plan import Plan, make_plan, may_be_mirrored
from .._fix.weight import Step, Weight
from .._packed import Orientation
from . import _mil

FOLD, ORIENT = "nibfold::fold_quantized", "nibfold::orient_quantized"


def _retire(op: trace.Op, new: trace.Var) -> None:
    old = op.outputs[0]
    if old.consuming_blocks and new.name != old.name:  # an output keeps its name
        with _mil.before(op):
            new = Builder.identity(x=new, name=old.name)
    _mil.replace(old, new)
    _mil.remove([op])


def _rewrite(weight: Weight[trace.Op], plan: Plan[trace.Op]) -> None:
    """Builds the weight and the steps that stay anew, and moves the users over."""
    first = weight.ops[0]
    with _mil.before(first.inputs[constexpr.CODES[first.op_type]].op):  # which all users can see
        folded = _mil.compressed_like(first, plan.tensor)
    new: dict[Step[trace.Op] | None, trace.Var] = {None: folded}
    for step in weight.steps:
        op, x = step.op, new[step.source]
        if step not in plan.dropped:
            with _mil.before(op):
                x = getattr(Builder, op.op_type)(**op.inputs | {"x": x, "name": op.name})
        new[step] = x
    for use in plan.flipped:
        assert use.side is not None
        _mil.set_operand(use.op, use.side, new[use.source], not use.transposed)
    for step in reversed(weight.steps):  # so that no old step meets an operand of a new shape
        _retire(step.op, new[step])
    for op in weight.ops:
        _retire(op, folded)


class _Fold(AbstractGraphPass):  # type: ignore[misc]
    orientation: Orientation | None = None

    def apply(self, prog: Any) -> None:  # noqa: ANN401
        for function in prog.functions.values():
            with function:
                for weight in list(trace.weights(_mil.all_ops(function), _mil.read)):
                    if may_be_mirrored(weight, self.orientation):
                        with contextlib.suppress(Declined, Unsupported):
                            if (plan := make_plan(weight, self.orientation)).changes:
                                _rewrite(weight, plan)


class _Orient(_Fold):
    orientation = "nk"


PASS_REGISTRY.add("nibfold", _Fold, True, "fold_quantized")
PASS_REGISTRY.add("nibfold", _Orient, True, "orient_quantized")

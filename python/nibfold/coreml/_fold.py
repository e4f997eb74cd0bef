"""The pass that folds shape ops into compressed weights."""

import contextlib
from typing import Any

from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY

from .._errors import Declined, Unsupported
from .._fix.coreml import constexpr, trace
from .._fix.plan import make_plan, may_be_mirrored
from .._fix.weight import Weight
from . import _mil

FOLD = "nibfold::fold_quantized"


def _fold(weight: Weight[trace.Op]) -> None:
    plan, first = make_plan(weight, None), weight.ops[0]
    if not plan.changes:
        return
    with _mil.before(first.inputs[constexpr.CODES[first.op_type]].op):  # which all users can see
        folded = _mil.compressed_like(first, plan.tensor)
    inner = {step for last in plan.dropped for step in last.path()[:-1]}
    for last in (step for step in plan.dropped if step not in inner):
        new, old = folded, last.op.outputs[0]
        with _mil.before(last.op):
            for cast in (step.op for step in last.path() if step.op.op_type == "cast"):
                new = Builder.cast(x=new, dtype=cast.dtype.val, name=cast.name)
            if old.consuming_blocks:
                new = Builder.identity(x=new, name=old.name)
            _mil.replace(old, new)
    steps = [step.op for step in weight.steps if step in inner or step in plan.dropped]
    _mil.remove([*weight.ops, *steps])


class _Pass(AbstractGraphPass):  # type: ignore[misc]
    def apply(self, prog: Any) -> None:  # noqa: ANN401
        for function in prog.functions.values():
            with function:
                for weight in list(trace.weights(_mil.all_ops(function), _mil.read)):
                    if may_be_mirrored(weight, None):
                        with contextlib.suppress(Declined, Unsupported):
                            _fold(weight)


PASS_REGISTRY.add("nibfold", _Pass, True, "fold_quantized")

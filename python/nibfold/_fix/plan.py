"""Asks the optimizer about one weight, and reads its answer as edits to the model."""

from dataclasses import dataclass
from typing import Generic

from .._graph import Finding, Graph, Node, Value
from .._packed import Orientation
from .._tensor import Tensor
from .weight import Op, Step, Use, Weight

FOLDS = ["merge-duplicates", "fold-quantized"]


@dataclass
class Plan(Generic[Op]):
    tensor: Tensor  # in place of the weight
    dropped: list[Step[Op]]  # shape ops, each of which now passes its operand on
    flipped: list[Use[Op]]  # matmuls whose flag changes
    reason: str  # why something is left

    @property
    def changes(self) -> bool:
        return bool(self.dropped or self.flipped)

    def is_direct(self, step: Step[Op] | None) -> bool:
        """Whether a value now has the shape of the weight: no shape op is left before it."""
        while step and (step.is_cast or step in self.dropped):
            step = step.source
        return step is None


def may_be_mirrored(weight: Weight[Op], orientation: Orientation | None) -> bool:
    """False if there is nothing to ask about, which spares reading the weight."""
    flag_wanted = {0: False, 1: orientation == "nk"}
    has_flags = orientation and (weight.shape is None or len(weight.shape) > 1)
    return any(not step.is_cast for step in weight.steps) or any(
        use.obstacle or (has_flags and flag_wanted.get(use.side or 0) != use.transposed)
        for use in weight.uses
    )


def _settle(graph: Graph, passes: list[str]) -> list[Finding]:
    """Runs the passes until they change nothing, and returns what they still decline."""
    while True:
        findings = graph.optimize([*passes, "dead-code"])
        if not any(finding.rewrote for finding in findings):
            return findings


def _way_back(graph: Graph, value: Value, use: Use[Op]) -> list[Node]:
    """From the operand of a use to the constant."""
    way = [graph.node(graph.node(value).operands[use.side or 0])]
    while way[-1].operands:
        way.append(graph.node(way[-1].operands[0]))
    return way


def make_plan(weight: Weight[Op], orientation: Orientation | None) -> Plan[Op]:
    """Flags change only if that leaves the weight as it is wanted: not every format can hold a
    transpose in one. With no orientation, they never do."""
    tensor = weight.load()
    graph, values = weight.translate(tensor)
    flags = ["transpose-flag", f"orient-{orientation}"] if orientation else []
    declined = _settle(graph, FOLDS + flags)
    if declined and flags:
        graph, values = weight.translate(tensor)
        _settle(graph, FOLDS)

    kept: set[Step[Op]] = set()
    flipped = []
    for use in weight.uses:
        *links, constant = _way_back(graph, values[use], use)
        left = sum(node.kind != "cast" for node in links)
        kept.update([step for step in reversed(use.path()) if not step.is_cast][:left])
        user = graph.node(values[use])
        if use.side is not None and (user.transpose_x or user.transpose_y) != use.transposed:
            flipped.append(use)
    dropped = [step for step in weight.steps if not step.is_cast and step not in kept]
    reasons = [finding.text for finding in declined] + [use.obstacle for use in weight.uses]
    if constant.value != values[None]:
        tensor = graph.tensor(constant.value)
    return Plan(tensor, dropped, flipped, next(filter(None, reasons), ""))

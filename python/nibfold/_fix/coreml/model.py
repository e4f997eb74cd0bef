"""An .mlpackage. Its specification is edited as it is: a trip through coremltools' own program
would rename and reorder things."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from ..._errors import Declined, Invalid, Unsupported
from ..._packed import Orientation
from ..model import Model
from ..plan import Plan
from ..weight import Weight
from . import package, trace
from .program import Op, Program
from .rewrite import rewrite
from .values import Message, Values


def _read(path: Path) -> Message:
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)  # on import it lists all that needs a Mac
    try:
        from coremltools.proto.Model_pb2 import Model as Specification
        from google.protobuf.message import DecodeError
    finally:
        logger.setLevel(level)
    try:
        return Specification.FromString(path.read_bytes())
    except DecodeError as cause:
        raise Invalid(f"its {path.name} is damaged") from cause


def _stages(model: Message) -> Iterator[tuple[str, Message]]:
    kind = model.WhichOneof("Type")
    if kind is None:
        raise Invalid("its specification holds no model")
    if kind.startswith("pipeline"):
        inner = getattr(model, kind)
        for stage in getattr(inner, "pipeline", inner).models:
            yield from _stages(stage)
    else:
        yield kind, getattr(model, kind)


class CoremlModel(Model[Op]):
    def __init__(self, path: Path, staging: Path | None, orientation: Orientation) -> None:
        self.orientation = orientation
        self._path, self._staged = path, staging and staging / "staged.mlpackage"
        specification = package.specification(path)
        self._name = specification.relative_to(path)
        self._proto, self._edited = _read(specification), False
        self._values = Values(specification.parent, self._copy)
        stages = list(_stages(self._proto))
        programs = [stage for kind, stage in stages if kind == "mlProgram"]
        self._networks = [kind for kind, _ in stages if kind.startswith("neuralNetwork")]
        if self._networks and not programs:
            raise Unsupported(f"it is a {self._networks[0]}: convert it to an ML program")
        self._program = Program(programs, self._values)

    def _copy(self) -> Path | None:
        """The folder of the specification, in a copy of the package."""
        if self._staged and not self._staged.exists():
            shutil.copytree(self._path, self._staged, copy_function=shutil.copyfile)
        return self._staged and (self._staged / self._name).parent

    def weights(self) -> Iterator[Weight[Op]]:
        return trace.weights(self._program.ops, lambda var: self._values.read(var.value))

    def rewrite(self, weight: Weight[Op], plan: Plan[Op]) -> str:
        if not plan.changes:
            raise Declined(plan.reason)
        rewrite(self._program, self._values, weight, plan)
        self._edited = True
        return ""

    def survey(self, others: list[Weight[Op]]) -> list[str]:
        notes = [f"Quantized weights: {len(others)} fine as stored."] if others else []
        return notes + [
            f"A {kind} is left: convert it to an ML program." for kind in self._networks
        ]

    def save(self, out: Path) -> Self:
        self._copy()
        assert self._staged
        if self._edited:
            self._program.remove_orphans()
            (self._staged / self._name).write_bytes(
                self._proto.SerializeToString(deterministic=True)
            )
        return type(self)(self._staged, None, self.orientation)

    def compare(self, staged: Self) -> list[str]:
        return []

    def close(self) -> None:
        self._values.close()

    def publish(self, staged: Self, out: Path) -> list[str]:
        package.move(staged._path, out)
        return []

"""What nibfold-fix needs of a format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, Literal, Self

from .._errors import Declined
from .._packed import Orientation
from .plan import Plan, may_be_mirrored
from .weight import Op, Weight

# What an ONNX weight is to become: the last two are MatMulNBits, with such activations.
Operators = Literal["default", "standard", "f32", "int8"]


class Inexact(Declined):
    """The results are not the original's, so the default is to fold nothing."""


class Model(ABC, Generic[Op]):
    """Opened with a `staging` folder, it can be saved there. Its own files are never written."""

    orientation: Orientation

    @abstractmethod
    def weights(self) -> Iterator[Weight[Op]]: ...

    def concerns(self, weight: Weight[Op]) -> bool:
        return may_be_mirrored(weight, self.orientation)

    @abstractmethod
    def rewrite(self, weight: Weight[Op], plan: Plan[Op]) -> str:
        """Returns what the user should know of the result. If the format cannot hold it, raises
        Declined and changes nothing."""

    @abstractmethod
    def survey(self, others: list[Weight[Op]]) -> list[str]:
        """Notes on the weights that need no folding."""

    @abstractmethod
    def save(self, out: Path) -> Self:
        """Writes to the staging folder what is to become `out`, and opens that afresh."""

    @abstractmethod
    def compare(self, staged: Self) -> list[str]:
        """Runs both, if the format has a runtime. Raises unless they agree, and returns notes."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of mapped files, which Windows would neither replace nor remove."""

    @abstractmethod
    def publish(self, staged: Self, out: Path) -> list[str]:
        """Moves the staged model into place, all at once, and returns notes."""

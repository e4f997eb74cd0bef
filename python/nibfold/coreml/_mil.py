"""Between coremltools' variables and tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any

from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types
from coremltools.converters.mil.mil.block import curr_block
from numpy.typing import NDArray

from .._buffer import Buffer, as_buffer
from .._fix.coreml import constexpr
from .._fix.coreml.trace import FLAGS, Op, Var
from .._tensor import Tensor


def all_ops(block: Any) -> Iterator[Op]:  # noqa: ANN401
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from all_ops(inner)


@contextlib.contextmanager
def before(op: Op) -> Iterator[None]:
    """New ops go there. Leaving a block walks all of it, so the present one is kept."""
    block = op.enclosing_block
    with contextlib.nullcontext() if block is curr_block() else block, Builder.set_before_op(op):
        yield


def read(var: Var) -> Buffer:
    bits = var.dtype.get_bitwidth() if types.is_int(var.dtype) else None
    return as_buffer(var.val, var.name, bits)


def _array(buffer: Buffer) -> NDArray[Any]:
    """With coremltools' own dtype, which tells it the width of a narrow integer."""
    kind = {"f": "fp", "i": "int", "u": "uint"}[buffer.type[0]] + buffer.type[1:]
    return buffer.numpy().astype(types.nptype_from_builtin(types.string_to_builtin(kind)))


def compressed_like(op: Op, tensor: Tensor) -> Var:
    """Adds an op of the same kind, for another tensor. Raises Declined if it does not fit."""
    given = {
        name: (_array(part) if isinstance(part, Buffer) else part)[()]
        for name, part in constexpr.from_tensor(op.op_type, tensor, op.inputs).items()
    }
    return getattr(Builder, op.op_type)(name=op.name, **given)


def replace(old: Var, new: Var) -> None:
    """For a variable that has the same values, though it comes from other constants."""
    old.op.enclosing_block.replace_uses_of_var_after_op(old.op, old, new, force_replace=True)


def set_operand(matmul: Op, side: int, var: Var, transposed: bool) -> None:
    """Only together do the operand and its flag keep the product's shape."""
    with before(matmul):
        flag = Builder.const(val=transposed)
    flag.scopes = matmul.scopes  # every op of a PyTorch model must say where it comes from
    matmul.set_inputs(no_check_var_types=True, **{"xy"[side]: var, FLAGS[side]: flag})


def remove(ops: list[Op]) -> None:
    """Those of `ops`, which are in order, that nothing else needs."""
    for op in reversed(ops):
        if not any(var.child_ops or var.consuming_blocks for var in op.outputs):
            op.remove_from_block()

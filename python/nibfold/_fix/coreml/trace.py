"""Finds a program's compressed constants, and follows each to its users. It takes coremltools' own
ops and variables, or those of program.py, which have the same attributes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..._buffer import Buffer
from ..._errors import Declined, Invalid
from ..._tensor import Tensor
from ..weight import Build, Step, Use, Weight
from . import constexpr

Op: TypeAlias = Any
Var: TypeAlias = Any
Read: TypeAlias = Callable[[Var], Buffer]

FLAGS = ("transpose_x", "transpose_y")
_CASTS = {"fp16": "f16", "fp32": "f32"}
_ARGUMENTS = {"transpose": "perm", "reshape": "shape", "expand_dims": "axes", "squeeze": "axes"}
_MOVERS = ("slice_by_index", "slice_by_size", "split", "concat", "stack", "reshape_like")


def is_compressed(op: Op | None) -> bool:
    return bool(op and op.op_type.startswith("constexpr_") and op.op_type != "constexpr_cast")


def flag(matmul: Op, side: int) -> bool:
    if (given := matmul.inputs.get(FLAGS[side])) is None:
        return False
    if np.shape(given.val) != () or given.val is None:
        raise Invalid(f"the {FLAGS[side]} of {matmul.name} is not one constant")
    return bool(given.val)


def load(op: Op, read: Read) -> Tensor:
    if op.op_type not in constexpr.CODES:
        raise Declined(f"it is a {op.op_type}")
    given: dict[str, Any] = {}
    for name, var in op.inputs.items():
        if isinstance(var, tuple):
            raise Invalid(f"its {name} is not one value")
        if var.op and var.op.op_type != "const":
            raise Declined(f"its {name} comes from a {var.op.op_type}")
        given[name] = np.asarray(var.val) if name in constexpr.NUMBERS else read(var)
    return constexpr.to_tensor(op.op_type, given)


def _readers(var: Var) -> Iterator[tuple[Op, str, int]]:
    """Each op, the parameter, and a number that tells its readings apart."""
    for op in dict.fromkeys(var.child_ops):
        given = sorted(op.inputs.items())
        flat = [
            (name, v) for name, vs in given for v in (vs if isinstance(vs, (tuple, list)) else [vs])
        ]
        yield from ((op, name, index) for index, (name, v) in enumerate(flat) if v is var)


def _step(op: Op) -> Build | None:
    if op.op_type in ("cast", "identity"):
        type: Any = _CASTS.get(str(op.inputs["dtype"].val) if "dtype" in op.inputs else "fp32")
        return (lambda g, x, name: g.cast(x, type, name=name)) if type else None
    if op.op_type not in _ARGUMENTS:
        return None
    given = op.inputs.get(_ARGUMENTS[op.op_type])
    if given is None and op.op_type == "squeeze":
        return lambda g, x, name: g.squeeze(x, name=name)
    if (args := np.asarray(getattr(given, "val", None))).dtype.kind not in "iu":
        return None
    dialect = {"dialect": "coreml"} if op.op_type in ("reshape", "squeeze") else {}
    return lambda g, x, name: getattr(g, op.op_type)(x, args, name=name, **dialect)


def _use(op: Op, parameter: str, source: Step[Op] | None, place: tuple[int, int]) -> Use[Op]:
    use = Use(op, op.name, op.op_type, source, place)
    if op.op_type == "matmul" and parameter in ("x", "y"):
        use.side = "xy".index(parameter)
        use.transposed = flag(op, use.side)
    elif op.op_type in _ARGUMENTS:
        use.obstacle = f"the {op.op_type} {op.name} has a shape or axes that are not constant"
    elif op.op_type in _MOVERS:
        use.obstacle = f"the {op.op_type} {op.name} is not folded"
    return use


def _follow(weight: Weight[Op], start: Op, positions: dict[Op, int]) -> None:
    waiting: list[tuple[Op, Step[Op] | None]] = [(start, None)]
    while waiting:
        maker, source = waiting.pop()
        var = maker.outputs[0]
        if var.consuming_blocks or not var.child_ops:
            weight.uses.append(Use(None, var.name, "output", source, (positions[maker], -1)))
        for op, parameter, index in _readers(var):
            if build := parameter == "x" and len(op.outputs) == 1 and _step(op):
                weight.steps.append(Step(op, op.name, source, build, op.op_type not in _ARGUMENTS))
                waiting.append((op, weight.steps[-1]))
            else:
                weight.uses.append(_use(op, parameter, source, (positions[op], index)))


def _same(a: Var, b: Var, name: str, read: Read) -> bool:
    if name in constexpr.NUMBERS:
        return np.array_equal(a.val, b.val)
    return (
        a is b
        or (a.shape, read(a).type) == (b.shape, read(b).type)
        and np.array_equal(read(a).data, read(b).data)
    )


def _load_shared(ops: list[Op], read: Read) -> Tensor:
    """Functions of one model share their weights, each through an op of its own."""
    tensor, first = load(ops[0], read), ops[0]
    codes = first.inputs[constexpr.CODES[first.op_type]]
    if codes.consuming_blocks:
        raise Declined("its data is also an output")
    for op in codes.child_ops:
        alike = op in ops and (op.op_type, set(op.inputs)) == (first.op_type, set(first.inputs))
        if not alike or not all(_same(v, first.inputs[k], k, read) for k, v in op.inputs.items()):
            raise Declined(f"its data is shared with the {op.op_type} {op.name}, in another way")
    return tensor


def weights(ops: Iterable[Op], read: Read) -> Iterator[Weight[Op]]:
    """`ops` is the whole program, in order."""
    positions = {op: position for position, op in enumerate(ops)}
    groups: dict[Var, list[Op]] = {}
    for op in filter(is_compressed, positions):
        if len(op.outputs) == 1:  # one with two feeds only another such op
            groups.setdefault(op.inputs.get(constexpr.CODES.get(op.op_type), op), []).append(op)
    for key, group in enumerate(groups.values()):
        var = group[0].outputs[0]
        weight = Weight(key, var.name, tuple(var.shape), group, partial(_load_shared, group, read))
        for op in group:
            _follow(weight, op, positions)
        yield weight

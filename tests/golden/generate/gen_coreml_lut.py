"""coreml_lut vectors. Needs coremltools (pure Python part), numpy, safetensors."""

import itertools
import math

import coremltools as ct
import numpy as np
from common import pick, setup, text, write_set
from coremltools.converters.mil.mil import Builder as mb
from coremltools.converters.mil.mil import types
from coremltools.optimize._utils import pack_elements_into_bits
from gen_coreml import ARG, block_ids, coarsest_grid, divisors, numpy_op, random_op

WIDTHS = [1, 2, 3, 4, 6, 8]
LUT_TYPES = [np.int8, np.uint8, np.float16, np.float32]
T, E, S, R = "transpose", "expand_dims", "squeeze", "reshape"
PLANS = [[T], [E], [S], [R], [R], [T, R], [R, T], [E, T, S], [T, T], [R, R], [S, R]]


def evaluate(indices, bits, lut, axis, ops):
    """The op's value by coremltools, after `ops`, whose shapes it infers too."""
    codes = indices.astype(types.nptype_from_builtin(types.string_to_builtin(f"uint{bits}")))

    @mb.program(input_specs=[], opset_version=ct.target.iOS18)
    def program():
        v = mb.constexpr_lut_to_dense(indices=codes, lut=lut, vector_axis=axis)
        for op, arg in ops:
            v = getattr(mb, op)(x=v, **({} if arg is None else {ARG[op]: arg}))
        return v

    main = program.functions["main"]
    source = next(o for o in main.operations if o.op_type == "constexpr_lut_to_dense")
    dense = source.materialized_val_inference()
    for op, arg in ops:
        dense = numpy_op(dense, op, arg)
    assert dense.shape == tuple(main.outputs[0].shape)
    return dense


def origins(shape, grid, length, axis):
    """For each value: the number of its table, the number of its code, and its place in that."""
    codes = np.repeat(np.arange(math.prod(shape)).reshape(shape), length, axis)
    return block_ids(codes.shape, grid), codes, np.indices(codes.shape)[axis] % length


def refit(indices, lut, tables, codes, places):
    """By brute force, the indices, lut and axis of one op with these origins, or None."""
    length, grid = lut.shape[-1], coarsest_grid(tables)
    if math.prod(grid) > math.prod(lut.shape[:-2]):
        return None
    for axis, n in enumerate(codes.shape):
        firsts = np.take(codes, range(0, n, length), axis)
        in_order = (places == np.indices(codes.shape)[axis] % length).all()
        if in_order and np.array_equal(np.repeat(firsts, length, axis), codes):
            corners = tables[tuple(slice(None, None, n // g) for n, g in zip(tables.shape, grid))]
            return indices.ravel()[firsts], lut.reshape(-1, *lut.shape[-2:])[corners], axis
    return None


def random_lut(rng, dtype, shape):
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
    return rng.normal(size=shape).astype(dtype)


def draw(rng, bits, dtype, length, grouped, plan):
    """A case whose ops all fit but perhaps the last, or None."""
    rank = int(rng.integers(1, 5))
    shape = [pick(rng, [1, 2, 3, 4, 5, 6, 8, 12]) for _ in range(rank)]
    grid = [pick(rng, divisors(n)) if grouped else 1 for n in shape]
    tables, axis = math.prod(grid), int(rng.integers(-rank, rank))
    if not 10 <= math.prod(shape) <= 100 or grouped != (tables > 1) or tables << bits > 512:
        return None
    indices = rng.integers(1 << bits, size=shape).astype(np.uint8)
    lut = random_lut(rng, dtype, (*grid, 1 << bits, length))
    traced, ops, folded = origins(shape, grid, length, axis), [], True
    for op in plan:
        drawn = random_op(rng, op, traced[0].shape) if folded else None
        if drawn is None:
            return None
        ops.append((op, drawn[0]))
        traced = [numpy_op(v, *ops[-1]) for v in traced]
        folded = refit(indices, lut, *traced)
    return indices, lut, axis, ops, folded


def lut_cases(args, rng):
    rows, tensors = [], {}
    kinds = itertools.product(WIDTHS, LUT_TYPES, [False, True], [False, True])
    for i, (bits, dtype, vectors, grouped) in enumerate(kinds):
        length, case = pick(rng, [2, 3, 4]) if vectors else 1, None
        while case is None:
            case = draw(rng, bits, dtype, length, grouped, PLANS[i % len(PLANS)])
        indices, lut, axis, ops, folded = case
        expected = evaluate(indices, bits, lut, axis if vectors else None, ops)
        fields = dict(packed=pack_elements_into_bits(indices, bits), lut=lut, expected=expected)
        if folded:
            assert np.array_equal(evaluate(folded[0], bits, *folded[1:], []), expected)
            fields.update(out_packed=pack_elements_into_bits(folded[0], bits), out_lut=folded[1])
        name = f"l{i:02d}"
        tensors.update({f"{name}.{key}": value for key, value in fields.items()})
        rows.append(
            dict(
                name=name,
                bits=bits,
                shape=indices.shape,
                vector_axis=axis,
                ops=";".join(f"{op}:{text(arg)}" for op, arg in ops),
                fits=bool(folded),
                out_axis=folded[2] if folded and vectors else None,
            )
        )
    write_set(args, "coreml_lut", rows, tensors)


if __name__ == "__main__":
    lut_cases(*setup(__doc__))

"""Small Core ML programs, and their results by coremltools' own value inference."""

import sys

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto.load import BlobReader, load
from coremltools.converters.mil.mil import types

M, K, N = 3, 32, 24
KINDS = ["blockwise", "offsets", "channel", "tensor", "lut", "grouped", "vectors", "flat lut"]

needs_weight_files = pytest.mark.skipif(
    BlobReader is None, reason="coremltools has no wheel for this machine"
)


def typed(values, name):
    return np.asarray(values).astype(types.nptype_from_builtin(types.string_to_builtin(name)))


def target_of(kind):
    return ct.target.iOS16 if kind in ("channel", "flat lut") else ct.target.iOS18


def weight(kind, shape=(K, N), dtype=np.float32, seed=7, **name):
    """A matrix. All values are eighths, so sums are exact in f32."""
    rng, (rows, columns) = np.random.default_rng(seed), shape

    def eighths(*shape):
        return (rng.integers(-16, 17, shape) / 8).astype(dtype)

    def codes(type, shape=shape):
        count = 1 << int(type[-1])
        return typed(rng.integers(0, count, shape) - (type[0] == "i") * count // 2, type)

    grid = (rows // 8, columns)
    match kind:
        case "dense":
            return mb.const(val=eighths(*shape), **name)
        case "blockwise" | "offsets":
            type, offset = (
                ("int4", None) if kind == "blockwise" else ("uint4", codes("uint4", grid))
            )
            given = {"data": codes(type), "scale": eighths(*grid), "offset": offset}
            return mb.constexpr_blockwise_shift_scale(**given, **name)
        case "channel" | "tensor":
            scale = eighths(columns) if kind == "channel" else dtype(0.125)
            given = {"quantized_data": codes("int8"), "scale": scale, "zero_point": np.int8(3)}
            return mb.constexpr_affine_dequantize(**given, axis=-1, **name)
        case "lut" | "grouped":
            lut = eighths(*((1, 1) if kind == "lut" else (2, 4)), 8, 1)
            return mb.constexpr_lut_to_dense(indices=codes("uint3"), lut=lut, **name)
        case "vectors":
            given = {"indices": codes("uint6", (rows // 2, columns)), "lut": eighths(2, 1, 64, 2)}
            return mb.constexpr_lut_to_dense(**given, vector_axis=-2, **name)
        case "flat lut":
            given = {"indices": codes("uint8", rows * columns * 6 // 8), "lut": eighths(64)}
            return mb.constexpr_lut_to_dense(**given, shape=np.array(shape, np.uint32), **name)


def program(body, *shapes, target=ct.target.iOS18, dtype=types.fp32):
    specs = [mb.TensorSpec(shape, dtype) for shape in shapes or [(M, K)]]
    return mb.program(specs, opset_version=target)(body)


def convert(prog, path=None, pipeline=None, precision=ct.precision.FLOAT32):
    """Returns the path, or with none the converted program."""
    model = ct.convert(
        prog,
        convert_to="mlprogram" if path else "milinternal",
        minimum_deployment_target=prog.functions["main"].opset_version,
        compute_precision=precision,
        pass_pipeline=pipeline,
        skip_model_load=True,
    )
    if path:
        model.save(str(path))
    return path or model


def reload(path):
    model = ct.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    return load(spec, spec.specificationVersion, model.weights_dir)


def inputs_of(function):
    rng = np.random.default_rng(8)
    return {
        name: (rng.integers(-8, 9, [n if isinstance(n, int) else M for n in var.shape]) / 8).astype(
            types.nptype_from_builtin(var.dtype)
        )
        for name, var in function.inputs.items()
    }


def _run(block, values):
    for op in block.operations:
        if op.op_type == "const":
            results = [op.outputs[0].val]
        elif op.op_type.startswith("constexpr_"):
            results = [op.materialized_val_inference()]
        elif op.op_type == "cond":
            results = [
                a + 3 * b for a, b in zip(*(_run(b, values) for b in op.blocks), strict=True)
            ]
        else:
            given = {
                k: [values[v] for v in vs] if isinstance(vs, tuple) else values[vs]
                for k, vs in op.inputs.items()
            }
            given |= {k: bool(v.val) for k, v in op.inputs.items() if k == "keep_dims"}
            results = [getattr(mb, op.op_type)(**given).val]
        values.update(zip(op.outputs, results, strict=True))
    return [values[var] for var in block.outputs]


def evaluate(prog):
    """The outputs of each function. Both branches of a cond count."""
    outputs = []
    for _, function in sorted(prog.functions.items()):
        values = {function.inputs[name]: value for name, value in inputs_of(function).items()}

        @mb.program([], opset_version=function.opset_version)
        def _():
            outputs.extend(_run(function, values))  # noqa: B023
            return mb.const(val=0)

    return outputs


def predict(path):
    outputs = []
    for name, function in sorted(reload(path).functions.items()):
        chosen = {} if name == "main" else {"function_name": name}
        model = ct.models.MLModel(str(path), compute_units=ct.ComputeUnit.CPU_ONLY, **chosen)
        outputs += [value for _, value in sorted(model.predict(inputs_of(function)).items())]
    return outputs


def assert_close(actual, expected, limit=0):
    for a, b in zip(actual, expected, strict=True):
        assert a.shape == b.shape
        assert np.abs(a.astype(float) - b).max() <= limit * np.abs(b).max()


def assert_same_results(before, after):
    assert_close(evaluate(reload(after)), evaluate(reload(before)))
    if sys.platform == "darwin":
        assert_close(predict(after), predict(before), 1e-2)


def layout(prog):
    """Each op but constants, with the shape of each weight and the flags of each matmul."""
    return [
        ("weight", op.outputs[0].shape)
        if op.op_type.startswith("constexpr_") or op.op_type == "const"
        else (op.op_type, *(bool(op.inputs[k].val) for k in sorted(op.inputs) if "transpose_" in k))
        for op in prog.functions["main"].operations
        if op.op_type != "const"
        or op.outputs[0].rank > 1
        and not op.outputs[0].child_ops[0].op_type.startswith("constexpr_")
    ]

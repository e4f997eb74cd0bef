import gc
import weakref

import golden
import ml_dtypes
import nibfold
import numpy as np
import pytest
from golden import same_bits

rng = np.random.default_rng(1)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("offset_kind", [None, "subtracted", "added"])
def test_quantize_errs_by_half_a_step(bits, offset_kind):
    w = floats(6, 100)
    t = nibfold.quantize(w, bits, 32, offset_kind=offset_kind)
    assert (t.shape, t.type, t.block, t.offset_kind) == ((6, 100), f"i{bits}", (1, 32), offset_kind)
    step = np.abs(t.scale).repeat(32, 1)[:, :100]
    assert (np.abs(t.dequantize() - w) <= 0.501 * step).all()
    kind = {"offset_kind": offset_kind} if offset_kind else {}
    again = nibfold.Tensor(
        t.codes, t.scale, t.buffer("offset") if kind else None, bits=bits, block=32, **kind
    )
    assert same_bits(again.dequantize(), t.dequantize())


def test_a_search_lowers_the_error():
    w = floats(64, 256)
    plain, searched = (nibfold.quantize(w, search=s).dequantize() - w for s in (False, True))
    assert np.square(searched).sum() < 0.95 * np.square(plain).sum()


def test_parts_mean_what_the_formula_says():
    codes, scale = rng.integers(0, 16, (4, 6)), floats(2, 3)
    zero, table = rng.integers(0, 16, (2, 3)), floats(16)

    def spread(grid):
        return grid.repeat(2, 0).repeat(2, 1)

    t = nibfold.Tensor(codes, scale, zero, bits=5)
    assert same_bits(t.dequantize(), (codes - spread(zero)).astype(np.float32) * spread(scale))
    t = nibfold.Tensor(codes, scale, table=table)
    assert t.type == "u4" and same_bits(t.dequantize(), table[codes] * spread(scale))
    t = nibfold.Tensor(codes.astype(np.uint8), 0.5, 3)
    assert same_bits(t.dequantize(), (codes.astype(np.float32) - 3) / 2)
    vectors = floats(16, 2)
    t = nibfold.Tensor(codes, table=vectors, vector_axis=-1)
    assert same_bits(t.dequantize(), vectors[codes].reshape(4, 12))
    assert same_bits(t.table, vectors.reshape(1, 1, 16, 2)) and t.vector_axis == 1


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float8_e4m3fn", "float4_e2m1fn"])
def test_types_of_ml_dtypes(dtype):
    codes = rng.integers(0, 4, (3, 5)).astype(getattr(ml_dtypes, dtype))
    scale = floats(3, 1).astype(ml_dtypes.bfloat16)
    t = nibfold.Tensor(codes, scale)
    assert same_bits(t.dequantize(), codes.astype(np.float32) * scale.astype(np.float32))
    assert t.dequantize(ml_dtypes.bfloat16).dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.transpose(1, 0),
        lambda t: t.transpose(),
        lambda t: t.reshape(-1, 32),
        lambda t: t.reshape((2, 4, 64)).transpose((2, 0, -2)),
        lambda t: t.reshape(1, 8, 1, 64).squeeze(),
        lambda t: t.reshape(1, 8, 1, 64).squeeze(2),
    ],
)
def test_rewrites_are_numpys(change):
    t = nibfold.quantize(floats(8, 64), 3, 32, offset_kind="added")
    assert same_bits(change(t).dequantize(), change(t.dequantize()))


def test_expand_slice_and_concat():
    t = nibfold.quantize(floats(8, 64))
    dense = t.dequantize()
    assert same_bits(t.expand_dims((0, -1)).dequantize(), dense[None, ..., None])
    joined = nibfold.concat([t.slice(1, 32, 32), t.slice(1, 0, 32)], axis=1)
    assert same_bits(joined.dequantize(), np.roll(dense, 32, 1))


@pytest.mark.parametrize("case", golden.cases("onnx_dequant"), ids=lambda case: case["name"])
def test_packed_bytes_as_onnx_has_them(case):
    type, shape = case["dtype"][0] + case["dtype"][-1], golden.numbers(case["shape"])
    block = [1] * len(shape)
    block[int(case["axis"])] = int(case["block_size"])
    zero = case["zero_point"]
    zero = None if isinstance(zero, str) else nibfold.Buffer(type, case["scale"].shape, zero)
    t = nibfold.Tensor(
        nibfold.Buffer(type, shape, case["x"].tobytes()), case["scale"], zero, block=block
    )
    assert same_bits(t.dequantize(case["Y"].dtype), case["Y"])


CODES = np.zeros((4, 8), np.int8)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: nibfold.quantize(floats(4, 64)).reshape(4, 3, -1), nibfold.Invalid, "reshape"),
        (lambda: nibfold.Tensor(np.zeros((4, 100), "b"), floats(4, 4)), ValueError, "25 and of 32"),
        (lambda: nibfold.quantize(floats(4, 100)).reshape(400), nibfold.Declined, "ragged"),
        (
            lambda: nibfold.quantize(floats(4, 64)).slice(1, 0, 48),
            nibfold.Declined,
            "cut the block",
        ),
        (lambda: nibfold.quantize(floats(4, 64)).transpose(0, 0), ValueError, "transpose"),
        (lambda: nibfold.quantize(floats(4, 64)).transpose([0] * 40), nibfold.Error, "40"),
        (lambda: nibfold.quantize(np.full((2, 32), np.nan)), nibfold.Invalid, "is nan"),
        (lambda: nibfold.quantize(CODES), nibfold.Invalid, "not a float"),
        (lambda: nibfold.quantize(floats(4, 8), bits=9), nibfold.Invalid, "bits is 9"),
        (lambda: nibfold.Tensor(CODES + 8, 1.0, bits=4), nibfold.Invalid, "from 8 to 8, beyond i4"),
        (lambda: nibfold.Tensor(CODES, floats(4, 3)), nibfold.Invalid, "do not divide"),
        (lambda: nibfold.Tensor(CODES, floats(4)), nibfold.Invalid, "a count for each"),
        (lambda: nibfold.Tensor(CODES, np.full((4, 1), 0.1)), nibfold.Invalid, "would round"),
        (lambda: nibfold.Tensor(CODES, table=floats(5)), nibfold.Invalid, "5 entries"),
        (lambda: nibfold.Buffer("i4", (4, 8), bytes(15)), nibfold.Invalid, "15 bytes"),
        (lambda: nibfold.concat([]), nibfold.Invalid, "concat"),
    ],
)
def test_errors_name_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_buffers_live_as_long_as_they_are_borrowed():
    codes, scale = rng.integers(-128, 128, (64, 64), np.int8), floats(64, 2)
    watched, expected = weakref.ref(codes), codes * scale.repeat(32, 1)
    t = nibfold.Tensor(codes, scale).reshape(-1, 32)
    assert np.shares_memory(t.codes, codes)
    turned, turned_codes = t.transpose(), codes.reshape(-1, 32).T.copy()
    del codes, scale
    gc.collect()
    assert watched() is not None and same_bits(t.dequantize(), expected.reshape(-1, 32))
    del t
    gc.collect()
    assert watched() is None
    kept = turned.codes
    del turned
    others = [nibfold.quantize(floats(64, 64), 8) for _ in range(8)]  # would reuse freed memory
    assert others and same_bits(kept, turned_codes)

import nibfold
import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def reference(q, k, v, bias=0.0, scale=None, soft_cap=None, sinks=None):
    k, v = (np.repeat(x.astype(float), q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.astype(float) @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp((soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores) + bias)
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    return weights @ v / np.where(total, total, 1)


def hiding(hidden):
    return np.where(hidden, -np.inf, 0)


def assert_close(actual, expected, error=3e-6):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < error


@pytest.fixture
def qkv():
    return normal(2, 6, 5, 32), normal(2, 2, 150, 32), normal(2, 2, 150, 24, dtype=np.float16)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("tokens, keys, length", [(1, 700, 128), (150, 150, 64), (9, 40, 80)])
def test_pytorch_agrees(dtype, tokens, keys, length):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    q = torch.randn(2, tokens, 8, length).transpose(1, 2).to(getattr(torch, dtype))
    k, v = torch.randn(2, 2, 2, keys + 5, length).to(q.dtype)[..., :keys, :]
    seen = torch.rand(2, 1, tokens, keys) > 0.5
    seen[0, 0, 0] = False
    masks = [None, seen, torch.randn(8, 1, keys).to(q.dtype)]
    for mask, causal in [(mask, False) for mask in masks] + [(None, True)] * (tokens == keys):
        exact = mask.double() if mask is not None and mask.is_floating_point() else mask
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.double(), k.double(), v.double(), exact, is_causal=causal, scale=0.1, enable_gqa=True
        )
        assert_close(nibfold.attention(q, k, v, mask, causal=causal, scale=0.1), expected.numpy())
    out = torch.empty(q.shape, dtype=q.dtype)
    assert nibfold.attention(q, k, v, sinks=torch.full([8], 1e3).to(q.dtype), out=out) is out
    assert not out.any()


def test_options(qkv):
    slopes, sinks, lengths = normal(6) ** 2 / 9, normal(6), np.array([150, 70])
    distance = (lengths[:, None] - 5 + np.arange(5))[:, None, :, None] - np.arange(150)
    bias = hiding((distance < 0) | (distance >= 100)) - slopes[:, None, None] * distance
    shared = {"scale": 0.3, "soft_cap": 4, "sinks": sinks}
    out = nibfold.attention(*qkv, causal=True, window=100, lengths=lengths, slopes=slopes, **shared)
    assert_close(out, reference(*qkv, bias, **shared))


@pytest.mark.parametrize("shape", [(150,), (5, 1), (5, 150), (6, 1, 150), (2, 1, 1, 150), ()])
def test_masks_broadcast(qkv, shape):
    bias = normal(*shape)
    assert_close(nibfold.attention(*qkv, bias), reference(*qkv, bias))
    assert_close(nibfold.attention(*qkv, bias > 0), reference(*qkv, hiding(bias <= 0)))


def test_any_strides_give_the_same_bits(qkv):
    def ways(x):
        yield np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2)
        yield np.asfortranarray(x)
        yield x[:, :, ::-1].copy()[:, :, ::-1]
        yield np.concatenate([x, x], -1)[..., : x.shape[-1]]

    expected = nibfold.attention(*qkv)
    for arrays in zip(*map(ways, qkv), strict=True):
        assert np.array_equal(nibfold.attention(*arrays, threads=2), expected)
    q, k, v = qkv
    assert np.array_equal(nibfold.attention(q[1], k[1], v[1]), expected[1])
    repeated = np.broadcast_to(k[:1], k.shape)
    assert_close(nibfold.attention(q, repeated, v), reference(q, repeated, v))


def test_sequences_share_a_cache_by_rows(qkv):
    q, k, v = qkv
    rows = RANDOM.integers(-20, 150, (2, 40))
    theirs = (x[0][:, rows].swapaxes(0, 1) for x in (k, v))
    expected = reference(q, *theirs, hiding(rows < 0)[:, None, None])
    assert_close(nibfold.attention(q, k[0], v[0], rows=rows), expected)


def test_quantized_cache():
    codes = RANDOM.integers(-128, 128, (2, 90, 2, 32), np.int8)
    scales = (normal(2, 90, 2, 1) / 100).astype(np.float16)
    blocks = np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], -1).reshape(2, 90, 68)
    q, values = normal(8, 3, 64), (codes * scales.astype(float)).reshape(2, 90, 64)
    for precision, error in (("f32", 3e-6), ("int8", 2e-4)):
        options = {"k_type": "q8_0", "v_type": "q8_0", "precision": precision}
        out = nibfold.attention(q, blocks, blocks[..., :34], **options)
        assert_close(out, reference(q, values, values[..., :32]), error)


def test_nothing_to_see_or_to_ask(qkv):
    q, k, v = qkv
    assert not nibfold.attention(q, k[:, :, :0], v[:, :, :0]).any()
    assert nibfold.attention(q[:0], k[:0], v[:0]).shape == (0, 6, 5, 24)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"q": normal(5, 32)}, "q has shape"),
        ({"k": normal(2, 2, 150, 16)}, "does not fit q's"),
        ({"k": normal(1, 2, 150, 32)}, "does not fit q's"),
        ({"v": normal(2, 2, 149, 32)}, "does not fit k's"),
        ({"q": normal(2, 5, 5, 32)}, "kv_heads is 2, which does not divide 5"),
        ({"k_type": "q8_0"}, "not uint8 in q8_0's blocks of 34"),
        ({"k_type": "q4_k"}, "k_type is 'q4_k', not one of"),
        ({"k_type": "f16"}, "k is f32, but k_type is f16"),
        ({"mask": normal(4, 150)}, "mask of shape"),
        ({"mask": np.ones(150, np.int64)}, "mask is int64"),
        ({"lengths": [151, 0]}, "can be at most 150"),
        ({"lengths": [1 << 32, 0]}, "integers of 32 bits"),
        ({"sinks": [1.0]}, r"sinks has shape \[1\], not \[6\]"),
        ({"window": 0}, "window is 0"),
        ({"scale": 0}, "scale is 0"),
        ({"out": np.empty((2, 6, 5, 32), np.float32)}, "out is f32"),
    ],
)
def test_mistakes_are_named(qkv, change, words):
    with pytest.raises(nibfold.Invalid, match=words):
        nibfold.attention(**dict(zip("qkv", qkv, strict=True)) | change)


def test_out_may_not_be_an_input():
    x = normal(2, 3, 8)
    with pytest.raises(nibfold.Invalid, match="overlaps"):
        nibfold.attention(x, x, x, out=x)

"""Which nodes the plug-in takes by default, on the CPU that it finds."""

import platform
from pathlib import Path

import pytest
from sessions import RELEASE, error, start, taken
from test_attention import Step
from test_dequantize import Model
from test_experts import Mixture
from test_matmulnbits import Layer

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
FLOATS = "avx512_vnni" in FLAGS or ("avx2" in FLAGS and "avx512bw" not in FLAGS)
VECTORS = "avx2" in FLAGS or platform.machine() == "aarch64"
pytestmark = pytest.mark.skipif(not VECTORS, reason="every node is left")


def takes(graph, **how):
    return bool(taken(start(graph, nodes=None, **how)))


@pytest.mark.parametrize(
    ("form", "precision", "expected"),
    [
        (dict(n=768, k=512), None, FLOATS),
        (dict(n=767, k=512), None, False),
        (dict(n=768, k=480), None, False),
        (dict(n=8, k=2048), "int16", False),
        (dict(n=256, k=256), "int8", True),
        (dict(n=128, k=256), "int8", False),
        (dict(n=64, k=128, level=4), None, True),
        (dict(n=8, k=128, level=4), None, False),
        (dict(n=8, k=128, level=4), "int16", True),  # the runtime would be less exact than asked
        (dict(n=8, k=128, level=4), "f32", True),
        (dict(n=256, k=256, bits=8), None, True),
        (dict(n=256, k=256, bits=2), None, True),
        (dict(n=256, k=256, zeros="float"), None, True),
        (dict(n=128, k=256, bits=8), None, False),
        (dict(n=256, k=256, bits=2, level=4), None, RELEASE <= 26),
        (dict(n=256, k=256, bits=2, level=4, block=16), None, True),
    ],
)
def test_products(form, precision, expected):
    assert takes(Layer(**form).graph(), precision=precision) == expected


@pytest.mark.parametrize(
    ("n", "block", "in_f32"), [(768, 32, False), (256, 32, True), (768, 16, True)]
)
def test_f32_stands_in_where_int16_would_be_slower_than_the_runtime(n, block, in_f32):
    layer = Layer(n=n, k=512, bits=2, block=block)
    session, a = layer.session(nodes=None, precision="int16"), layer.input(3)
    assert taken(session)
    assert (error(session.run(None, {"A": a})[0], layer.exact(a)) < 2e-6) == in_f32


@pytest.mark.parametrize(
    ("n", "grid", "expected"),
    [
        (256, {}, True),
        (256, {"axis": 0, "block": 0, "codes": "uint8"}, True),
        (256, {"axis": None, "block": 0}, True),
        (8, {}, False),
        (256, {"block": 8}, False),
        (256, {"axis": 0}, False),
    ],
)
def test_mirrored_weights(n, grid, expected):
    m = Model()
    y = m.op("MatMul", m.input(1, 264), m.turned(shape=(n, 264), **grid))
    assert takes(m.graph(y)) == expected


def test_attention_and_small_experts():
    assert takes(Step(1, [5], 8).graph()) == FLOATS
    assert not takes(Mixture().graph())

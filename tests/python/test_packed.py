import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nibfold
import numpy as np
import pytest
from golden import FOLDER, cases, numbers, same_bits

rng = np.random.default_rng(2)
WEIGHT = nibfold.quantize(rng.normal(size=(1000, 1024)))
PACKED, DENSE = WEIGHT.pack(), WEIGHT.dequantize().astype(float)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Foreign:
    """A tensor of some other library: DLPack is all that it has."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize(
    "precision, least, most", [("f32", 0, 1e-6), ("int16", 3e-6, 1e-4), ("int8", 1e-3, 1e-2)]
)
@pytest.mark.parametrize("batch", [(), (2, 35)])
def test_precisions(precision, least, most, batch):
    x, bias = floats(*batch, 1024), floats(1000)
    assert least <= error(PACKED(x, bias, precision=precision), x @ DENSE.T + bias) < most


def test_orientations_strides_types_and_empty_batches():
    x = floats(1024, 6).T[::2]
    y = PACKED(x)
    assert error(y, x @ DENSE.T) < 1e-6
    assert same_bits(WEIGHT.transpose().pack("kn")(x), y)
    assert same_bits(PACKED(x.astype(">f4")), y) and same_bits(PACKED(x.tolist()), y)
    half = np.empty((3, 1000), np.float16)
    assert PACKED(x.astype(np.float16), out=half) is half and error(half, y) < 1e-3
    assert PACKED(floats(2, 0, 1024)).shape == (2, 0, 1000)


def from_gguf(case, kind=nibfold.Packed):
    blocks = np.fromfile(
        FOLDER / case["file"], np.uint8, int(case["nbytes"]), offset=int(case["offset"])
    )
    return kind.from_gguf(blocks, int(case["type_id"]), numbers(case["shape"]))


def test_a_tensor_from_gguf_is_sliced_folded_and_packed():
    for case in (c for c in cases("gguf_types") if c["name"].endswith(".random_bits")):
        tensor, values = from_gguf(case, nibfold.Tensor), case["values"]
        part = tensor.slice(2, 256, 256).squeeze(1)
        assert np.array_equal(part.transpose().dequantize().T, values[:, 0, 256:], equal_nan=True)
        if case["file"] == "lattices.gguf":
            assert part.buffer("super_scale").shape == (2, 1)
            assert np.array_equal(part.pack()(np.eye(256, dtype="f")).T, values[:, 0, 256:])


def test_gguf_blocks_and_their_fastest_kernel():
    """With super-blocks, an outlier rounds its 255 neighbours to zero, and otherwise only 31."""
    coarse = set()
    for case in (c for c in cases("gguf_types") if c["name"].endswith(".quantized")):
        layer = from_gguf(case)
        x = np.eye(layer.shape[1], dtype=np.float32)
        assert np.allclose(layer(x).T, case["values"], rtol=1e-6, atol=0)
        outlier, others = 1000 * x[0], np.linspace(0.5, 1, len(x) - 32, dtype="f") @ x[32:]
        if same_bits(*layer([outlier, outlier + others], precision="int8")):
            coarse.add(case["type"])
    lattices = {case["type"] for case in cases("gguf_types") if case["file"] == "lattices.gguf"}
    assert (
        coarse == {"Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"} | lattices
        and len(lattices) == 7
    )


@pytest.mark.parametrize(
    "type, shape, problem, words",
    [
        (12, (2, 256), nibfold.Invalid, "takes 288 bytes, not 144"),
        (12, (256,), nibfold.Invalid, r"not \[N, K\]"),
        (15, (1, 256), nibfold.Unsupported, "Q8_K"),
    ],
)
def test_bad_gguf_blocks(type, shape, problem, words):
    with pytest.raises(problem, match=words):
        nibfold.Packed.from_gguf(np.zeros(144, np.uint8), type, shape)


def test_dlpack():
    x, bias, y = floats(3, 1024), floats(1000), np.zeros((3, 1000), np.float32)
    PACKED(Foreign(x), Foreign(bias), out=Foreign(y))
    assert same_bits(y, PACKED(x, bias))


def test_pytorch():
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(64, 8), torch.randn(3, 64, dtype=torch.bfloat16)
    weight, y = nibfold.quantize(layer.weight, 8), torch.empty(3, 8, dtype=torch.bfloat16)
    weight.pack()(x, layer.bias, out=y)
    assert torch.allclose(y.float(), layer(x.float()), atol=0.03)
    with pytest.raises(nibfold.Invalid, match="x cannot be read on the CPU"):
        weight.pack()(x.to("meta"))


def test_an_output_over_its_input():
    square, x = nibfold.quantize(floats(64, 64)).pack(), floats(70, 64)
    expected = square(x)
    square(x, out=x)
    assert same_bits(x, expected)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ({"x": floats(2, 1023)}, r"x has shape \[2, 1023\]"),
        ({"x": np.zeros(1024, np.int32)}, "x is int32"),
        ({"bias": floats(999)}, "bias has shape"),
        ({"precision": "int4"}, "precision is 'int4'"),
        ({"threads": -1}, "threads"),
        ({"out": floats(999)}, "out is f32"),
        ({"out": floats(2000)[::2]}, "contiguous"),
        ({"out": [0.0] * 1000}, "out is"),
    ],
)
def test_errors_name_the_cause(arguments, words):
    with pytest.raises(nibfold.Invalid, match=words):
        PACKED(**{"x": floats(1024), **arguments})


def test_callers_and_thread_counts_give_the_same_bits():
    inputs = [floats(rows, 1024) for rows in (1, 3, 70, 1, 40) * 8]
    with ThreadPoolExecutor(4) as callers:
        outputs = list(callers.map(lambda x: PACKED(x, precision="int8", threads=3), inputs))
    for x, y in zip(inputs, outputs, strict=True):
        assert same_bits(y, PACKED(x, precision="int8", threads=1))


def test_python_runs_during_a_matmul():
    x, y = floats(2000, 1024), np.full((2000, 1000), np.nan, np.float32)
    for _ in range(20):
        y[:] = np.nan
        worker = threading.Thread(target=lambda: PACKED(x, out=y, threads=1))
        worker.start()
        half_done = False
        while worker.is_alive():
            half_done |= y[::1999, ::999].tobytes().count(np.float32(np.nan).tobytes()) in (1, 2, 3)
        if half_done:
            return
    pytest.fail("the GIL was held")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    x = floats(64, 1024)
    expected = PACKED(x, threads=2)
    if (child := os.fork()) == 0:
        os._exit(not same_bits(PACKED(x, threads=2), expected))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("cores, threads", [(2, 2), (2, 16), (1, 2), (2, 1)])
def test_it_uses_a_thread_to_a_core_but_neither_openmp_nor_any_other_package(cores, threads):
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    script = f"""if True:
        import os, sys, numpy
        os.sched_setaffinity(0, {chosen})
        before = set(open("/proc/self/maps").read().split()), len(os.listdir("/proc/self/task"))
        import nibfold
        nibfold.quantize(numpy.ones((2048, 2048))).pack()(numpy.ones((64, 2048)), threads={threads})
        assert len(os.listdir("/proc/self/task")) == before[1] + {min(len(chosen), threads) - 1}
        new = set(open("/proc/self/maps").read().split()) - before[0]
        assert not [path for path in new if "omp" in os.path.basename(path).split(".")[0][-5:]], new
        assert not {{"onnx", "coremltools", "torch"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)

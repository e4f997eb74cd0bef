"""gguf_types vectors: every quantized type that nibfold reads.

Needs numpy, safetensors, and the gguf package and libggml-base of one llama.cpp that has F8_E4M3.
Both must give the same values.
"""

import ctypes as C
import ctypes.util

import gguf
import numpy as np
from common import finish_gguf, setup, write_set

# The byte positions of each type's fp16 factors.
FACTORS = dict(Q1_0=[0], Q2_0=[0], Q4_0=[0], Q4_1=[0, 2], Q5_0=[0], Q5_1=[0, 2], Q8_0=[0])
FACTORS |= dict(Q2_K=[80, 82], Q3_K=[108], Q4_K=[0, 2], Q5_K=[0, 2], Q6_K=[208])
FACTORS |= dict(IQ4_NL=[0], IQ4_XS=[0], TQ1_0=[52], TQ2_0=[64], MXFP4=[], NVFP4=[], F8_E4M3=[])
LATTICES = dict(IQ1_S=[0], IQ1_M=[], IQ2_XXS=[0], IQ2_XS=[0], IQ2_S=[0], IQ3_XXS=[0], IQ3_S=[0])
Q = gguf.GGMLQuantizationType

args, rng = setup(
    __doc__, lambda p: p.add_argument("--ggml-lib", default=ctypes.util.find_library("ggml-base"))
)
lib = C.CDLL(args.ggml_lib)


def address(array):
    return C.c_void_p(array.ctypes.data)


def empty(kind, shape):
    length, size = gguf.GGML_QUANT_SIZES[Q[kind]]
    return np.zeros((np.prod(shape) // length, size), np.uint8)


def quantized(kind, shape):
    raw, w = empty(kind, shape), rng.normal(0, 0.05, shape).astype(np.float32)
    w[0, 32:64], w[1, 7] = 0, 0.9
    sizes = map(C.c_int64, (0, *shape))
    importance = np.ones(shape[1], np.float32)
    weighted = address(importance) if kind in LATTICES else None
    lib.ggml_quantize_chunk(int(Q[kind]), address(w), address(raw), *sizes, weighted)
    return raw


def random_bits(kind, shape):
    raw = empty(kind, shape)
    raw[:] = rng.integers(0, 256, raw.shape)
    for at in (FACTORS | LATTICES)[kind]:
        factors = rng.normal(0, 0.02, (len(raw), 1)).astype(np.float16)
        factors[0] = -3e-6  # subnormal
        raw[:, at : at + 2] = factors.view(np.uint8)
    if kind == "IQ1_M":
        raw[:, -1] &= 0xBF  # so that its f16 is finite
    if kind == "MXFP4":
        raw[:6, 0] = 0, 1, 2, 253, 254, 255
    if kind == "NVFP4":
        raw[:2, :4] = (0, 1, 0x7E, 0x7F), (0x80, 0x81, 0xFE, 0xFF)
    if kind == "F8_E4M3":
        raw[:256, 0] = np.arange(256)
    return raw


def values_of(kind, raw, shape):
    with np.errstate(over="ignore"):
        values = gguf.quants.dequantize(raw.reshape(*shape[:-1], -1), Q[kind])
    by_c = np.zeros(shape, np.float32)
    function = getattr(lib, "dequantize_row_" + kind.lower().replace("_k", "_K"))
    function(address(raw), address(by_c), C.c_int64(by_c.size))
    assert np.array_equal(values, by_c, equal_nan=True), kind
    return values


def cases_of(kinds):
    for kind in kinds:
        for make, shape in ((quantized, (2, 256)), (random_bits, (2, 1, 512))):
            yield f"{kind.lower()}.{make.__name__}", kind, make(kind, shape), shape


def write(file, cases):
    writer, rows = gguf.GGUFWriter(args.out / file, "golden"), []
    for name, kind, raw, shape in cases:
        writer.add_tensor(name, raw.reshape(*shape[:-1], -1), raw_dtype=Q[kind])
        rows.append(dict(name=name, file=file, type=kind, type_id=int(Q[kind]), shape=shape))
        tensors[name] = values_of(kind, raw, shape)
    finish_gguf(writer, args.out / file, rows)
    return rows


# tests/data has types.gguf as release 1.1 packed it, with these blocks copied under these names.
zeros = [(f"{kind.lower()}.refused", kind, empty(kind, (1, 256)), (1, 256)) for kind in LATTICES]
tensors = {}
rows = write("types.gguf", [*cases_of(FACTORS), *zeros]) + write(
    "lattices.gguf", cases_of(LATTICES)
)
write_set(args, "gguf_types", rows, tensors)

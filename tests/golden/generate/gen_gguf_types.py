"""gguf_types vectors: every quantized type that nibfold reads, and the lattices that it refuses.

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
LATTICES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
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
    lib.ggml_quantize_chunk(int(Q[kind]), address(w), address(raw), *sizes, None)
    return raw


def random_bits(kind, shape):
    raw = empty(kind, shape)
    raw[:] = rng.integers(0, 256, raw.shape)
    for at in FACTORS[kind]:
        factors = rng.normal(0, 0.02, (len(raw), 1)).astype(np.float16)
        factors[0] = -3e-6  # subnormal
        raw[:, at : at + 2] = factors.view(np.uint8)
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


writer, rows, tensors = gguf.GGUFWriter(args.out / "types.gguf", "golden"), [], {}


def add(name, kind, raw, shape):
    writer.add_tensor(name, raw.reshape(*shape[:-1], -1), raw_dtype=Q[kind])
    rows.append(dict(name=name, file="types.gguf", type=kind, type_id=int(Q[kind]), shape=shape))


for kind in FACTORS:
    for make, shape in ((quantized, (2, 256)), (random_bits, (2, 1, 512))):
        name, raw = f"{kind.lower()}.{make.__name__}", make(kind, shape)
        add(name, kind, raw, shape)
        tensors[name] = values_of(kind, raw, shape)
for kind in LATTICES:
    add(f"{kind.lower()}.refused", kind, empty(kind, (1, 256)), (1, 256))
finish_gguf(writer, args.out / "types.gguf", rows)
write_set(args, "gguf_types", rows, tensors)

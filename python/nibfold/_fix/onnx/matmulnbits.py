"""MatMulNBits' inputs to a tensor, and back."""

from dataclasses import dataclass

import numpy as np

from ... import _native
from ..._buffer import Buffer
from ..._errors import Declined
from ..._tensor import Tensor

ACCURACY_LEVELS = {"f32": 1, "int8": 4}


@dataclass
class Inputs:
    attributes: dict[str, int]
    buffers: list[Buffer]  # B, the scales, and zero points if it needs them


def from_tensor(weight: Tensor, type: str) -> Inputs:
    """`weight` is [K, N], and `type` is that of the activations."""
    if type not in ("f32", "f16") or weight.buffer("scale").type != type:
        raise Declined(f"it needs scales and activations that are both f32 or f16, not {type}")
    k, n = weight.shape
    bits, block, codes, scales, zeros = _native.export_matmulnbits(weight.transpose()._t)
    groups = -(-k // block)
    floats = np.frombuffer(scales, np.float32).astype(np.float16 if type == "f16" else np.float32)
    buffers = [
        Buffer("u8", (n, groups, block * bits // 8), codes),
        Buffer(type, (n, groups), floats),
    ]
    if zeros is not None:  # packed, since ONNX's zero points have the type of the codes
        buffers.append(Buffer("u8", (n, -(-groups * bits // 8)), zeros))
    return Inputs({"K": k, "N": n, "bits": bits, "block_size": block}, buffers)


def to_tensor(inputs: Inputs) -> Tensor:
    """Reads back what `from_tensor` made, without the code that made it."""
    k, n, bits, block = (inputs.attributes[name] for name in ("K", "N", "bits", "block_size"))
    codes, scales, *zeros = inputs.buffers

    def rows(packed: Buffer, count: int) -> object:
        fields = Buffer(f"u{bits}", (n, packed.data.size * 8 // bits // n), packed.data)
        return fields.numpy()[:, :count].T

    offset = rows(zeros[0], scales.shape[1]) if zeros else 1 << bits - 1
    return Tensor(rows(codes, k), scales.numpy().T, offset, block=(block, 1))

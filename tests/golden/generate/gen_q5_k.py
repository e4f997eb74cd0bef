"""q5_k vectors, as a GGUF file. Needs gguf, numpy, safetensors."""

import gguf
import numpy as np
from common import finish_gguf, setup, write_set

args, rng = setup(__doc__)
kind = gguf.GGMLQuantizationType.Q5_K
writer = gguf.GGUFWriter(args.out / "q5_k.gguf", "golden")
rows, tensors = [], {}
for name, shape in (("q5_k.matrix", (5, 512)), ("q5_k.experts", (2, 3, 256))):
    # Any bits will do, with the two f16 factors kept finite.
    raw = rng.integers(0, 256, (np.prod(shape) // 256, 176), np.uint8)
    factors = rng.normal(0, 0.02, (len(raw), 2)).astype(np.float16)
    factors[0] = 3e-6  # subnormal
    raw[:, :4] = factors.view(np.uint8)
    raw = raw.reshape(*shape[:-1], -1)
    writer.add_tensor(name, raw, raw_dtype=kind)
    tensors[name] = gguf.quants.dequantize(raw, kind)
    rows.append(dict(name=name, file="q5_k.gguf", type="Q5_K", type_id=int(kind), shape=shape))
finish_gguf(writer, args.out / "q5_k.gguf", rows)
write_set(args, "q5_k", rows, tensors)

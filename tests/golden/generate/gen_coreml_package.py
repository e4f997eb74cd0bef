"""coreml/layers.mlpackage: three layers whose weights coremltools compresses in its three ways.
Needs coremltools with its compiled parts."""

import sys
from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.optimize import coreml as compress

rng = np.random.default_rng(1)


@mb.program([mb.TensorSpec((3, 64))], opset_version=ct.target.iOS18)
def program(x):
    names = ("blockwise", "channel", "palette")
    return [mb.matmul(x=x, y=rng.normal(size=(64, 48)).astype(np.float32), name=n) for n in names]


def only(**configs):
    return compress.OptimizationConfig(
        op_name_configs={f"{k}_cast_fp16": v for k, v in configs.items()}
    )


model = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
blockwise = compress.OpLinearQuantizerConfig(dtype="int4", granularity="per_block")
channel = compress.OpLinearQuantizerConfig(mode="linear", dtype="uint8")
palette = compress.OpPalettizerConfig(
    "uniform", 3, granularity="per_grouped_channel", group_size=16
)
model = compress.linear_quantize_weights(model, only(blockwise=blockwise, channel=channel))
model = compress.palettize_weights(model, only(palette=palette))
model.save(str(Path(sys.argv[1]) / "coreml" / "layers.mlpackage"))

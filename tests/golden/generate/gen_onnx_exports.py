"""onnx/*.onnx: two layers, as PyTorch and Olive export them. Needs bench/onnx/requirements.txt."""

import sys
from pathlib import Path

import onnx
import torch

sys.path.insert(0, str(Path(__file__).parents[3] / "bench" / "onnx"))
from export import with_olive, with_pytorch

torch.manual_seed(1)
for export, name, batch in (
    (with_pytorch, "pytorch_gemm", (2,)),
    (with_pytorch, "pytorch_transpose", (2, 5)),
    (with_olive, "olive", (2, 5)),
):
    layers = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 24))
    path = Path(sys.argv[1]) / "onnx" / f"{name}.onnx"
    export(layers.eval(), torch.randn(*batch, 64), path)
    model = onnx.load(path)
    for item in (model.graph, *model.graph.node):
        del item.metadata_props[:]  # stack traces, with the paths of their files
    onnx.save(model, path)

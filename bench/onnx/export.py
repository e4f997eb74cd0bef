"""Quantizes and exports a model with the ecosystem's own tools, in two ways that mirror weights."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.mnb_to_qdq import MatMulNBitsToQDQ
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torchao.quantization.pt2e import PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer
from transformers import AutoModel

Module = Any


class LinearWeights(Quantizer):  # type: ignore[misc]
    """Asks for each linear layer's weight in int8, with a scale for each output feature."""

    def annotate(self, model: Module) -> Module:
        spec = QuantizationSpec(
            torch.int8, PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, ch_axis=0
        )
        for node in model.graph.find_nodes(
            op="call_function", target=torch.ops.aten.linear.default
        ):
            node.meta["quantization_annotation"] = QuantizationAnnotation(
                {node.args[1]: spec}, _annotated=True
            )
        return model

    def validate(self, model: Module) -> None:
        """Any model will do."""


def _free_axes(x: Any) -> tuple[dict[int, Any]]:  # noqa: ANN401
    """Every axis of tokens, and all but the features of floats."""
    return (dict.fromkeys(range(x.ndim - x.is_floating_point()), torch.export.Dim.AUTO),)


def _export(module: Module, x: Any, path: Path) -> None:  # noqa: ANN401
    torch.onnx.export(
        module,
        (x,),
        path,
        input_names=["x"],
        dynamic_shapes=_free_axes(x),
        opset_version=21,
        external_data=False,
    )


def with_pytorch(module: Module, x: Any, path: Path) -> None:  # noqa: ANN401
    """torchao's int8, through PyTorch's exporter."""
    prepared = prepare_pt2e(
        torch.export.export(module, (x,), dynamic_shapes=_free_axes(x)).module(), LinearWeights()
    )
    prepared(x)
    _export(convert_pt2e(prepared), x, path)


def with_olive(module: Module, x: Any, path: Path) -> None:  # noqa: ANN401
    """ONNX Runtime's int4 in blocks of 32, which Olive turns into standard operators."""
    with tempfile.TemporaryDirectory() as folder:
        dense, packed = Path(folder, "dense.onnx"), Path(folder, "packed.onnx")
        _export(module, x, dense)
        quantizer = MatMulNBitsQuantizer(onnx.load(dense), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, packed)
        to_qdq = create_pass_from_dict(
            MatMulNBitsToQDQ, {"use_transpose_op": True}, disable_search=True
        )
        result = to_qdq.run(ONNXModelHandler(packed), str(Path(folder, "qdq")))
        onnx.save(onnx.load(result.model_path), path)


class Encoder(torch.nn.Module):
    """From tokens to a sentence's embedding."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(folder, add_pooling_layer=False)

    def forward(self, x: Any) -> Any:  # noqa: ANN401
        return self.bert(input_ids=x).last_hidden_state.mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for export, name in ((with_pytorch, "pytorch-int8"), (with_olive, "olive-int4")):
        export(
            Encoder(args.model).eval(),
            torch.ones(2, 8, dtype=torch.int64),
            args.output / f"{name}.onnx",
        )


if __name__ == "__main__":
    main()

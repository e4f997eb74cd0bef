"""Made-up checkpoints in real models' shapes, and the peers' models of the same shapes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

LLAMA_1B = dict(
    vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
    num_attention_heads=32, num_key_value_heads=8,
)  # fmt: skip
SMOLLM2 = dict(
    vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
    num_attention_heads=9, num_key_value_heads=3,
)  # fmt: skip


@dataclass(frozen=True)
class Case:
    """GPTQ leaves the tied embedding in bf16, and MLX quantizes it."""

    name: str
    shape: dict[str, Any]
    format: str  # "gptq", "mlx", "bfloat16" or "float32"
    group: int = 0

    def config(self) -> Any:  # noqa: ANN401
        return transformers.LlamaConfig(
            **self.shape, tie_word_embeddings=True, architectures=["LlamaForCausalLM"]
        )

    def dense(self, dtype: torch.dtype) -> Any:  # noqa: ANN401
        with transformers.initialization.no_init_weights():
            model = transformers.AutoModelForCausalLM.from_config(self.config(), dtype=dtype)
        model.tie_weights()
        for weight in model.eval().requires_grad_(False).parameters():
            if weight.ndim == 2:
                weight.copy_(torch.randn(64, weight.shape[1]).repeat(len(weight) // 64, 1) / 50)
        return model

    def torchao(self, dtype: torch.dtype) -> Any:  # noqa: ANN401
        """The int4 path that its wheel has for the CPU, on the layers that are int4 here."""
        from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
        from torchao.quantization import quantize_

        model = self.dense(dtype)
        int4 = PrototypeInt4WeightOnlyConfig(self.group, set_inductor_config=False)
        quantize_(model if self.format == "mlx" else model.model, int4)
        return model

    def _parts(self, name: str, w: torch.Tensor) -> dict[str, torch.Tensor]:
        if not self.group or w.ndim < 2 or "embed" in name and self.format == "gptq":
            return {"weight": w}
        n, k = w.shape
        words = torch.randint(-(2**31), 2**31, (n, k // 8), dtype=torch.int32)
        scales = (torch.rand(n, k // self.group) / 400 + 0.003).half()
        if self.format == "mlx":
            return {"weight": words.view(torch.uint32), "scales": scales, "biases": -7.5 * scales}
        zeros = torch.full((k // self.group, n // 8), 0x77777777, dtype=torch.int32)
        return {"qweight": words.view(-1, n), "scales": scales.view(-1, n), "qzeros": zeros}

    def save(self, cache: Path) -> Path:
        folder, config = cache / self.name, self.config()
        if not (folder / "config.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            model = self.dense(getattr(torch, self.format, torch.bfloat16))
            tensors = {
                name.removesuffix("weight") + end: part
                for name, weight in model.named_parameters()
                for end, part in self._parts(name, weight).items()
            }
            save_file(tensors, folder / "model.safetensors")
            settings = {"bits": 4, "group_size": self.group}
            if self.format == "gptq":
                config.quantization_config = settings | {"quant_method": "gptq", "sym": True}
            elif self.format == "mlx":
                config.quantization = settings
            config.save_pretrained(folder)
        return folder


USUAL = [
    Case("llama-1b-gptq", LLAMA_1B, "gptq", 128),
    Case("llama-1b-mlx", LLAMA_1B, "mlx", 64),
    Case("smollm2-gptq", SMOLLM2, "gptq", 32),
    Case("smollm2-bf16", SMOLLM2, "bfloat16"),
    Case("smollm2-f32", SMOLLM2, "float32"),
]

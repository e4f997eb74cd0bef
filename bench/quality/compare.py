"""Gives the size, perplexity and KL divergence of a model after `nibfold pack` and llama-quantize.

Each result is dequantized and run by transformers in f32, so only the weights differ."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import torch
import transformers
from safetensors.torch import load_file

TEXT = Path(__file__).parents[2] / "examples" / "language_model" / "text.txt"
PACKS = ["", "--bits 4", "--bits 4 --set *=4", "--bits 4 --offsets added"]
TYPES = ["Q8_0", "Q4_0", "--pure Q4_0", "Q4_1", "IQ4_NL", "Q4_K_S"]
ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gpt2": gguf.MODEL_ARCH.GPT2}

Weights = dict[str, torch.Tensor]


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def from_gguf(model: transformers.PreTrainedModel, tensors: Weights) -> Weights:
    """Undoes what llama.cpp's converter does to the names and matrices of Llama and GPT-2."""
    config, weights = model.config, {}
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, _ in model.named_parameters():
        weight = tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))]
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            pairs = weight.reshape(-1, config.head_dim // 2, 2, weight.shape[1])
            weight = pairs.transpose(1, 2).reshape(weight.shape)
        weights[name] = weight.T if ".c_" in name and weight.ndim == 2 else weight
    return weights


def compare(args: argparse.Namespace, scratch: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(args.model).encode(args.text.read_text())
    chunks = torch.tensor(tokens).split(model.config.max_position_embeddings)
    following = torch.cat([chunk[1:] for chunk in chunks])

    def predict() -> torch.Tensor:
        return torch.cat([model(chunk[None]).logits[0, :-1].log_softmax(-1) for chunk in chunks])

    def report(name: str, size: int, predicted: torch.Tensor) -> None:
        perplexity = torch.nn.functional.nll_loss(predicted, following).exp()
        divergence = (dense.exp() * (dense - predicted)).sum(-1).mean()
        print(f"{size / 1e6:7.1f} {perplexity:11.2f} {divergence:8.4f}  {name}", flush=True)

    def measure(name: str, file: Path) -> None:
        run(args.nibfold, "dequantize", file, "-o", scratch / "f32.safetensors")
        weights = load_file(scratch / "f32.safetensors")
        if file.suffix == ".gguf":
            weights = from_gguf(model, weights)
        for key, parameter in model.named_parameters():
            short = key.removeprefix(model.base_model_prefix + ".")
            parameter.copy_(weights[key if key in weights else short])
        entries = json.loads(run(args.nibfold, "inspect", "--json", file))["tensors"]
        (output,) = (entry["format"] for entry in entries if entry["output_layer"])
        report(f"{output:<13} {name}", file.stat().st_size, predict())

    dense = predict()
    print(f"{'MB':>7} {'perplexity':>11} {'KL':>8}  output layer")
    report("dense", sum(file.stat().st_size for file in args.model.glob("*.safetensors")), dense)

    packed, f32, quantized = (scratch / name for name in ("packed", "f32.gguf", "quantized.gguf"))
    for flags in args.pack:
        run(args.nibfold, "pack", args.model, "-o", packed, *flags.split())
        measure(f"pack {flags}", packed)
    if not args.quantize:
        return
    converter = args.source / "convert_hf_to_gguf.py"
    run(sys.executable, converter, args.model, "--outtype", "f32", "--outfile", f32)
    for words in args.quantize:
        *options, kind = words.split()
        run(args.tools / "llama-quantize", *options, f32, quantized, kind)
        measure(f"llama-quantize {words}", quantized)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/quality/run", description=__doc__)
    for path in ("nibfold", "source", "tools"):
        parser.add_argument(f"--{path}", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, help="a Llama's or GPT-2's folder; else SmolLM2")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument(
        "--pack", action="append", default=[], help="flags for a row, as in --pack='--bits 6'"
    )
    parser.add_argument(
        "--quantize", action="append", default=[], help="likewise: --quantize='--pure Q4_K'"
    )
    args = parser.parse_args()
    if not args.pack and not args.quantize:
        args.pack, args.quantize = PACKS, TYPES
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        compare(args, Path(scratch))


if __name__ == "__main__":
    main()

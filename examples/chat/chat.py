"""Chats with a quantized model, and measures it beside its dense original in transformers."""

import argparse
import math
import multiprocessing
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import nibfold
import torch
import transformers

SETUPS = ["transformers f32", "nibfold f32", "nibfold int8"]
PREFILL, DECODE, WINDOW = 128, 32, 512  # tokens


def load(args: argparse.Namespace, setup: str) -> Any:  # noqa: ANN401
    library, precision = setup.split()
    if library == "nibfold":
        return nibfold.from_pretrained(args.model, precision=precision)  # type: ignore[arg-type]
    return transformers.AutoModelForCausalLM.from_pretrained(args.original, dtype=torch.float32)


def chat(model: Any, tokenizer: Any, questions: list[str]) -> None:  # noqa: ANN401
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        x = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**x, max_new_tokens=96, do_sample=False)[0, x.input_ids.shape[1] :]
        reply = tokenizer.decode(tokens, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})
        print(f"> {question}\n{reply}\n", flush=True)


@torch.no_grad()
def speeds(model: Any, text: torch.Tensor) -> tuple[float, float]:  # noqa: ANN401
    """Tokens a second, in prefill and in decode."""
    start = time.perf_counter()
    cache = model(text[None, :PREFILL], logits_to_keep=1).cache
    middle = time.perf_counter()
    for token in text[PREFILL : PREFILL + DECODE]:
        model(token.view(1, 1), cache=cache)
    return PREFILL / (middle - start), DECODE / (time.perf_counter() - middle)


@torch.no_grad()
def perplexity(model: Any, text: torch.Tensor) -> float:  # noqa: ANN401
    windows = [text[None, first : first + WINDOW + 1] for first in range(0, len(text) - 1, WINDOW)]
    total = sum(model(w, labels=w).loss * (w.shape[1] - 1) for w in windows)
    return math.exp(total / (len(text) - 1))


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def footprint(args: argparse.Namespace, setup: str, text: list[int]) -> float:
    """Peak megabytes beyond the imports. It needs a process of its own."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(args.original)
    _ = nibfold.from_pretrained, transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    before = peak_megabytes()
    speeds(load(args, setup), torch.tensor(text))
    return peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a quantized model's folder, or its name on the hub")
    parser.add_argument("--original", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, required=True, help="what perplexity is measured on")
    parser.add_argument(
        "--ask", nargs="+", default=["What is the capital of France?", "And of Italy?"]
    )
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.original)
    text = torch.tensor(tokenizer(args.text.read_text("utf-8-sig")).input_ids)
    if len(text) < PREFILL + DECODE:
        parser.error(f"the text needs {PREFILL + DECODE} tokens")

    models = {setup: load(args, setup) for setup in SETUPS}
    chat(models["nibfold f32"], tokenizer, args.ask)
    rounds = [{setup: speeds(models[setup], text) for setup in SETUPS} for _ in range(7)]
    print(f"{torch.get_num_threads()} threads. transformers runs the dense original.")
    print(f"{'':<18}{'prefill/s':>10}{'decode/s':>10}{'peak MB':>9}{'perplexity':>12}")
    for setup, model in models.items():
        prefill, decode = (statistics.median(r[setup][i] for r in rounds) for i in (0, 1))
        with multiprocessing.get_context("spawn").Pool(1) as process:
            megabytes = process.apply(footprint, (args, setup, text.tolist()))
        score = perplexity(model, text)
        print(
            f"{setup:<18}{prefill:>10.0f}{decode:>10.1f}{megabytes:>9.0f}{score:>12.2f}", flush=True
        )


if __name__ == "__main__":
    main()

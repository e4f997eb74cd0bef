"""Runs a language model on ONNX Runtime with and without the nibfold plug-in."""

import argparse
import itertools
import multiprocessing
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from model import LONGEST, Decoder, Setup
from numpy.typing import NDArray
from timing import parse_with_timing, peak_megabytes, positive, take_turns
from tokenizers import Tokenizer

# Targets, as gains on stock: 1.3x for decode and 1.4x for prefill in int8, and 2.5x for decode in
# f32. int16's top-1 should agree with the reference's 99.9% of the time.
REFERENCE = Setup(False, "f32")
SETUPS = [
    REFERENCE,
    Setup(True, "f32"),
    Setup(False, "int8"),
    Setup(True, "int8"),
    Setup(True, "int16"),
]
PREFILL, DECODE, REPLY = 128, 32, 64  # tokens
DEEPEST = 8192 - LONGEST  # which fills the model's context


def load(args: argparse.Namespace, setup: Setup) -> Decoder:
    return Decoder(args.model, args.plugin, setup, args.threads, args.depth + LONGEST)


def footprint(args: argparse.Namespace, setup: Setup, prompt: list[int]) -> tuple[float, float]:
    """Load time and peak memory. It needs a process of its own."""
    decoder = load(args, setup)
    decoder.generate(prompt, REPLY, stop=-1)
    return decoder.load_seconds, peak_megabytes()


def time_turn(decoder: Decoder, text: list[int], depth: int) -> tuple[float, float]:
    """Seconds for a prefill, and for each of the tokens that follow it."""
    time.sleep(0.2)  # lets the last session's threads stop spinning
    start = time.perf_counter()
    decoder.feed(text[:PREFILL], keep=depth)
    middle = time.perf_counter()
    for token in text[PREFILL : PREFILL + DECODE]:
        decoder.feed([token])
    return middle - start, (time.perf_counter() - middle) / DECODE


def score(decoder: Decoder, text: list[int]) -> tuple[NDArray[np.int64], float]:
    """The top token at every position, and the perplexity, in windows."""
    tops, losses = [], []
    for first in range(0, len(text) - 1, LONGEST):
        window = text[first : first + LONGEST + 1]
        logits = decoder.feed(window[:-1], keep=0)
        shifted = logits - logits.max(-1, keepdims=True)
        total = np.exp(shifted).sum(-1, dtype=np.float64)
        losses.append(np.log(total) - shifted[np.arange(len(logits)), window[1:]])
        tops.append(logits.argmax(-1))
    return np.concatenate(tops), float(np.exp(np.concatenate(losses).mean()))


def print_replies(decoders: dict[Setup, Decoder], tokenizer: Tokenizer, prompt: list[int]) -> None:
    (stop,) = tokenizer.encode("<|im_end|>").ids
    for setup, decoder in decoders.items():
        reply = tokenizer.decode(decoder.generate(prompt, REPLY, stop))
        print(
            textwrap.fill(reply, 100, initial_indent=f"{setup!s:<15}", subsequent_indent=" " * 15)
        )


def print_speeds(decoders: dict[Setup, Decoder], text: list[int], rounds: int, depth: int) -> None:
    for decoder, first in itertools.product(decoders.values(), range(0, depth, LONGEST)):
        decoder.feed(text[:LONGEST], keep=first)
    timed = take_turns(SETUPS, rounds, lambda setup: time_turn(decoders[setup], text, depth))
    turns = dict(zip(SETUPS, timed, strict=True))
    print(f"\nTokens/s after {depth}: {PREFILL} at once, then {DECODE}; {rounds} rounds in turn.")
    print(f"{'':<15}{'decode':>8}{'prefill':>9}   paired gain on stock")
    for setup, times in turns.items():
        prefill, decode = np.median(times, axis=0)
        line = f"{setup!s:<15}{1 / decode:>8.1f}{PREFILL / prefill:>9.0f}"
        if setup.plugin:
            stock = Setup(False, "f32" if setup.precision == "f32" else "int8")
            gain = np.median(np.divide(turns[stock], times), axis=0)
            line += f"   decode {gain[1]:.2f}x, prefill {gain[0]:.2f}x on {stock}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/language_model/run", description=__doc__)
    parser.add_argument("model", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("plugin", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--depth", type=positive, default=0, help="tokens before the timed ones")
    args = parse_with_timing(parser, rounds=15)
    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer.json"))
    text = tokenizer.encode((Path(__file__).parent / "text.txt").read_text()).ids
    prompt = tokenizer.encode(
        f"<|im_start|>user\n{args.prompt}<|im_end|>\n<|im_start|>assistant\n"
    ).ids
    if args.depth > DEEPEST:
        parser.error(f"--depth is at most {DEEPEST}")
    if len(prompt) > LONGEST - REPLY:
        parser.error(f"a prompt has at most {LONGEST - REPLY} tokens")

    print(f"ONNX Runtime {ort.__version__}, {args.threads} thread(s). {args.prompt}\n")
    decoders = {setup: load(args, setup) for setup in SETUPS}
    print_replies(decoders, tokenizer, prompt)
    print("\ntiming...", file=sys.stderr)
    print_speeds(decoders, text, args.rounds, args.depth)

    print(f"\nAgreement with {REFERENCE} over {len(text) - 1} tokens of text.txt.")
    print(f"{'':<15}{'top-1':>8}{'perplexity':>12}{'load s':>8}{'peak MB':>9}")
    scores = {setup: score(decoder, text) for setup, decoder in decoders.items()}
    decoders.clear()
    for setup, (tops, perplexity) in scores.items():
        with multiprocessing.get_context("spawn").Pool(1) as process:
            seconds, megabytes = process.apply(footprint, (args, setup, prompt))
        agreement = (tops == scores[REFERENCE][0]).mean()
        print(f"{setup!s:<15}{agreement:>8.2%}{perplexity:>12.4f}{seconds:>8.2f}{megabytes:>9.0f}")


if __name__ == "__main__":
    main()

"""Runs a language model in llama.cpp with and without the nibfold back end."""

import argparse
import re
import statistics
import sys
import tempfile
import textwrap
from pathlib import Path

from runs import Llama, Run, in_turn
from timing import parse_with_timing

TEXT = Path(__file__).parent.parent / "language_model" / "text.txt"
PREFILL, DECODE, REPLY, SHORT, LONG = 256, 32, 64, 256, 4096  # tokens


def reply(llama: Llama, model: Path, prompt: str, threads: int) -> str:
    options = ["--single-turn", "--no-display-prompt", "--temp", 0, "-n", REPLY, "-t", threads]
    text = llama.run("llama-completion", "-m", model, "-p", prompt, *options).text
    return " ".join(text.replace("[end of text]", "").split())


def perplexity(llama: Llama, model: Path, logits: Path, threads: int, *options: object) -> str:
    common = [
        "-m",
        model,
        *([] if "-c" in options else ["-c", SHORT]),
        "-t",
        threads,
        "--kl-divergence-base",
        logits,
    ]
    return llama.run("llama-perplexity", *common, *options).text


def divergence(
    llama: Llama, model: Path, logits: Path, threads: int, *options: object
) -> tuple[float, float]:
    """The mean, and its error bar."""
    report = perplexity(llama, model, logits, threads, "--kl-divergence", *options)
    ((mean, bar),) = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)
    return float(mean), float(bar)


def is_no_worse(stock: tuple[float, float], ours: tuple[float, float]) -> bool:
    """Their error bars may overlap. Another order of sums is enough to move either by one bar."""
    return ours[0] - ours[1] <= stock[0] + stock[1]


def gain(pairs: list[tuple[Run, Run]]) -> float:
    return statistics.median(stock.seconds / ours.seconds for stock, ours in pairs)


def compare(stock: Llama, ours: Llama, model: Path, logits: Path, args: argparse.Namespace) -> bool:
    sides = {"stock": stock, "nibfold": ours}
    for name, llama in sides.items():
        text = reply(llama, model, args.prompt, args.threads)
        print(textwrap.fill(f"{name:<9}{text}", 100, subsequent_indent=" " * 9), flush=True)

    rounds = range(args.rounds)
    decodes = [in_turn(stock, ours, i, model, args.threads, 0, DECODE) for i in rounds]
    prefills = [in_turn(stock, ours, i, model, args.threads, PREFILL, 0) for i in rounds]
    divergences = [divergence(llama, model, logits, args.threads) for llama in sides.values()]
    print(f"\n{'':<9}{'decode/s':>9}{'prefill/s':>11}{'peak MB':>9}{'load s':>8}   KL divergence")
    for side, (name, (mean, bar)) in enumerate(zip(sides, divergences, strict=True)):
        decode = statistics.median(1 / pair[side].seconds for pair in decodes)
        prefill = statistics.median(1 / pair[side].seconds for pair in prefills)
        peak = statistics.median(pair[side].peak_bytes / 1e6 for pair in prefills)
        load = statistics.median(pair[side].load_seconds for pair in decodes)
        figures = f"{decode:>9.0f}{prefill:>11.0f}{peak:>9.0f}{load:>8.2f}"
        print(f"{name:<9}{figures}   {mean:.5f} ± {bar:.5f}")
    print(f"{'gain':<9}{gain(decodes):>8.2f}x{gain(prefills):>10.2f}x")
    log = ours.run("llama-bench", "-m", model, "-p", PREFILL, "-n", 0, "-r", 1, "-v").log
    print(next(line for _, line in log if "nibfold: on" in line), end="")
    return is_no_worse(*divergences)


def compare_caches(stock: Llama, ours: Llama, folder: Path, args: argparse.Namespace) -> list[str]:
    """Returns the caches with which the back end is worse. Q8_0 weights hide little of that."""
    logits, model, context = folder / "logits", folder / "quantized.gguf", ["-c", LONG]
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-f", args.long_text, "--chunks", 2]
    perplexity(stock, args.model, logits, args.threads, *context, *exact)
    stock.run("llama-quantize", args.model, model, "Q8_0")
    print(f"\n== Q8_0 at a context of {LONG}, over llama.cpp's {args.long_text.name}")
    worse = []
    for cache in ("f16", "q8_0"):
        options = [*context, "-fa", "on", "-ctk", cache, "-ctv", cache]
        both = [divergence(one, model, logits, args.threads, *options) for one in (stock, ours)]
        figures = (f"{mean:.5f} ± {bar:.5f}" for mean, bar in both)
        print("{:<5} cache: KL divergence of stock {}, of nibfold {}".format(cache, *figures))
        worse += [] if is_no_worse(*both) else [f"a {cache} cache"]
    return worse


def compare_types(stock: Llama, ours: Llama, folder: Path, args: argparse.Namespace) -> list[str]:
    """Returns the types with which the back end is worse."""
    print(f"{args.threads} thread(s), {args.rounds} rounds in turn. {args.prompt}")
    print(f"KL divergence is from the unquantized model, over {TEXT.name}.", flush=True)
    logits, quantized = folder / "logits", folder / "quantized.gguf"
    perplexity(stock, args.model, logits, args.threads, "-f", TEXT)
    worse, importance = [], folder / "importance.gguf"
    for kind in args.types:
        print(f"\n== {kind}")
        weighted = kind.upper().startswith("IQ")
        if weighted and not importance.exists():
            text = ["-f", args.long_text, "--chunks", 8, "-t", args.threads]
            stock.run("llama-imatrix", "-m", args.model, "-o", importance, *text)
        options = ["--imatrix", importance] if weighted else []
        stock.run("llama-quantize", *options, args.model, quantized, kind)
        if not compare(stock, ours, quantized, logits, args):
            worse.append(kind)
    return worse


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/llama.cpp/run", description=__doc__)
    for path in ("model", "tools", "backend", "long_text"):
        parser.add_argument(path, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument(
        "--types",
        nargs="+",
        default=["Q4_K_M", "Q4_0", "Q8_0"],
        help="as llama-quantize names them; the IQ types get an importance matrix",
    )
    parser.add_argument(
        "--long", action="store_true", help=f"instead, compare caches at a context of {LONG}"
    )
    args = parse_with_timing(parser, rounds=9)
    stock, ours = Llama(args.tools, None), Llama(args.tools, args.backend)
    with tempfile.TemporaryDirectory() as folder:
        worse = (compare_caches if args.long else compare_types)(stock, ours, Path(folder), args)
    if worse:
        sys.exit(f"The back end diverges more than the error bars allow in {', '.join(worse)}.")


if __name__ == "__main__":
    main()

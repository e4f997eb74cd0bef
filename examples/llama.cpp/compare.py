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
PREFILL, DECODE, REPLY = 256, 32, 64  # tokens


def reply(llama: Llama, model: Path, prompt: str, threads: int) -> str:
    options = ["--single-turn", "--no-display-prompt", "--temp", 0, "-n", REPLY, "-t", threads]
    text = llama.run("llama-completion", "-m", model, "-p", prompt, *options).text
    return " ".join(text.replace("[end of text]", "").split())


def perplexity(llama: Llama, model: Path, logits: Path, threads: int, *options: object) -> str:
    common = ["-m", model, "-c", 256, "-t", threads, "--kl-divergence-base", logits]
    return llama.run("llama-perplexity", *common, *options).text


def divergence(llama: Llama, model: Path, logits: Path, threads: int) -> tuple[float, float]:
    """The mean, and its error bar."""
    report = perplexity(llama, model, logits, threads, "--kl-divergence")
    ((mean, bar),) = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)
    return float(mean), float(bar)


def gain(pairs: list[tuple[Run, Run]]) -> float:
    return statistics.median(stock.seconds / ours.seconds for stock, ours in pairs)


def compare(stock: Llama, ours: Llama, model: Path, logits: Path, args: argparse.Namespace) -> bool:
    """Returns whether the back end diverges less than stock, or their error bars overlap. Another
    order of sums is enough to move either by one bar."""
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
    (stock_mean, stock_bar), (our_mean, our_bar) = divergences
    return our_mean - our_bar <= stock_mean + stock_bar


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/llama.cpp/run", description=__doc__)
    for path in ("model", "tools", "backend"):
        parser.add_argument(path, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument(
        "--types",
        nargs="+",
        default=["Q4_K_M", "Q4_0", "Q8_0"],
        help="as llama-quantize names them",
    )
    args = parse_with_timing(parser, rounds=9)
    stock, ours = Llama(args.tools, None), Llama(args.tools, args.backend)
    print(f"{args.threads} thread(s), {args.rounds} rounds in turn. {args.prompt}")
    print(f"KL divergence is from the unquantized model, over {TEXT.name}.", flush=True)

    worse = []
    with tempfile.TemporaryDirectory() as folder:
        logits, quantized = Path(folder, "logits"), Path(folder, "quantized.gguf")
        perplexity(stock, args.model, logits, args.threads, "-f", TEXT)
        for kind in args.types:
            print(f"\n== {kind}")
            stock.run("llama-quantize", args.model, quantized, kind)
            if not compare(stock, ours, quantized, logits, args):
                worse.append(kind)
    if worse:
        sys.exit(f"The back end diverges more than the error bars allow in {', '.join(worse)}.")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Models the cycles of the NEON kernels' inner loops with llvm-mca. No Arm CPU is needed.

It needs clang-19, llvm-19 and, on x86, libc6-dev-arm64-cross.
"""

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRODUCTS = {"sdot": 16, "smmla": 32, "bfdot": 8, "fmla": 4}  # in each instruction


def integer(bits: int, limbs: int, one_row: bool) -> str:
    variant = (
        f"(integer_variant){{{bits}, 8, {limbs}, .lowered = {int(bits == 4 and not one_row)}}}"
    )
    return f"integer_loop(t, panels_of(t), {int(one_row)}, {variant}, false, false)"


def floating(one_row: bool) -> str:
    work = "const panels p = panels_of(t); const float_work work = {t, &p}"
    return f"{work}; float_loop(&work, (float_variant){{.type = NBF_I4}}, {int(one_row)})"


def super_blocks(name: str, one_row: bool) -> str:
    return f"super_loop(t, (super_variant){{nbf_super_types[NBF_{name}], {int(one_row)}}})"


def compact(bits: int, width: int, table: bool, scales: str) -> str:
    variant = f"(row_variant){{{bits}, {width}, {int(table)}, 32, .scale_type = NBF_{scales}}}"
    return f"one_row_loop(t, 1, {variant})"


def in_place(name: str) -> str:
    return f"one_slot(&(sweep_work){{t}}, completed({name}))"


def lookup(loader: str, codes: str) -> str:
    return f"tables where; find_tables(&where, t); lookup_loop(t, &where, {loader}, {codes}, true)"


SUPER_TYPES = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3")
LOOPS = [
    ("int4 by int8, one row", "neon_dotprod", integer(4, 1, True)),
    ("int8 by int8, one row", "neon_dotprod", integer(8, 1, True)),
    ("int4 by int16, one row", "neon_dotprod", integer(4, 2, True)),
    *((f"{name}, one row", "neon_dotprod", super_blocks(name, True)) for name in SUPER_TYPES),
    ("MXFP4, one row", "neon_dotprod", compact(4, 5, True, "GGUF_E8M0")),
    ("Q5_0, one row", "neon_dotprod", compact(5, 5, False, "F16")),
    *((f"{name.upper()} in place", "neon_dotprod", in_place(name)) for name in ("iq2_xs", "iq3_s")),
    ("int4 by int8, rows", "neon_dotprod", integer(4, 1, False)),
    ("Q4_K, rows", "neon_dotprod", super_blocks("Q4_K", False)),
    ("Q6_K, rows", "neon_dotprod", super_blocks("Q6_K", False)),
    ("int4 by int8, rows", "neon_i8mm", integer(4, 1, False)),
    ("Q4_K, rows", "neon_i8mm", super_blocks("Q4_K", False)),
    ("Q6_K, rows", "neon_i8mm", super_blocks("Q6_K", False)),
    ("bf16 by bf16, rows", "neon_i8mm", "bf16_rows(t)"),
    ("int4 by f32, one row", "neon", floating(True)),
    ("NF4 by f32, one row", "neon", lookup("load_shuffled", "NBF_U4")),
    ("int4 by f32, rows", "neon", floating(False)),
]


def run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def products_in(code: str) -> int:
    """An integer loop's fmla only apply its scales."""
    counts = (count * code.count(f"\t{name}\t") for name, count in PRODUCTS.items())
    return next(filter(None, counts), 0)


def inner_loop(compiler: list[str], isa: str, call: str) -> list[str]:
    """The basic block with the most multiplies in one version of a loop."""
    # Cutting off the table leaves every other function unused, and so uncompiled.
    path = ROOT / f"kernels/isa/arm/{isa}.c"
    source = path.read_text().split("static const nbf_kernel list")[0]
    source += f"void probe(const nbf_tile *t) {{ {call}; }}\n"
    flags = [
        "-O2",
        "-march=armv8.2-a+dotprod+i8mm+bf16",
        "-ffp-contract=off",
        "-S",
        "-o-",
        "-xc",
        "-",
    ]
    assembly = run([*compiler, f"-I{ROOT}", f"-I{ROOT}/include", *flags], source)
    body = assembly.split("\nprobe:")[1].split("\t.size")[0]
    blocks = re.split(r"\n(?:\.L\w+:|\t(?:b|b\.?\w\w|cbn?z|tbn?z)\t).*", body)
    block = max(blocks, key=products_in)
    return [line for line in block.splitlines() if re.match(r"\t[a-z]", line)]


def cycles(lines: list[str], cpu: str) -> float:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=100"]
    # llvm-mca makes a post-indexed store's address wait for its data, which no core does.
    code = re.sub(r"(\tst.*\[(x\d+)\]), (#\d+)", r"\1\n\tadd \2, \2, \3", "\n".join(lines))
    report = run(command, code)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", default="neoverse-v2")
    parser.add_argument("--compiler", default="clang-19 --target=aarch64-linux-gnu")
    parser.add_argument("--loops", default="", help="only those whose names have this")
    parser.add_argument("--show", action="store_true", help="print the loops too")
    args = parser.parse_args()
    print("| Loop | Products | Spills | Cycles | Products a cycle |\n" + "| --- " * 5 + "|")
    for name, isa, call in LOOPS:
        if args.loops not in name:
            continue
        lines = inner_loop(args.compiler.split(), isa, call)
        products = products_in("\n".join(lines))
        if "one row" in name and products < 256:  # a tile's 32 features, by a step of 8
            raise SystemExit(f"{name}: no one block holds a whole trip of the loop")
        spills = sum(bool(re.match(r"\tst\w+\t[qd]\d.*\[(sp|x29)", line)) for line in lines)
        time = cycles(lines, args.cpu)
        print(f"| {name} | {products} | {spills} | {time:.1f} | {products / time:.1f} |")
        if args.show:
            print("\n".join(lines))


if __name__ == "__main__":
    main()

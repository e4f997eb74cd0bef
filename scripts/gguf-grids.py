#!/usr/bin/env python3
"""Prints layout/formats/gguf_grids.c, from the data in llama.cpp's gguf package."""

import textwrap

import numpy as np
from gguf import quants

HEADING = """\
/* scripts/gguf-grids.py writes this file from the data in llama.cpp's gguf package, which is
 * Copyright (c) 2023 Georgi Gerganov, under the MIT licence. */
#include "layout/formats/gguf_grids.h"

// clang-format off"""


def points(name: str) -> list[str]:
    kind = getattr(quants, name)
    kind.init_grid()
    levels = np.searchsorted(kind.grid_map, kind.grid[0, 0])
    if name == "IQ1_S":
        levels += levels // 2
    backwards = [tuple(point[::-1]) for point in levels.tolist()]
    if backwards != sorted(set(backwards)):
        raise SystemExit(f"the points of {name} are out of order, so they cannot be searched")
    k = np.arange(levels.shape[1])
    return [f"{word:#010x}" for word in (levels << 8 * (k % 4) + 4 * (k // 4)).sum(axis=1)]


def main() -> None:
    print(HEADING)
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"):
        words = points(name)
        print(f"const uint32_t nbf_{name.lower()}_grid[{len(words)}] = {{")
        print(textwrap.indent(textwrap.fill(", ".join(words), 96), "    ") + "};")
    print("// clang-format on")


if __name__ == "__main__":
    main()

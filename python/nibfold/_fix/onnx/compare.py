"""Judges a rewritten model by what it gives in a default session, as its users will run it."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..._errors import Declined, Invalid, Unsupported
from ..model import Inexact, Operators

# The most that an output may differ, relative to its norm. A fault gives about 1, or NaN.
EXACT, ROUNDED = 1e-3, 0.1
_ANYWAY = "--no-compare writes it anyway"


def _trial(before: Path, after: Path, frugal: bool) -> dict[str, Any]:
    child = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.trial", before, after, str(frugal)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    found = {"error": f"it ended with status {child.returncode}"}
    for line in child.stdout.splitlines():
        found |= json.loads(line) if line.startswith(b'{"') else {}
    return found


def compare(
    before: Path, after: Path, operators: Operators, rounds: bool, frugal: bool
) -> list[str]:
    """A model that `rounds` its activations magnifies small differences. One that is too large to
    hold dense must run in a `frugal` order."""
    try:
        runtime = f"ONNX Runtime {importlib.import_module('onnxruntime').__version__}"
    except ImportError as cause:
        raise Unsupported(
            f"comparing results needs onnxruntime: pip install 'nibfold[onnx]'; {_ANYWAY}"
        ) from cause
    found = _trial(before, after, frugal)
    if "before" not in found:
        if found.get("kind") == "InvalidGraph":
            raise Invalid(f"{runtime} finds it damaged: {found['error']}")
        raise Declined(
            f"{runtime} cannot run the original, to compare: {found['error']}; {_ANYWAY}"
        )
    if "after" not in found:
        raise Declined(f"{runtime} cannot run the folded model: {found['error']}")

    distance, output, _ = max(found["outputs"])
    differs = f"once folded, the output {output} differs by {distance:.2g} in {runtime}"
    # Rounding may tip a choice, such as an ArgMax, so it is judged by the floats.
    tolerable = all(d <= ROUNDED for d, _, is_float in found["outputs"] if is_float)
    tolerable &= rounds or operators in ("standard", "int8")
    if distance > EXACT and operators == "default":
        raise Inexact(f"{differs}; {'--matmulnbits f32 accepts that' if tolerable else _ANYWAY}")
    if distance > EXACT and not tolerable:
        raise Declined(f"{differs}, though the weights are the same; {_ANYWAY}")
    verdict = "the same results, within" if distance <= EXACT else "results that differ by"
    old, new = (f"{found[when] * 1e3:.3f} ms" for when in ("before", "after"))
    notes = [
        f"On made-up inputs, a default session of {runtime} gives {verdict} {distance:.1e}.",
        f"A run took {old} before, and takes {new} now.",
    ]
    if distance > EXACT and operators == "standard":
        notes.append("To keep f32 activations, set session.qdq_matmulnbits_accuracy_level to 1.")
    return notes

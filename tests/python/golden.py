"""Reads the vectors of tests/golden."""

import csv
import json
import sys
from pathlib import Path

import nibfold
import numpy as np
import pytest

FOLDER = Path(__file__).parent.parent / "golden"
DTYPES = {"F32": np.float32, "F16": np.float16, "U8": np.uint8, "I8": np.int8}

needs_model_files = pytest.mark.skipif(
    sys.platform != "linux" and bool(nibfold._model._NO_FILES), reason="built without Jansson"
)


def cases(kind):
    """Each row, with its tensors under the names of their fields."""
    data = (FOLDER / f"{kind}.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    with (FOLDER / f"{kind}.tsv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}
    for name, entry in json.loads(data[8:start]).items():
        case, _, field = (name, "", "values") if name in rows else name.partition(".")
        if field:
            first, last = entry["data_offsets"]
            values = np.frombuffer(data[start + first : start + last], DTYPES[entry["dtype"]])
            rows[case][field] = values.reshape(entry["shape"])
    return list(rows.values())


def numbers(text):
    return [int(n) for n in text.split(",") if n not in ("", "-")]


def ops(case):
    """Pairs of a shape op's name and its argument, which may be None."""
    pairs = (op.split(":") for op in case["ops"].split(";"))
    return [(name, numbers(argument) or None) for name, argument in pairs]


def same_bits(a, b):
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()

"""Cuts the test files into small starting inputs for each fuzzer. Usage: seeds.py FOLDER"""

import csv
import json
import struct
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent


def save(target, name, data):
    folder = Path(sys.argv[1]) / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)


def read(path):
    raw = path.read_bytes()
    base = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:base])
    metadata = header.pop("__metadata__", None) or {}
    spans = {name: raw[base:][slice(*t["data_offsets"])] for name, t in header.items()}
    return metadata, {name: (header[name], spans[name]) for name in header}


def save_model(name, config, metadata, tensors):
    header, data = {"__metadata__": metadata}, b""
    for key, (record, content) in tensors.items():
        header[key] = dict(record, data_offsets=[len(data), len(data) + len(content)])
        data += content
    text = json.dumps(header, separators=(",", ":")).encode()
    save(
        "safetensors",
        name,
        json.dumps(config).encode() + b"\n" + struct.pack("<Q", len(text)) + text + data,
    )


for path in TESTS.glob("golden/*.gguf"):
    save("gguf", path.name, path.read_bytes())

metadata, tensors = read(TESTS / "data/version-1.safetensors")
for name, tensor in tensors.items():
    save("packed", name, tensor[1])
    own = {key: value for key, value in metadata.items() if key in ("nibfold", f"nibfold.{name}")}
    save_model(name, {"model_type": "gpt2"}, own, {name: tensor})

for kind in ("mlx", "checkpoints"):
    _, tensors = read(TESTS / f"golden/{kind}.safetensors")
    for case in csv.DictReader(
        (TESTS / f"golden/{kind}.tsv").read_text().splitlines(), delimiter="\t"
    ):
        sizes = {
            "group_size": int(case.get("block") or case["group_size"]),
            "bits": int(case["bits"]),
        }
        groups = {"a": {"weights": dict(sizes, num_bits=sizes["bits"])}}
        own = {
            k: t for k, t in tensors.items() if k.startswith(case["name"]) and "expected" not in k
        }
        save_model(
            case["name"],
            dict(sizes, quant_method=case.get("scheme", ""), config_groups=groups),
            {},
            own,
        )

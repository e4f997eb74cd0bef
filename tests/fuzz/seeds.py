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


def cases(kind):
    return csv.DictReader((TESTS / f"golden/{kind}.tsv").read_text().splitlines(), delimiter="\t")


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

# One tensor to a file, since the fuzzer is slow to change a large one.
for case in cases("gguf_types"):
    shape = [int(length) for length in reversed(case["shape"].split(","))]
    layout = f"<4sIQQQ1sI{len(shape)}QIQ"
    header = struct.pack(
        layout, b"GGUF", 3, 1, 0, 1, b"w", len(shape), *shape, int(case["type_id"]), 0
    )
    blocks = (TESTS / "golden" / case["file"]).read_bytes()[int(case["offset"]) :][
        : int(case["nbytes"])
    ]
    save("gguf", case["name"], header + bytes(-len(header) % 32) + blocks)


def gguf_text(text):
    return struct.pack("<Q", len(text)) + text


# A stack with a factor and a true shape, and the key that would make it rotated.
header = struct.pack("<4sIQQ", b"GGUF", 3, 2, 2)
header += gguf_text(b"comfy.gguf.orig_shape.w.weight") + struct.pack("<IIQ3i", 9, 5, 3, 2, 4, 64)
header += gguf_text(b"prism.hadamard.weight_names") + struct.pack("<IIQ", 9, 8, 1) + gguf_text(b"v")
header += gguf_text(b"w.weight") + struct.pack("<I3QIQ", 3, 256, 1, 2, 12, 0)
header += gguf_text(b"w.scale") + struct.pack("<IQIQ", 1, 2, 0, 288)
save("gguf", "amended", header + bytes(-len(header) % 32) + b"8" * 296)

for path in TESTS.glob("data/version-*.safetensors"):
    metadata, tensors = read(path)
    for name, tensor in tensors.items():
        save("packed", f"{path.stem}-{name}", tensor[1])
        own = {k: value for k, value in metadata.items() if k in ("nibfold", f"nibfold.{name}")}
        save_model(f"{path.stem}-{name}", {"model_type": "gpt2"}, own, {name: tensor})

# Every type of key, in a file that does not ask for its other part.
raw = (TESTS / "golden/whole/split/model-00001-of-00002.gguf").read_bytes()
save("gguf", "keys", raw.replace(b"split.count", b"spare.count"))

# With checksums, and without them so that changes get past the header.
path = TESTS / "data/whole-gguf.safetensors"
save("safetensors", "whole", b"\n" + path.read_bytes())
metadata, tensors = read(path)
del metadata["nibfold-header"], metadata["nibfold-tensors"]
save_model("unchecked", {"nan": float("nan"), "\0": "\ud800", "huge": 10**30}, metadata, tensors)

for folder in [*TESTS.glob("golden/models/*"), *TESTS.glob("golden/writers/*")]:
    config = json.loads((folder / "config.json").read_text())
    save_model(folder.name, config, *read(folder / "model.safetensors"))

folder = TESTS / "golden/gptqmodel_5.8.0/3_among_4"
config = json.loads((folder / "config.json").read_text())
transform = {"apply": [{"targets": ["re:.*up_proj$", "Embedding"], "location": "input"}]}
config["quantization_config"]["transform_config"] = {"config_groups": {"R": transform}}
save_model("doubted", config, *read(folder / "model.safetensors"))

for kind in ("mlx", "checkpoints"):
    _, tensors = read(TESTS / f"golden/{kind}.safetensors")
    for case in cases(kind):
        sizes = {
            "group_size": int(case.get("block") or case["group_size"]),
            "bits": int(case["bits"]),
        }
        groups = {"a": {"weights": dict(sizes, num_bits=sizes["bits"])}}
        settings = dict(sizes, quant_method=case.get("scheme", ""))
        if case.get("scheme") == "compressed-tensors":
            settings["config_groups"] = groups
        own = {
            k: t for k, t in tensors.items() if k.startswith(case["name"]) and "expected" not in k
        }
        save_model(
            case["name"],
            {"quantization_config": settings},
            {},
            own,
        )

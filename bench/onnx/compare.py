"""Times stock ONNX Runtime on mirrored weights, before and after nibfold-fix."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibfold
import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from timing import parse_with_timing, take_turns
from tokenizers import Tokenizer

# Targets, as gains of the default output: 10x for a single layer, and 3x for the int4 transformer
# on a sentence. Its results differ by at most 0.001.
WIDTH, TOKENS, TURN = 2048, (8, 32, 256), 0.15  # TURN is in seconds

Cases = Iterator[tuple[str, Path, list[NDArray[Any]]]]


def layers(folder: Path) -> Cases:
    rng = np.random.default_rng(1)
    weight = nibfold.quantize(rng.normal(size=(WIDTH, WIDTH)), bits=4, block=32)
    codes = weight.buffer("codes").data.tobytes()
    constants = [
        helper.make_tensor("codes", TensorProto.INT4, weight.shape, codes, raw=True),
        numpy_helper.from_array(weight.buffer("scale").numpy(), "scale"),
    ]
    node = helper.make_node
    dequantize = node("DequantizeLinear", ["codes", "scale"], ["w"], axis=1, block_size=32)
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", WIDTH]) for n in "xy")
    for name, nodes in (
        ("Transpose", [node("Transpose", ["w"], ["t"]), node("MatMul", ["x", "t"], ["y"])]),
        ("Gemm(transB)", [node("Gemm", ["x", "w"], ["y"], transB=1)]),
    ):
        graph = helper.make_graph([dequantize, *nodes], name, [x], [y], constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        onnx.save(model, folder / "layer.onnx")
        yield (
            f"int4 layer, {name}",
            folder / "layer.onnx",
            [rng.normal(size=(1, WIDTH)).astype("f")],
        )


def transformers(args: argparse.Namespace) -> Cases:
    tokenizer = Tokenizer.from_file(str(args.tokenizer))
    tokenizer.no_padding()
    inputs = []
    for count in TOKENS:
        tokenizer.enable_truncation(count)
        inputs.append(np.array([tokenizer.encode(args.text.read_text()).ids]))
    for path in sorted(args.models.glob("*.onnx")):
        yield f"MiniLM, {path.stem}", path, inputs


def start(path: Path, threads: int) -> Any:  # noqa: ANN401
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def time_turn(session: Any, x: NDArray[Any]) -> float:  # noqa: ANN401
    time.sleep(0.1)  # lets the last session's threads stop spinning
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[0] < TURN:
        session.run(None, {"x": x})
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def measure(sessions: list[Any], x: NDArray[Any], rounds: int) -> str:
    times = np.transpose(take_turns(sessions, rounds, lambda session: time_turn(session, x)))
    before, *after = (session.run(None, {"x": x})[0] for session in sessions)
    cells = [f"{seconds * 1e3:9.2f}" for seconds in np.median(times, axis=0)]
    cells += [f"{gain:8.1f}x" for gain in np.median(times[:, :1] / times[:, 1:], axis=0)]
    cells += [f"{np.linalg.norm(y - before) / np.linalg.norm(before):9.0e}" for y in after]
    return "".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench --layout --onnx", description=__doc__)
    for name in ("models", "tokenizer", "text"):
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)
    args = parse_with_timing(parser, rounds=9)

    print(
        f"ONNX Runtime {ort.__version__}, {args.threads} thread(s), {args.rounds} rounds in turn."
    )
    print("Default sessions run the original, the default output and --matmulnbits int8.\n")
    print(f"{'':33}{'ms':^27}{'paired gain':>18}{'difference':>18}")
    heads = ["before", *["default", "int8"] * 3]
    print(f"{'':27}{'tokens':>6}" + "".join(f"{head:>9}" for head in heads))
    with tempfile.TemporaryDirectory() as folder:
        fixed, in_int8 = Path(folder, "fixed.onnx"), Path(folder, "int8.onnx")
        for cases in (layers(Path(folder)), transformers(args)):
            for name, path, inputs in cases:
                nibfold.fix(path, fixed)
                nibfold.fix(path, in_int8, matmulnbits="int8")
                sessions = [start(model, args.threads) for model in (path, fixed, in_int8)]
                for x in inputs:
                    tokens = x.size if x.dtype.kind == "i" else len(x)
                    print(f"{name:27}{tokens:6}{measure(sessions, x, args.rounds)}", flush=True)


if __name__ == "__main__":
    main()

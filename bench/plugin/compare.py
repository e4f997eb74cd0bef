"""Times ONNX Runtime with and without the plug-in, on made-up nodes and blocks."""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import graphs
import numpy as np
import onnxruntime as ort
from timing import add_cases, parse_with_timing, positive, take_turns

# Targets, as gains on stock: 1x for every node that the plug-in takes, 10x for one row of a
# mirrored layer, and 1.2x for whole blocks after 4096 tokens.
PROVIDERS = ("NibfoldExecutionProvider", "CPUExecutionProvider")
TURN = 0.1  # seconds


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[graphs.Graph, int], None]
    precisions: tuple[str, ...] = ("f32",)


def product(n: int, k: int, bits: int = 4, block: int = graphs.BLOCK) -> Case:
    name = f"int{bits}-{n}x{k}" + (f"-by-{block}" if block != graphs.BLOCK else "")
    build = partial(graphs.products, n=n, k=k, bits=bits, block=block)
    return Case(name, build, ("f32", "int16", "int8"))


def attention(depth: int, *heads: int) -> Case:
    name = f"attention-{heads[0]}-{heads[1]}-{heads[2]}-at-{depth}"
    return Case(name, partial(graphs.attention, depth=depth, heads=(heads[0], heads[1], heads[2])))


USUAL = [
    product(576, 1536),
    product(1536, 576),
    product(2048, 2048),
    product(2048, 8192),
    product(2048, 2048, 8),
    product(2048, 2048, 2),
    Case("mirrored-transpose", partial(graphs.mirrored, gemm=False)),
    Case("mirrored-gemm", partial(graphs.mirrored, gemm=True)),
    *(attention(depth, 32, 8, 128) for depth in (0, 4096)),
    Case("mixture-at-4096", partial(graphs.mixture, depth=4096), ("f32", "int8")),
]
OTHERS = [
    *(product(n, k) for k in (128, 256, 512, 2048) for n in (8, 64, 256, 512, 768)),
    *(product(n, k, 8) for k in (128, 256, 2048) for n in (64, 128, 256)),
    *(product(2048, 2048, bits, block) for bits in (2, 4, 8) for block in (16, 64, 128)),
    *(attention(d, *heads) for heads in ((9, 3, 64), (32, 32, 96)) for d in (0, 256, 4096)),
    Case("mixture-at-0", partial(graphs.mixture, depth=0), ("f32", "int8")),
]


class Runner:
    def __init__(self, graph: graphs.Graph, threads: int, settings: dict[str, str] | None) -> None:
        """Without settings it is stock."""
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        for name in PROVIDERS[settings is None :]:
            options.add_provider_for_devices(
                [device for device in ort.get_ep_devices() if device.ep_name == name], {}
            )
        for entry in {"session.record_ep_graph_assignment_info": "1", **(settings or {})}.items():
            options.add_session_config_entry(*entry)
        self.session = ort.InferenceSession(graph.model(), options)
        self.binding = self.session.io_binding()
        self.inputs = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in graph.feed.items()}
        for name, value in self.inputs.items():
            self.binding.bind_ortvalue_input(name, value)
        for name in graph.outputs:
            self.binding.bind_output(name)
        for present, past in graph.caches.items():
            self.binding.bind_ortvalue_output(present, self.inputs[past])

    def has_plugin(self) -> bool:
        parts = self.session.get_provider_graph_assignment_info()
        return any(part.ep_name == PROVIDERS[0] for part in parts)

    def time(self) -> float:
        time.sleep(0.05)  # lets the last session's threads stop spinning
        marks = [time.perf_counter()]
        while len(marks) < 3 or marks[-1] - marks[0] < TURN:
            self.session.run_with_iobinding(self.binding)
            marks.append(time.perf_counter())
        return float(np.median(np.diff(marks)))


def measure(case: Case, precision: str, rows: int, args: argparse.Namespace) -> str:
    graph = graphs.Graph(4 if precision == "int8" else 1)
    case.build(graph, rows)
    settings = {"nibfold.precision": precision, "nibfold.nodes": args.nodes}
    runners = [Runner(graph, args.threads, chosen) for chosen in (None, settings)]
    if not runners[1].has_plugin():
        return "     left to the runtime"
    stock, ours = np.array(take_turns(runners, args.rounds, Runner.time))
    expected, actual = (runner.binding.copy_outputs_to_cpu()[0] for runner in runners)
    difference = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    times = "".join(f"{np.median(seconds) * 1e3:10.3f}" for seconds in (stock, ours))
    return f"{times}{np.median(stock / ours):9.2f}x{difference:12.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/plugin/run", description=__doc__)
    parser.add_argument("plugin", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rows", type=positive, nargs="+", default=[1, 128])
    parser.add_argument("--nodes", choices=("faster", "all"), default="faster", help="to take")
    add_cases(parser, USUAL, OTHERS)
    args = parse_with_timing(parser, rounds=9)
    ort.register_execution_provider_library("nibfold", str(args.plugin))

    print(f"ONNX Runtime {ort.__version__}, {args.threads} thread(s), {args.rounds} rounds in turn")
    print("Stock has no int16, so that is against its f32.\n")
    print(f"{'':34}{'rows':>5}{'stock, ms':>10}{'nibfold':>10}{'gain':>10}{'difference':>12}")
    for case in itertools.chain(*args.cases):
        for precision, rows in itertools.product(case.precisions, args.rows):
            result = measure(case, precision, rows, args)
            print(f"{case.name:28}{precision:6}{rows:5}{result}", flush=True)


if __name__ == "__main__":
    main()

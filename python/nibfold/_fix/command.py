"""The command nibfold-fix."""

import argparse
import dataclasses
import io
import json
import sys
from typing import NoReturn

from .. import _native
from .._errors import Error, printable
from .run import fix
from .staging import ENDING, unwinding_on


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nibfold-fix",
        description="Lists the quantized weights that a converter left behind a transpose or a "
        "reshape. With -o, folds them exactly and writes the model.",
    )
    parser.add_argument("model", metavar="MODEL", help="an .onnx file or an .mlpackage")
    parser.add_argument("-o", "--output", metavar="OUT", help="where to write; it may be MODEL")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    operators = parser.add_mutually_exclusive_group()
    operators.add_argument(
        "--matmulnbits",
        choices=["f32", "int8"],
        help="ONNX: make every weight ONNX Runtime's own operator, with such activations",
    )
    operators.add_argument(
        "--standard",
        action="store_true",
        help="ONNX: keep to standard operators, which ONNX Runtime runs with int8 activations",
    )
    parser.add_argument(
        "--orientation",
        choices=["nk", "kn"],
        help="Core ML: end a matmul's weight as [N, K] (the default) or as [K, N]",
    )
    parser.add_argument(
        "--no-compare", action="store_true", help="ONNX: write without comparing results"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_native.VERSION}")
    return parser


def main() -> int:
    args = _parser().parse_args()
    try:
        with unwinding_on(ENDING):
            report = fix(
                args.model,
                args.output,
                matmulnbits=args.matmulnbits,
                standard=args.standard,
                orientation=args.orientation,
                compare=not args.no_compare,
            )
    except (Error, OSError, MemoryError) as cause:
        print(f"nibfold-fix: {printable(str(cause)) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    print(json.dumps(dataclasses.asdict(report), indent=2) if args.json else report)
    return 0

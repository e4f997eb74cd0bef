"""Runs llama.cpp's tools with and without the back end."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Output:
    text: str
    log: list[tuple[float, str]]  # lines, with the times at which they came
    peak_bytes: int
    private_bytes: int  # the most that was no file's, as a line came; 0 but on Linux


@dataclass(frozen=True)
class Run:
    seconds: float  # for a token
    load_seconds: float  # for the model and its context
    peak_bytes: int
    private_bytes: int


def private_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status")
    found = re.search(r"RssAnon:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else 0


@dataclass(frozen=True)
class Llama:
    tools: Path
    backend: Path | None  # None for stock llama.cpp
    launcher: tuple[str, ...] = ()  # words before each command
    options: tuple[str, ...] = ()  # and after those of llama-bench

    def command(self, tool: str, *arguments: object) -> list[str]:
        return [str(word) for word in (*self.launcher, self.tools / tool, *arguments)]

    def environment(self) -> dict[str, str]:
        env = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
        ours = {"GGML_BACKEND_PATH": str(self.backend), "NIBFOLD_LOG": "1"}
        return env | ours if self.backend else env

    def run(self, tool: str, *arguments: object) -> Output:
        """Exits if the tool fails or does not use the back end. Its stdout must fit in a pipe."""
        command, env = self.command(tool, *arguments), self.environment()
        pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=nothing, stdout=pipe, stderr=pipe, env=env, errors="replace"
        ) as child:
            assert child.stdout and child.stderr
            log, private = [], 0
            for line in child.stderr:
                log.append((time.perf_counter(), line))
                if not line.startswith("nibfold"):
                    private = max(private, private_bytes(child.pid))
            text = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        messages = "".join(line for _, line in log)
        if status:
            sys.exit(f"{messages}{' '.join(command)} failed")
        if self.backend and not re.search(r"nibfold: .* runs on", messages):
            sys.exit(f"{messages}{tool} did not use the back end")
        return Output(
            text, log, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), private
        )

    def bench(
        self, model: Path, threads: int, prompt: int, tokens: int, options: Sequence[str] = ()
    ) -> Run:
        """Of a prompt, or if that is 0, of generating tokens."""
        output = self.run(
            "llama-bench", "-m", model, "-t", threads, "-p", prompt, "-n", tokens,
            "-r", 1 if prompt else 3, "-o", "json", "--progress", *self.options, *options,
        )  # fmt: skip
        (result,) = json.loads(output.text)
        start, loaded, *_ = (when for when, line in output.log if ": benchmark " in line)
        seconds = statistics.median(result["samples_ns"]) * 1e-9 / (prompt or tokens)
        return Run(seconds, loaded - start, output.peak_bytes, output.private_bytes)


def in_turn(
    stock: Llama, ours: Llama, index: int, model: Path, threads: int, prompt: int, tokens: int,
    options: Sequence[str] = (),
) -> tuple[Run, Run]:  # fmt: skip
    """Round `index` of Llama.bench. The two take turns to go first."""
    order = (ours, stock) if index % 2 else (stock, ours)
    runs = {one: one.bench(model, threads, prompt, tokens, options) for one in order}
    return runs[stock], runs[ours]


def judged(ratios: list[float], style: str, target: float, most: bool = False) -> str:
    value = statistics.median(ratios)
    met = value <= target if most else value >= target
    return style.format(value) + ("" if met else f" (MISSED: {style.format(target)})")

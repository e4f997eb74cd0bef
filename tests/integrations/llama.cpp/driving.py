"""Runs drive.c."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LAUNCHER = Path(sys.executable).with_name("nibfold-llama")
LIBRARIES = Path(os.environ["NIBFOLD_DRIVE"]).parent
TOKENS, VOCABULARY, THREADS = 44, 32000, 2


@dataclass
class Outcome:
    logits: np.ndarray
    threads: int
    polls: int  # of the callback that may abort
    locked: int  # bytes
    log: str

    def error(self, exact):
        return np.linalg.norm(self.logits - exact.logits) / np.linalg.norm(exact.logits)

    def divergence(self, exact):
        """Kullback and Leibler's, for a token."""
        p, q = (one.logits.astype(float) for one in (exact, self))
        p, q = (x - np.logaddexp.reduce(x, axis=-1, keepdims=True) for x in (p, q))
        return (np.exp(p) * (p - q)).sum(axis=-1).mean()


def drive(*arguments, env=None):
    done = subprocess.run(
        [os.environ["NIBFOLD_DRIVE"], *map(str, arguments)],
        env=env,
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(), done.stderr.decode(errors="replace")


def run(model, *options, backend=True, openmp=True, **settings):
    env = {"GGML_BACKEND_PATH": os.environ["NIBFOLD_BACKEND"]} if backend else {}
    env |= {f"NIBFOLD_{name.upper()}": value for name, value in settings.items()}
    if not openmp:
        env["LD_LIBRARY_PATH"] = os.environ["NIBFOLD_WITHOUT_OPENMP"]
    out = model.with_suffix(".logits")
    text, log = drive("logits", model, out, *options, env=env)
    threads, polls = map(int, text.split()[:2])
    locked = 1024 * int(re.findall(r"Locked:\s+(\d+)", text)[0])
    logits = np.fromfile(out, np.float32).reshape(-1, TOKENS, VOCABULARY)
    return Outcome(logits, threads, polls, locked, log)

"""Runs a page's Python samples, in order."""

import re
from pathlib import Path


def run_samples(page, **names):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    for sample in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(sample, names)
    return names

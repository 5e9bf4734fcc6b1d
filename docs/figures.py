"""Run the tutorial's code and redraw its pictures: `python docs/figures.py`."""

import io
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent
# A block of code, and the picture that follows it if there is one.
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n!\[[^\n]*\]\((\S+)\))?", re.DOTALL)


def run(page: Path) -> dict[str, Any]:
    """Run a page's blocks in order. Returns the figure for each of its pictures, by path."""
    text, figures = page.read_text(encoding="utf-8"), {}
    names: dict[str, Any] = {}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's line
        exec(compile(above + block[1], page, "exec"), names)
        if block[2]:
            figures[block[2]] = plt.figure(plt.get_fignums()[-1])
        plt.close("all")
    return figures


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    for name, figure in run(DOCS / "tutorial.md").items():
        figure.savefig(drawn := io.BytesIO(), dpi=96)
        small = Image.open(drawn).convert("RGB").quantize(255, Image.Quantize.MEDIANCUT)
        small.save(DOCS / name, optimize=True)

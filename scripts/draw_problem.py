#!/usr/bin/env python3
"""Draw docs/problem.png, the README's picture of why one page for all layers wastes memory.

python3 scripts/draw_problem.py
"""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

import jsim
from jsim.plots.style import STATE_FILLS

PICTURE = Path(__file__).resolve().parent.parent / "docs/problem.png"
FULL, SLIDING = jsim.describe_model(model="ministral-8b")["groups"]
LAYERS = FULL["layers"] + SLIDING["layers"]
COLUMNS, COLUMNS_IN_WINDOW = 18, 6
"""A column stands for many pages, which would be too thin to see."""
LEFT_BEHIND = COLUMNS - COLUMNS_IN_WINDOW
TOKENS = SLIDING["window"] * COLUMNS // COLUMNS_IN_WINDOW
WASTE = SLIDING["layers"] * LEFT_BEHIND / (LAYERS * COLUMNS)
GAP = 0.16
"""Between columns, as a share of one."""


def fill(ax: Axes, columns: range, layers: range, state: str) -> None:
    colour = STATE_FILLS[state]["facecolor"]
    ax.bar(list(columns), len(layers), 1 - GAP, layers.start, align="edge", color=colour)


def label(ax: Axes, x: float, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "boxstyle": "round,pad=0.45"}
    ax.text(x, SLIDING["layers"] / 2, text, ha="center", va="center", bbox=box)


def outline_page(ax: Axes, layers: range) -> None:
    ax.add_patch(Rectangle((0, layers.start), 1 - GAP, len(layers), fill=False, lw=2, clip_on=False))


def draw_request(ax: Axes, title: str, left_behind: str, *, apart: bool) -> range:
    """One request's cache, with tokens to the right and layers upwards. Returns where the full layers lie."""
    sliding = range(SLIDING["layers"])
    full = range(sliding.stop + apart, LAYERS + apart)
    fill(ax, range(COLUMNS), full, "needed")
    fill(ax, range(LEFT_BEHIND), sliding, left_behind)
    fill(ax, range(LEFT_BEHIND, COLUMNS), sliding, "needed")
    label(ax, COLUMNS - COLUMNS_IN_WINDOW / 2, "in the\nwindow")
    ax.set_title(title, loc="left", fontweight="bold")
    ax.set(xlim=(0, COLUMNS), ylim=(0, LAYERS + 1), frame_on=False)
    ax.set_xticks([0, COLUMNS], ["first token", f"token {TOKENS:,}"])
    for tick, side in zip(ax.get_xticklabels(), ("left", "right"), strict=True):
        tick.set(ha=side)
    ax.tick_params(length=0, pad=8)
    return full


def main() -> None:
    plt.rcParams["font.size"] = 12
    figure, (together, apart) = plt.subplots(1, 2, figsize=(11, 3.5), sharey=True, layout="constrained")
    figure.set_layout_engine("constrained", w_pad=0.2, h_pad=0.15)

    full = draw_request(together, "One page (outlined) spans all layers", "dead", apart=False)
    outline_page(together, range(LAYERS))
    label(together, LEFT_BEHIND / 2, f"held, but never\nread again:\n{WASTE:.0%} of the memory")
    together.set_yticks(
        [(full.start + full.stop) / 2, SLIDING["layers"] / 2],
        [
            f"{FULL['layers']} layers read\nevery token",
            f"{SLIDING['layers']} layers read only\na sliding window",
        ],
    )

    outline_page(apart, draw_request(apart, "Each kind of layer has its own pages", "free", apart=True))
    label(apart, LEFT_BEHIND / 2, "free for other requests")

    figure.savefig(PICTURE, dpi=150, facecolor="white")  # opaque, so that it reads on a dark page too


if __name__ == "__main__":
    main()

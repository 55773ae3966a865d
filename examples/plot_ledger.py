"""Draw the memory ledger over time for `paged` and `jenga` on the same requests.

python examples/plot_ledger.py [ledger.png]
"""

import sys

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jsim

COLOURS = {
    "needed": "#009e73",
    "dead": "#d55e00",
    "padding": "#cc79a7",
    "partial": "#f0e442",
    "reserved": "#0072b2",
    "stranded": "#e69f00",
    "cached": "#a6d5f2",
    "free": "#eeeeee",
}


def draw(axes: Axes, result: jsim.Result) -> None:
    timeline, summary = result.timeline, result.summary
    sizes = [timeline[f"{state}_bytes"] / 2**30 for state in COLOURS]
    axes.stackplot(
        timeline["time_s"], sizes, labels=list(COLOURS), colors=list(COLOURS.values()), step="post"
    )
    axes.set_title(
        f"{summary['alloc']}: waste {summary['waste']:.1%}, prefix hits {summary['prefix_hit_rate']:.0%}, "
        f"done in {summary['makespan_s']:.0f} s",
        loc="left",
    )
    axes.set_ylabel("KV pool (GiB)")
    axes.margins(0)


def main(path: str = "ledger.png") -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    draw(upper, jsim.run(workload="arxivqa", alloc="paged"))
    draw(lower, jsim.run(workload="arxivqa", alloc="jenga"))
    lower.set_xlabel("simulated time (s)")
    figure.legend(*lower.get_legend_handles_labels(), loc="outside right center", frameon=False, reverse=True)
    figure.savefig(path, dpi=110)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""Put two of jsim's figures on axes of your own: the ledger over time, under `paged` and under `jenga`.

python examples/plot_ledger.py [ledger.png]
"""

import sys

import matplotlib as mpl
from matplotlib.figure import Figure

import jsim
from jsim import plots


def main(path: str = "ledger.png") -> None:
    with mpl.rc_context({"font.size": 8, "hatch.linewidth": 0.4}):
        figure = Figure(figsize=(7, 2.5), layout="constrained")
        for ax, alloc in zip(figure.subplots(1, 2, sharex=True), ("paged", "jenga"), strict=True):
            plots.ledger_over_time(jsim.run(workload="arxivqa", alloc=alloc), ax=ax)
        plots.place_legend(figure)
        plots.save(figure, path)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])

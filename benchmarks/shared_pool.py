"""For the study shared-pool: the search for the best fixed split, and the LCM pages of the presets.

python benchmarks/shared_pool.py splits --case "shifting chat" --set kv_cache_scale=2
python benchmarks/shared_pool.py pages
"""

import argparse
import logging
import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

import jsim
from jsim.experiments.study import read_study
from jsim.models.catalog import load_model, preset_names
from jsim.models.model import Kind, LayerGroup
from jsim.units import format_bytes

Split = tuple[float, ...]
"""Each layer group's percentage of the pool."""

_STEPS = (1.4, 1.18, 1.08)
_BLOCK_SIZE = 16
_SHOWN = ["speedup", "ttft_s_p99", "prefix_hit_rate", "waste", "rejected"]
_MADE_UP = ("character", "pyramid", "marconi", "jamba-artifact", "ministral-1b")
"""Presets that stand for a paper's description, and for no published weights."""


def _groups(model: str) -> list[LayerGroup]:
    return [group for group in load_model(model).groups if group.kind is not Kind.EMBEDDING]


def _neighbours(split: Split, sizes: Sequence[int], step: float) -> Iterator[Split]:
    """With more or less for one model, or for one group. `sizes` are the models' numbers of groups."""
    numbers = np.arange(len(split))
    for moved in (*np.split(numbers, np.cumsum(sizes)[:-1]), *numbers):
        for factor in (step, 1 / step):
            shares = np.array(split)
            shares[moved] *= factor
            yield tuple((100 * shares / shares.sum()).round(1).tolist())


def _written(split: Split) -> str:
    return ":".join(f"{share:g}" for share in split)


def search(study: dict[str, Any], case: dict[str, Any]) -> None:
    """From the study's split, until no neighbour is better. Then the others are set against the result."""

    def sweep(split: Split, allocs: Sequence[str]) -> jsim.Sweep:
        own: dict[str, Any] = {"alloc": allocs, "vary": {"case": [case | {"static:split": _written(split)}]}}
        return jsim.sweep(**study | own, jobs=1, progress=False)

    @cache
    def merit(split: Split) -> float:
        """Throughput. At a given rate all have the same, and the slowest first tokens decide."""
        runs = sweep(split, study["alloc"][:1]).results
        figures = -runs["ttft_s_p99"] if "request_rate" in case else runs["requests_per_s"]
        return float(figures.mean()) if (runs["rejected"] == 0).all() else -math.inf

    served = case["served_model"].split("+") if "served_model" in case else study["served_model"]
    sizes = [len(_groups(name.partition("=")[2])) for name in served]
    best = tuple(map(float, case["static:split"].split(":")))
    for step in _STEPS:
        while better := next(
            (each for each in _neighbours(best, sizes, step) if merit(each) > merit(best)), None
        ):
            best = better
    print(f"{case['name']}: {_written(best)}, the best of {merit.cache_info().currsize} splits")
    runs = sweep(best, study["alloc"]).results
    print(runs.groupby("alloc", sort=False)[_SHOWN].mean().round(3).to_string(), flush=True)


def pages() -> None:
    groups = {name: _groups(name) for name in preset_names() if not name.startswith(_MADE_UP)}
    sizes = {
        name: [each.page_bytes(each.block_size(_BLOCK_SIZE)) for each in own] for name, own in groups.items()
    }
    has_state = {name for name, own in groups.items() if any(each.kind is Kind.STATE for each in own)}
    print("| models | any with states | sets | median LCM page | over 1 GiB |\n|--:|---|--:|--:|--:|")
    for count in (1, 2, 3):
        for with_state in (False, True):
            sets = (names for names in combinations(sizes, count) if bool(has_state & {*names}) == with_state)
            large = sorted(math.lcm(*(size for name in names for size in sizes[name])) for names in sets)
            median, over = format_bytes(large[len(large) // 2]), np.mean([each > 2**30 for each in large])
            print(f"| {count} | {'yes' if with_state else 'no'} | {len(large):,} | {median} | {over:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["splits", "pages"])
    parser.add_argument("--case", action="append", help="by default, all")
    parser.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE", help="in every case")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if given.what == "pages":
        pages()
        return
    logging.disable(logging.WARNING)
    study = read_study("shared-pool").keywords | {"seeds": given.seeds}
    changes = dict(each.split("=", 1) for each in given.set)
    for case in study["vary"]["case"]:
        if case["name"] in (given.case or [case["name"]]):
            search(study, case | changes)


if __name__ == "__main__":
    main()

"""Marconi's choice of alpha: replay the first requests under each, and keep the best."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jsim.policies.eviction import EvictionSetup
from jsim.policies.radix_tree import Path, RadixTree
from jsim.request import Request

# As in the authors' simulator.
_ALPHAS = [tenths / 10 for tenths in range(21)]
_WINDOW_FACTOR = 5
_SCORED_REQUESTS = 500


class _Served(NamedTuple):
    path: Path
    prompt_len: int
    length: int


class Bootstrap:
    """Records requests until there have been five times as many as up to the first eviction."""

    def __init__(self, setup: EvictionSetup) -> None:
        self._setup = setup
        self._served: list[_Served] = []
        self._begun = 0
        self._window = 0
        self._savings: list[float] = []
        """The FLOPs that each alpha saved, once they have been tried."""

    @property
    def is_done(self) -> bool:
        return bool(self._savings)

    def evicting(self) -> None:
        self._window = self._window or _WINDOW_FACTOR * self._begun

    def finish(self, request: Request) -> None:
        self._served.append(_Served(request.path, request.prompt_len, request.num_computed))

    def begin(self, request: Request) -> float | None:
        """The tuned alpha, if this request completes the window. On a tie the smallest wins."""
        self._begun += not request.num_preemptions
        if not 0 < self._window <= self._begun:
            return None
        first_segments = {served.path[0][0] for served in self._served}
        if len(first_segments) == len(self._served):  # nothing is shared, so every alpha saves nothing
            self._savings = [0.0] * len(_ALPHAS)
        else:
            self._savings = [self._flops_saved(alpha) for alpha in _ALPHAS]
        self._served.clear()
        return _ALPHAS[self._savings.index(max(self._savings))]

    def report(self) -> dict[str, Any]:
        """`tuning_requests` is None until something is evicted."""
        report = {"tuning": "chose" if self.is_done else "never ran", "tuning_requests": self._window or None}
        return report | {"tuning_tied": len(set(self._savings)) == 1} if self.is_done else report

    def _flops_saved(self, alpha: float) -> float:
        setup, tree, saved = self._setup, RadixTree(self._setup, alpha), []
        for path, prompt_len, length in self._served:
            nodes, common = tree.walk(path, prompt_len)
            hit = next((node for node in reversed(nodes) if node.end <= common), None)
            saved.append(setup.prefill_flops(hit.end) if hit else 0)
            tree.visit(hit)

            nodes, common = tree.walk(path, length)
            tip = nodes[-1] if nodes else tree.root
            if common < tip.end:
                tip = tree.split(tip, common)
            if common < length:
                tip = tree.add(tip, path, length)
            tree.pin(tip, 1)
            while tree.size_bytes > setup.pool_bytes:
                tree.remove(tree.victim())
            tree.pin(tip, -1)
        return sum(saved[-_SCORED_REQUESTS:])


def tuning_in_words(report: Mapping[str, Any]) -> str | None:
    """What an order's report says of its tuning, if it was to tune."""
    if report.get("tuning", "given") == "given":
        return None
    if not (window := report["tuning_requests"]):
        return "its tuning never ran, as nothing was evicted"
    if report["tuning"] == "never ran":
        return f"its tuning never ran, so alpha stayed 0: it waits for {window:,} requests"
    chose = f"its tuning chose an alpha of {report['alpha']:g} after {window:,} requests"
    return f"{chose}, as every alpha saved the same" if report["tuning_tied"] else chose

"""Ending a run as soon as it has failed."""

import math
from collections.abc import Mapping

from jsim.experiments.scenario import Scenario
from jsim.request import Request
from jsim.results.shortfall import PERCENTILE
from jsim.sim.record import Watcher
from jsim.units import PS_PER_S


class MissedError(Exception):
    """The rest of the run could not make up for it."""


class Deadlines(Watcher):
    """Raises once so many requests are late that both sides of the percentile are.

    A run with a rejection is left to end, as no more replicas will be tried and its summary says why.
    """

    def __init__(self, targets_s: Mapping[str, float], scenario: Scenario) -> None:
        self._targets_s, self._load = targets_s, scenario.load
        self._warmups: set[Request] = set()
        count = self._load.num_measured or len(scenario.source.trace)  # or fewer, which could spare no more
        self._to_spare = dict.fromkeys(targets_s, math.ceil((count - 1) * (100 - PERCENTILE) / 100))

    def arrived(self, request: Request) -> None:
        if len(self._warmups) < (self._load.num_warmups or 0) or request.arrival_ps < self._load.warmup_ps:
            self._warmups.add(request)

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        if not is_reported:
            return
        if not (request.first_token_ps and request.finish_ps):
            self._targets_s = {}
            return
        if request in self._warmups:
            return
        gaps = request.num_tokens - request.prompt_len - 1
        taken_ps = {
            "ttft_s": request.first_token_ps - request.arrival_ps,
            "tpot_s": gaps and (request.finish_ps - request.first_token_ps) / gaps,
        }
        for latency, most_s in self._targets_s.items():
            if taken_ps[latency] / PS_PER_S > most_s:
                self._to_spare[latency] -= 1
                if self._to_spare[latency] < 0:
                    raise MissedError

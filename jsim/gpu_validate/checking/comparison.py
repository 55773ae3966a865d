"""Serving a case for real, and comparing every token's logits."""

import math
from contextlib import closing

import torch

from jsim.cache.offload.copies import Copy
from jsim.gpu_validate.checking.subject import Subject
from jsim.gpu_validate.kernels.choice import Kernels
from jsim.gpu_validate.memory import poison
from jsim.gpu_validate.memory.host import HostMemory
from jsim.gpu_validate.memory.pool import Dtypes, MisplacedError
from jsim.gpu_validate.runner import Runner, text_of
from jsim.sim.invariants.case import Case
from jsim.sim.record import Record, Watcher
from jsim.timing.executor import Step
from jsim.units import PS_PER_S


class Comparison(Watcher):
    """An executor whose every step takes a second, so that the schedule is the same on any device.

    The case's requests are the subject's, although they may stop sooner.
    """

    def __init__(
        self, subject: Subject, case: Case, kernels: Kernels, dtypes: Dtypes, *watchers: Watcher
    ) -> None:
        self._cluster, self.cache = case.build(self, self, *watchers)
        offloader = self._cluster.engines[0].offloader
        self.runner = Runner(
            subject.decoder, self.cache, subject.trace, kernels, dtypes, offloads=bool(offloader)
        )
        self.error, self.tokens = 0.0, 0
        self.failure: str | None = None
        self._expected = subject.expected
        gentle = any(backend.reads_past_end for backend in kernels.backends)
        self._poison = poison.Poison(self.runner.pool, poison.LARGE if gentle else poison.NAN)
        if offloader:
            self._host = HostMemory(offloader.tier, self.cache, self.runner.pool, self._poison)

    def run(self) -> Record | None:
        """None after a `failure`."""
        with closing(self.runner):
            try:
                return self._cluster.run()
            except MisplacedError as error:
                self.error, self.failure = math.inf, str(error)
                return None

    def execute(self, step: Step) -> int:
        if step.mapping:
            self.runner.pool.follow(self.cache)
        self._poison.spread(self.cache)
        logits, _ = self.runner.prepare(step.chunks, every_token=True)()
        if text := text_of(step.chunks):
            expected = [
                self._expected[each.id][start - each.text_start : end - each.text_start]
                for each, start, end in text
            ]
            errors = (logits - torch.cat(expected)).abs().nan_to_num(math.inf, math.inf)
            self.error, self.tokens = max(self.error, errors.max().item()), self.tokens + len(logits)
        return PS_PER_S

    def copy_began(self, replica: int, copy: Copy, ready_ps: int) -> None:
        self._host.begin(copy)

    def copy_ended(self, replica: int, copy: Copy) -> None:
        self._host.end(copy)

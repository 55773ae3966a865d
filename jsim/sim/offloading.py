"""A replica's copies to and from its offload tier, in time. They run beside its steps.

    steps     | 1 | 2 | 3 | . 4 |       step 4 has taken a page that the last store still reads
    loads     |=====|
    stores        |==|====|==|          each after the step that computes it

As in vLLM, a load begins with the step that was scheduled with it, and a store keeps no page from the pool. A
step or a load that might write over one of its pages waits for it instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from jsim.allocators.base import Allocator
from jsim.cache.offload.connector import Connector
from jsim.cache.offload.copies import Copy
from jsim.cache.offload.tier import OffloadTier, TierConfig
from jsim.sim.clock import TRANSFER, Alarm, Clock
from jsim.sim.link import Link
from jsim.sim.record import Watcher
from jsim.sim.served_model import ServedModel
from jsim.sim.tier_log import TierLog
from jsim.timing.executor import Step


@dataclass(frozen=True, kw_only=True)
class Offloading:
    """The rates are of each GPU's own link."""

    tier: TierConfig
    load_bytes_per_s: float
    store_bytes_per_s: float
    load_copy_ps: int = 0
    store_copy_ps: int = 0
    """What each contiguous copy takes besides its bytes."""
    transfer_steps: int | None = None
    """In place of the link: a copy ends so many steps after the one that it began in, and delays nothing."""

    def new_tier(self, allocator: Allocator) -> OffloadTier:
        return OffloadTier(allocator, self.tier)


class Offloader:
    """For each step that a model schedules, even an empty one, the engine calls `before_scheduling`, then
    `before_step` and, once it has launched that, `after_step`."""

    def __init__(
        self,
        clock: Clock,
        replica: int,
        tier: OffloadTier,
        models: Sequence[ServedModel],
        config: Offloading,
        watchers: Sequence[Watcher],
        wake: Callable[[], None],
    ) -> None:
        self.tier, self.log = tier, TierLog(tier.blocks.usage())
        self._models = models
        self.step_ps = 0
        """Of the last step that has run. It is the unit of `transfer_steps`, which count idle steps too."""
        self._clock, self._replica, self._watchers, self._wake = clock, replica, watchers, wake
        self._transfer_steps = config.transfer_steps
        self._load_link = Link(config.load_bytes_per_s, config.load_copy_ps)
        self._store_link = Link(config.store_bytes_per_s, config.store_copy_ps)
        self._stores: dict[Copy, None] = {}
        self._bytes, self._copies = [0, 0], [0, 0]
        """Stored, and loaded."""
        self._stall_ps = self._pages_before = self._last_end_ps = 0
        self._late_stores: list[Copy] = []
        self._has_changed = False

    def allows_skipping(self, model: ServedModel) -> bool:
        """Whether a decode run can go on without these calls: nobody waits, and no store can lose a page."""
        return not any(each.num_pending for each in self._models) or (
            not model.scheduler.waiting and all(store.keeps_its_pages for store in self._stores)
        )

    def before_scheduling(self, model: ServedModel) -> None:
        for other in self._models:
            if other is not model and _connector(other).finished:  # before this one takes their pages
                self._store_finished(other)
                self._log()
        if self._stores or _connector(model).finished:
            model.cache.catch_up()
            self._pages_before = model.cache.pages_taken

    def before_step(self, model: ServedModel, step: Step, start_ps: int) -> int:
        """Make its offers, and begin the copies that go before it. Returns how long it has to wait."""
        connector, stall_ps = _connector(model), 0
        made_room = step.preempted and model.scheduler.transfers.holding  # a lone victim is for `Rescue`
        self._has_changed = bool(connector.finished or connector.loads or made_room)
        self._late_stores = connector.store(step.chunks)
        if connector.finished:
            self._store_finished(model)
        if self._stores and not self._transfer_steps:
            model.cache.catch_up()
            if step.pages + model.cache.pages_taken > self._pages_before:
                ends_ps = (
                    each.end_ps for each in self._stores if each.end_ps > start_ps and each.has_lost_pages
                )
                stall_ps = max(ends_ps, default=start_ps) - start_ps
        while connector.loads:
            self._begin(model, connector.loads.pop(0), start_ps + stall_ps)
        return stall_ps

    def after_step(self, model: ServedModel, end_ps: int, time_ps: int, stall_ps: int) -> None:
        """`time_ps` is 0 if it was empty."""
        self.step_ps = self.step_ps or time_ps
        self._stall_ps += stall_ps
        for copy in self._late_stores:
            self._begin(model, copy, end_ps)
        if self._has_changed or self._late_stores or stall_ps:
            self._log()
        if self._has_changed and end_ps == self._clock.now:  # the next might not be empty
            self._at(model, end_ps + self.step_ps * bool(self._transfer_steps), self._wake)

    def _store_finished(self, model: ServedModel) -> None:
        for copy in _connector(model).store_finished():
            self._begin(model, copy, self._clock.now)

    def _begin(self, model: ServedModel, copy: Copy, ready_ps: int) -> None:
        if self._transfer_steps:
            due_ps = self._clock.now + (1 + self._transfer_steps) * self.step_ps
            copy.end_ps = self._last_end_ps = max(due_ps, ready_ps, self._last_end_ps)
        else:
            link = self._load_link if copy.is_load else self._store_link
            copy.end_ps = link.carry(ready_ps, copy.size_bytes, copy.num_copies)
        self._bytes[copy.is_load] += copy.size_bytes * self.tier.config.gpus
        self._copies[copy.is_load] += copy.num_copies * self.tier.config.gpus
        if copy.is_load:
            copy.request.load_wait_ps += copy.end_ps - self._clock.now
        else:
            self._stores[copy] = None
        for watcher in self._watchers:
            watcher.copy_began(self._replica, copy, ready_ps)
        self._at(model, copy.end_ps, partial(self._end, model, copy))

    def _end(self, model: ServedModel, copy: Copy) -> None:
        for watcher in self._watchers:
            watcher.copy_ended(self._replica, copy)
        _connector(model).end(copy)
        if copy.is_load:
            model.scheduler.transfers.end_load(copy.request)
        else:
            del self._stores[copy]
        self._log()
        self._wake()

    def _at(self, model: ServedModel, time_ps: int, action: Callable[[], None]) -> None:
        def act(_: object) -> None:
            model.num_pending -= 1
            action()

        model.num_pending += 1
        Alarm(self._clock, time_ps, TRANSFER).callbacks.append(act)

    def _log(self) -> None:
        tier, busy_ps = self.tier, (self._load_link.busy_ps, self._store_link.busy_ps)
        so_far = *self._bytes[::-1], *self._copies[::-1], *busy_ps, tier.evicted_bytes, tier.refused_bytes
        self.log.note(self._clock.now, tier.blocks.usage(), (*so_far, self._stall_ps))


def _connector(model: ServedModel) -> Connector:
    assert model.connector
    return model.connector

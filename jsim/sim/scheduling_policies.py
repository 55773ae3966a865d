"""In what order waiting requests start, and who is preempted."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from jsim.allocators.plugins import Catalog, PluginSpec
from jsim.errors import InputError
from jsim.policies.clocked import Clocked
from jsim.request import Request

_MOST_REPEATS = 100
"""Of one preemption. A prefix cache that changes meanwhile can end a cycle, so a few prove nothing."""


class SchedulingPolicy(Clocked):
    """First come, first served. The request that started last is preempted first.

    A subclass overrides what it does differently, and changes no request. Each replica has an instance of its
    own. `running` yields the running requests, the latest admitted first.
    """

    mixed_batches = True
    """Whether prefills and decodes share a step. If not, decodes wait for a step that has no prefill."""
    reorders = False
    """Whether `order` is asked again of all that wait, after any arrival, prefill, preemption or finish."""
    victims_first = False
    """Whether a preempted request goes to the very front of its equals, and not back to where it was."""
    read_cache: Callable[[Request], int]

    def join_replica(self, read_clock_ps: Callable[[], int], read_cache: Callable[[Request], int]) -> None:
        """Called once, before any request arrives."""
        self.read_clock_ps, self.read_cache = read_clock_ps, read_cache

    def cached_tokens(self, request: Request) -> int:
        """The prefix hit that a waiting request would have if it started now. Asking changes nothing."""
        return self.read_cache(request)

    def order(self, request: Request) -> Any:
        """Asked as a request joins the queue. The lowest goes first, and of equals the first to arrive."""
        return 0

    def admits(self, request: Request, running: Iterator[Request]) -> bool:
        """Whether the head of the queue, for which there is room, may start beside some running requests."""
        return True

    def victim(self, running: Iterator[Request]) -> Request:
        """Who is preempted when a running request cannot grow. It may be that request itself."""
        return next(running)


class Fcfs(SchedulingPolicy):
    """vLLM's default. A victim's two places differ only if others overtook it while it waited for a copy."""

    victims_first = True


class Priority(SchedulingPolicy):
    """vLLM's: the lowest `priority` starts first and is preempted last. No waiting request preempts."""

    def order(self, request: Request) -> int:
        return request.priority

    def victim(self, running: Iterator[Request]) -> Request:
        return max(running, key=lambda request: (request.priority, request.arrival_order))


class PrefillFirst(Fcfs):
    """Decodes wait for prefills, as in vLLM's V0 scheduler, which the papers of 2023 and 2024 ran."""

    mixed_batches = False


class _Checked(SchedulingPolicy):
    """A plug-in, whose slips would otherwise give a wrong schedule or a run without end."""

    def __init__(self, name: str, policy: SchedulingPolicy) -> None:
        self._name, self._policy, self.mixed_batches = name, policy, policy.mixed_batches
        self.reorders, self.victims_first = policy.reorders, policy.victims_first
        self._states: Counter[int] = Counter()

    def join_replica(self, read_clock_ps: Callable[[], int], read_cache: Callable[[Request], int]) -> None:
        self._policy.join_replica(read_clock_ps, read_cache)

    def order(self, request: Request) -> Any:
        if (place := self._policy.order(request)) is None:
            raise self._fault("order returned None. A policy is not told a request's output_len.")
        return place

    def admits(self, request: Request, running: Iterator[Request]) -> bool:
        if (answer := self._policy.admits(request, running)) not in (True, False):
            raise self._fault(f"admits must return True or False, not {answer!r}.")
        return answer

    def victim(self, running: Iterator[Request]) -> Request:
        requests = list(running)
        if (victim := self._policy.victim(iter(requests))) not in requests:
            raise self._fault(f"victim must return a running request, not {reprlib.repr(victim)}.")
        state = hash(tuple((each.id, each.num_tokens, each.num_computed) for each in requests))
        self._states[state] += 1
        if self._states[state] > _MOST_REPEATS:
            raise self._fault(
                f"requests preempt one another for ever, request {victim.id} among them, and none gets a "
                "token. Let victim spare one that is ahead, such as the earliest admitted."
            )
        return victim

    def _fault(self, what: str) -> InputError:
        return InputError(f"the scheduling policy {self._name}: {what}")


SCHEDULING_POLICIES: Catalog[SchedulingPolicy] = Catalog(
    "scheduling policy",
    SchedulingPolicy,
    "jsim.scheduling_policies",
    {
        "fcfs": f"{__name__}:Fcfs",
        "priority": f"{__name__}:Priority",
        "prefill-first": f"{__name__}:PrefillFirst",
    },
)


class PolicySpec(PluginSpec[SchedulingPolicy]):
    catalog, checked = SCHEDULING_POLICIES, _Checked

"""Conversations as a server meets them once it has been up for long.

Played once from first turn to last, conversations are all young at the start, when their prompts are short,
and the run ends with a trickle of old ones. Here the trace is a sample, from which conversations are begun
for as long as the run needs them:

    warm-up | the requests that are measured, by default as many as the trace has | cool-down
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from jsim.config.limits import MAX_REQUESTS
from jsim.request import Request
from jsim.sim.clients import Clients, Load
from jsim.sim.clock import Clock
from jsim.sim.copies import Copier
from jsim.sim.requests import Requests
from jsim.traces.trace import Trace, check_count
from jsim.units import NEVER

WARMUP_TURNS = 6
"""For each conversation under way. The first finds nothing cached, and the others let that queue drain."""
TOKEN_S = 0.01
"""A first guess at the time per output token, which only sets where the stream stands as the run begins."""


@dataclass(slots=True, eq=False)
class Conversation:
    """A copy of one of the trace's."""

    number: int
    segments: dict[int, int] = field(default_factory=dict)
    """Its own ids for the segments that no other shares."""
    planned: dict[int, "Turn"] = field(default_factory=dict)
    """By row, the turns that wait for a request that has been sent."""
    answered: set[int] = field(default_factory=set)
    """The rows whose replies have ended."""


class Turn(NamedTuple):
    """It is made before it is due, so that an oracle can be told of it. Its request gets an id when sent."""

    row: int
    conversation: Conversation
    request: Request


class StreamClients(Clients):
    """Sends the later turns, and decides what is measured. A subclass begins the conversations."""

    def __init__(
        self, clock: Clock, trace: Trace, requests: Requests, load: Load, send: Callable[[Request], None]
    ) -> None:
        super().__init__(clock, trace, send)
        self._samples, self._load = requests, load
        self._copier, self._conversations = Copier(trace, requests), count()
        self._in_flight: dict[Request, Turn] = {}
        self._num_thinking = 0
        self._most_sent = NEVER
        self._future = requests.future
        if self._future:
            self._future.clear()  # of the samples

    @property
    @abstractmethod
    def _num_under_way(self) -> int:
        """The conversations."""

    @property
    def _is_sending(self) -> bool:
        return len(self.requests) < self._most_sent

    def answer(self, request: Request) -> None:
        if self._future:  # the engine knows nothing of a request that was refused
            self._future.end(request, self._clock.now)
        row, conversation, _ = self._in_flight.pop(request)
        conversation.answered.add(row)
        for later in self._followers.get(row, ()):
            if later in conversation.planned and conversation.answered.issuperset(self._awaited_by[later]):
                self._send_after(self._think_ps[later], conversation.planned.pop(later))

    def is_warmup(self, request: Request) -> bool:
        return super().is_warmup(request) or request.id < self.measured.start

    def _new_conversation(self) -> Conversation:
        return Conversation(next(self._conversations))

    def _turn(self, row: int, conversation: Conversation) -> Turn:
        sample = self._samples[row]
        path = self._copier.path(sample.segments, conversation.segments)
        request = replace(sample, id=MAX_REQUESTS + 1, segments=path, conversation=conversation.number)
        return Turn(row, conversation, request)

    def _send_after(self, delay_ps: int, turn: Turn) -> None:
        self._num_thinking += 1
        self._after(delay_ps, self._end_thinking, turn)

    def _end_thinking(self, turn: Turn) -> None:
        if self._is_sending:
            self._num_thinking -= 1
            self._send_turn(turn)

    def _send_turn(self, turn: Turn) -> None:
        self._plan_followers(turn)
        self._send_alone(turn)

    def _plan_followers(self, turn: Turn) -> None:
        row, conversation, request = turn
        for later in self._followers.get(row, ()):
            if later not in conversation.planned:
                follower = conversation.planned[later] = self._turn(later, conversation)
                if self._future:
                    self._future.expect_after(follower.request, request, self._think_ps[later])

    def _send_alone(self, turn: Turn) -> None:
        request, number = turn.request, len(self.requests)
        check_count(number)
        request.id = number
        self._in_flight[request] = turn
        self.requests.append(request)
        self.rows.append(turn.row)
        if not self.measured and self._is_warm:
            # By their ends, as under overload all of them may be sent before the first is served.
            self.measured = range(number, number + (self._load.num_measured or len(self._samples)))
            self.reported = range(number if self._warms_by_itself else 0, self.measured.stop)
        if number + 1 == self.measured.stop:  # one more turn of each keeps the load on while the last end
            self._most_sent = self.measured.stop + self._num_under_way
        self._send(request)

    @property
    def _warms_by_itself(self) -> bool:
        return self._load.warmup_s is None and self._load.num_warmups is None

    @property
    def _is_warm(self) -> bool:
        if self._warms_by_itself:
            return len(self.requests) > WARMUP_TURNS * self._num_under_way
        return self._clock.now >= self._load.warmup_ps and len(self.requests) > (self._load.num_warmups or 0)

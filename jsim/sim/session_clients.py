"""A fixed number of users, each of whom is in a conversation at all times.

The trace's conversations are laid end to end on a ring, each as long as its pauses and replies are expected
to take. The users start evenly spaced around it, and each goes on from one conversation to the next:

    | a1   a2        a3 | b1 b2 | c1                    c2 |
      ^           ^           ^           ^           ^

So as many start in a long pause as would be in one at any later time, and by the time that each has reached
the next one's start, every row has been sent once. If all began with a turn, the rate would fall for as long
as the longest pause lasts.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from jsim.errors import InputError
from jsim.request import Request
from jsim.sim.clients import Load
from jsim.sim.clock import Clock
from jsim.sim.requests import Requests
from jsim.sim.stream_clients import TOKEN_S, Conversation, StreamClients, Turn
from jsim.traces.trace import Trace
from jsim.units import PS_PER_S

_MOST_WARMUPS = 10**6
"""The requests of a `--warmup`, whose number is not known beforehand."""


class _Script(NamedTuple):
    """One of the trace's conversations."""

    starts_ps: dict[int, int]
    """When each row is expected to be sent, counted from the first, which stands first."""
    length_ps: int


@dataclass(slots=True)
class _User:
    place: int
    """Of its conversation on the ring."""
    next_opening: Turn


class SessionClients(StreamClients):
    """As in AIPerf, one who starts in mid-conversation first sends its last request before that point, so
    that the cache has its history. The users' time begins when all of those have ended."""

    def __init__(
        self, clock: Clock, trace: Trace, requests: Requests, load: Load, send: Callable[[Request], None]
    ) -> None:
        super().__init__(clock, trace, requests, load, send)
        self.ran_out, self._num_users = True, load.sessions
        self._scripts = _scripts(trace, self._think_ps)
        self._users: dict[Conversation, _User] = {}
        self._first_turns: list[tuple[int, Turn]] = []
        """Each with its delay, until the histories are in."""
        edges_ps = [0, *accumulate(script.length_ps for script in self._scripts)]
        histories = []
        for user in range(self._num_users):
            point_ps = edges_ps[-1] * user // self._num_users
            place = bisect_right(edges_ps, point_ps) - 1
            histories += self._join(place, point_ps - edges_ps[place])
        self._num_histories = self._histories_left = len(histories)
        self._after(
            0, self._send_histories, [turn for _, turn in sorted(histories, key=lambda each: each[0])]
        )

    def _join(self, place: int, point_ps: int) -> list[tuple[int, Turn]]:
        """Put a user so far into a conversation. Returns its histories, with when they would have gone."""
        starts_ps, length_ps = self._scripts[place]
        if point_ps > max(starts_ps.values()):  # only the last reply is left
            return self._join((place + 1) % len(self._scripts), point_ps - length_ps)
        conversation = self._new_conversation()
        past = {row for row, start_ps in starts_ps.items() if start_ps < point_ps}
        coming = [row for row in starts_ps if row not in past]
        parents = past.intersection(self._awaited_by[row][0] for row in coming if row in self._awaited_by)
        conversation.answered = past
        histories = [(starts_ps[row] - point_ps, self._turn(row, conversation)) for row in sorted(parents)]
        turns = [
            (starts_ps[row] - point_ps, self._turn(row, conversation))
            for row in coming
            if past.issuperset(self._awaited_by.get(row, ()))
        ]
        self._first_turns += turns
        for delay_ps, turn in histories + turns:
            self._foretell(turn, max(0, delay_ps))
        self._put_user(conversation, place, length_ps - point_ps)
        return histories

    def _put_user(self, conversation: Conversation, place: int, left_ps: int) -> None:
        first_row = next(iter(self._scripts[(place + 1) % len(self._scripts)].starts_ps))
        self._users[conversation] = _User(place, opening := self._turn(first_row, self._new_conversation()))
        self._foretell(opening, left_ps)

    def _foretell(self, turn: Turn, delay_ps: int) -> None:
        if self._future:
            self._future.expect(turn.request, self._clock.now + delay_ps)

    def _send_histories(self, histories: list[Turn]) -> None:
        """The oldest first, which is how a cache would have met them."""
        for turn in histories:
            self._send_alone(turn)
        if not histories:
            self._start_users()

    def _start_users(self) -> None:
        while self._first_turns:
            self._send_after(*self._first_turns.pop())

    def answer(self, request: Request) -> None:
        conversation = self._in_flight[request].conversation
        super().answer(request)
        if request.id < self._num_histories:
            self._histories_left -= 1
            if not self._histories_left:
                self._start_users()
        elif len(conversation.answered) == len(self._scripts[self._users[conversation].place].starts_ps):
            user = self._users.pop(conversation)
            place = (user.place + 1) % len(self._scripts)
            self._put_user(user.next_opening.conversation, place, self._scripts[place].length_ps)
            self._send_after(0, user.next_opening)
        if self._load.warmup_s and not self.measured and len(self.requests) > _MOST_WARMUPS:
            raise InputError(f"--warmup takes over {_MOST_WARMUPS:,} requests, the limit. Lower it.")

    @property
    def _num_under_way(self) -> int:
        return self._num_users

    @property
    def _is_warm(self) -> bool:
        return len(self.requests) > self._num_histories and super()._is_warm


def _scripts(trace: Trace, think_ps: list[int]) -> list[_Script]:
    replies_ps = [round(tokens * TOKEN_S * PS_PER_S) for tokens in trace.output_len.tolist()]
    starts_ps = {row: {row: 0} for row in trace.arrival_order().tolist()}  # by opener and row
    openers, awaited = trace.openers(), trace.awaited()
    for row in trace.later_turns():
        starts = starts_ps[openers[row]]
        starts[row] = max(starts[each] + replies_ps[each] for each in awaited[row]) + think_ps[row]
    return [
        _Script(starts, max(start + replies_ps[row] for row, start in starts.items()))
        for starts in starts_ps.values()
    ]

"""What an oracle knows: the requests that have yet to be admitted, and about when each will be."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from itertools import count

from jsim.request import Request, common_prefix

_Line = OrderedDict[Request, int | None]
"""Awaited requests in order of rank, each with the segment in which it goes on."""


class Future:
    """A request is *awaited* from when it is foretold until it is admitted, and again while it is preempted.

    Its time is exact once it has arrived, or the reply that it waits for has ended. Until then the time may
    depend on the server, and so on what is evicted, and is an estimate.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.rank: dict[Request, int] = {}
        """Of those that have not ended. It rises in the order in which they were foretold."""
        self.changes = 0
        """Rises whenever `when` may have changed."""
        self._ranks, self._now_ps = count(), 0
        self._due_ps: dict[Request, int] = {}
        self._awaited: set[Request] = set()
        self._unsent: set[Request] = set()
        self._preempted: dict[Request, None] = {}
        self._lines: dict[int, dict[int, _Line]] = {}
        """By segment, and by the token at which its requests leave it."""
        self._replies: dict[Request, list[tuple[Request, int]]] = defaultdict(list)

    def expect_after(self, request: Request, parent: Request, think_ps: int) -> None:
        """A later turn, whose parent has been foretold."""
        self._replies[parent].append((request, think_ps))
        self.expect(request, self._due_ps.get(parent, self._now_ps) + think_ps)

    def expect(self, request: Request, due_ps: int) -> None:
        self.rank[request], self._due_ps[request] = next(self._ranks), due_ps
        self._awaited.add(request)
        self._unsent.add(request)
        for segment, end, following in _steps(request):
            self._lines.setdefault(segment, {}).setdefault(end, OrderedDict())[request] = following

    def is_awaited(self, request: Request) -> bool:
        return request in self._awaited

    def when(self, request: Request) -> tuple[int, int]:
        """Sorts awaited requests as they are expected to be admitted."""
        due_ps = self._due_ps[request]
        return max(due_ps, self._now_ps + 1) if request in self._unsent else due_ps, self.rank[request]

    def sharers(self, request: Request, least: int, *, parting: bool) -> list[Request]:
        """Of those that share so many tokens with the request, the first to share each length.

        With `parting`, also the first to share just that length, even if a sooner one shares more.
        """
        found = {each: None for each in self._preempted if common_prefix(each.path, request.path) >= least}
        for (segment, end), (following, _) in zip(request.segments, request.path[1:], strict=True):
            if end >= least:
                for line in self._lines.get(segment, {}).values():
                    found[next(iter(line))] = None
                    if parting and (other := next((r for r in line if line[r] != following), None)):
                        found[other] = None
        return sorted(found, key=self.rank.__getitem__)

    def arrive(self, request: Request) -> None:
        """It has joined the queue."""
        self._unsent.discard(request)
        self._due_ps[request] = request.arrival_ps
        self._time_replies(request, request.arrival_ps)

    def admit(self, request: Request) -> None:
        if request in self._preempted:
            del self._preempted[request]
        elif request in self._awaited:
            for segment, end, _ in _steps(request):
                lines = self._lines[segment]
                del lines[end][request]
                if not lines[end]:
                    del lines[end]
        self._awaited.discard(request)
        self.changes += 1

    def preempt(self, request: Request) -> None:
        self._preempted[request] = None
        self._awaited.add(request)

    def end(self, request: Request, now_ps: int) -> None:
        """It has finished, or been rejected."""
        self._time_replies(request, now_ps)
        self.forget(request)

    def forget(self, request: Request) -> None:
        self.admit(request)
        self._unsent.discard(request)
        for by_request in (self.rank, self._due_ps, self._replies):
            by_request.pop(request, None)

    def _time_replies(self, request: Request, now_ps: int) -> None:
        self._now_ps = max(self._now_ps, now_ps)
        for reply, think_ps in self._replies.get(request, ()):
            self._due_ps[reply] = now_ps + think_ps
        self.changes += 1


def _steps(request: Request) -> Iterator[tuple[int, int, int | None]]:
    """Each segment of its prompt, the token at which it leaves that, and the next."""
    for (segment, end), (following, _) in zip(request.segments, request.path[1:], strict=True):
        if end >= request.prompt_len:
            yield segment, request.prompt_len, None
            return
        yield segment, end, following

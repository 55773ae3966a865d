"""What happens to the requests that a router has placed, for those who keep its books."""

from collections.abc import Callable

from jsim.request import Request
from jsim.sim.record import Watcher
from jsim.sim.span import Span
from jsim.traces.prefixes import clipped


def as_sent(request: Request) -> Request:
    """What a client tells of a request. Its segments may go on into the reply, and would give that away."""
    return Request(
        request.id,
        request.prompt_len,
        request.segments and clipped(request.segments, request.prompt_len),
        request.images,
        request.text_start,
        priority=request.priority,
        conversation=request.conversation,
        turn=request.turn,
        model=request.model,
        do_remote_decode=request.do_remote_decode,
        arrival_ps=request.arrival_ps,
    )


class Listener:
    """Is told what a router learns by passing a request and its reply on. It gets the router's copy."""

    def routed(self, request: Request, replica: int) -> None: ...

    def prefilled(self, request: Request, replica: int) -> None:
        """Its first token is out, or it has been rejected without one."""

    def finished(self, request: Request, replica: int) -> None:
        """Its last token is out, or it has been rejected."""


class Feed(Watcher):
    """It is told of requests and of steps only if anyone listens."""

    def __init__(self, first_engine: int) -> None:
        self.listeners: list[Listener] = []
        self.on_computed: list[Callable[[Request, int, int], None]] = []
        """Each is told of a request, its replica, and how many of its tokens are now computed there."""
        self.has_begun = False
        self._first_engine = first_engine
        self._copies: dict[Request, Request] = {}
        self._in_prefill: set[Request] = set()

    def routed(self, request: Request, copy: Request, replica: int) -> None:
        self._copies[request] = copy
        self._in_prefill.add(request)
        for listener in reversed(self.listeners):  # one may read an earlier one, as it was for the choice
            listener.routed(copy, replica)

    def ran(self, span: Span) -> None:
        replica = span.replica - self._first_engine
        for victim in span.step.preempted:
            self._computed(victim, replica, 0)
        for request, start, end in span.step.chunks:
            if start < request.prompt_len:  # fast-forward lists only some of the decodes
                self._computed(request, replica, min(end, request.prompt_len))
                if end >= request.prompt_len:
                    self._prefilled(request, replica)

    def closed(self, request: Request, replica: int) -> None:
        if request.finish_ps is not None:
            self._computed(request, replica, request.num_tokens - 1)
        self._prefilled(request, replica)
        copy = self._copies.pop(request)
        for listener in self.listeners:
            listener.finished(copy, replica)

    def _computed(self, request: Request, replica: int, tokens: int) -> None:
        for tell in self.on_computed:
            tell(request, replica, tokens)

    def _prefilled(self, request: Request, replica: int) -> None:
        if request in self._in_prefill:
            self._in_prefill.remove(request)
            for listener in self.listeners:
                listener.prefilled(self._copies[request], replica)

"""Prefill and decode on separate replicas, as vLLM's NIXL connector does it in pull mode.

    prefill replica   | queue | prefill | . . . . holds its pages . . . . |
    decode replica                      | queue | . . holds its pages . . | last prompt token | decode
    links                                       |  queue   |   transfer   |

The prefill replica serves a copy of the request, whose one token nobody sees. A decode replica that is full
leaves those pages held, and so it fills the prefill replicas too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jsim.errors import InputError
from jsim.models.model import Kind
from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.clock import ARRIVAL, TRANSFER, Alarm, Clock, Process
from jsim.sim.link import Link
from jsim.sim.meter import Meters
from jsim.sim.record import RemotePrefill, Watcher
from jsim.sim.replica_set import Replicas, ReplicaSet


@dataclass(frozen=True)
class Disaggregation:
    prefill: Replicas
    link_bytes_per_s: float
    """Of each GPU."""


class Proxy:
    """Takes a request through a prefill replica to a decode replica. It is called as a `ReplicaSet` is."""

    def __init__(
        self,
        clock: Clock,
        decode: ReplicaSet,
        parts: Disaggregation,
        meters: Meters,
        watchers: Sequence[Watcher],
        on_end: Callable[[Request, Refusal | None], None],
    ) -> None:
        self._clock, self._decode, self._watchers, self._on_end = clock, decode, watchers, on_end
        self.prefill = ReplicaSet(
            clock, parts.prefill, meters, watchers, self._prefilled, len(decode.engines)
        )
        caches = parts.prefill.caches[0]
        if any(
            own.image_alignment != other.cache.image_alignment
            for own, other in zip(caches, decode.engines[0].models, strict=True)
        ):
            raise InputError("this allocator pads images by --tp, so --prefill-tp must be the same.")
        self._has_state = [
            any(group.kind is Kind.STATE for group in each.allocator.setup.groups) for each in caches
        ]
        self._out_links, self._in_links = (
            [Link(side.gpus * parts.link_bytes_per_s) for _ in side.engines]
            for side in (self.prefill, decode)
        )
        for engine in decode.engines:
            engine.start_load = lambda *load: clock.process(self._transfer(*load))
        self.remote_prefills: dict[Request, RemotePrefill] = {}
        self._originals: dict[Request, tuple[Request, int]] = {}
        """Of each copy that has yet to end: the request, and its `max_tokens`."""

    @property
    def link_busy_ps(self) -> int:
        """Of the busiest link."""
        return max(link.busy_ps for link in (*self._out_links, *self._in_links))

    def refusal(self, request: Request, max_tokens: int) -> Refusal | None:
        return self._decode.refusal(request, max_tokens) or self.prefill.refusal(self._copy(request), 1)

    def route(self, request: Request) -> None:
        """As in llm-d, both replicas are chosen at once."""
        self._decode.route(request)
        self.prefill.route(copy := self._copy(request))
        self.remote_prefills[request] = RemotePrefill(copy, self.prefill.replica_of[copy])

    def send(self, request: Request, max_tokens: int) -> None:
        copy = self.remote_prefills[request].request
        self._originals[copy] = request, max_tokens
        self.prefill.send(copy, 1)

    def close(self, request: Request, *, counts: bool) -> None:
        copy = self.remote_prefills[request].request
        if not copy.finish_ps:
            self.prefill.close(copy, counts=False)
        elif request.do_remote_prefill:  # the decode replica has dropped it
            self.prefill.engine_of(copy).sent(copy)
        self._decode.close(request, counts=counts)

    def _copy(self, request: Request) -> Request:
        """A state cannot take a token twice, so its prefill stops short of the one that is computed again."""
        prompt_len = max(1, request.prompt_len - self._has_state[request.model])
        return replace(
            request, prompt_len=prompt_len, output_len=request.output_len and 1, do_remote_decode=True
        )

    def _prefilled(self, copy: Request, refusal: Refusal | None) -> None:
        request, max_tokens = self._originals.pop(copy)
        if refusal:
            self._on_end(request, refusal)
            return
        self.prefill.close(copy, counts=False)
        request.do_remote_prefill = True
        Alarm(self._clock, self._clock.now, ARRIVAL).callbacks.append(
            lambda _: self._decode.send(request, max_tokens)
        )

    def _transfer(self, request: Request, bytes_per_gpu: int, start_ps: int) -> Process:
        """Each GPU of the decode replica reads its own share, even where their shares are the same."""
        clock, remote = self._clock, self.remote_prefills[request]
        yield Alarm(clock, start_ps, TRANSFER)
        remote.size_bytes = bytes_per_gpu * self._decode.gpus
        links = self._out_links[remote.replica], self._in_links[self._decode.replica_of[request]]
        yield Alarm(clock, max(link.carry(clock.now, remote.size_bytes) for link in links), TRANSFER)
        remote.sent_ps, remote.loaded_ps = start_ps, clock.now
        for watcher in self._watchers:
            watcher.loaded(request, remote)
        self.prefill.engine_of(remote.request).sent(remote.request)
        self._decode.engine_of(request).loaded(request)

"""A trace's rows as the requests that a server sees."""

from collections.abc import Iterable, Sequence

from jsim.cache.manager import KVCacheManager
from jsim.policies.future import Future
from jsim.request import Image, Request, Segment
from jsim.sim.foresight import future_of
from jsim.traces.trace import NO_PARENT, Trace
from jsim.units import PS_PER_NS, round_up


class Requests(list[Request]):
    future: Future | None = None
    """An oracle's, which has been told to expect them."""


def make_requests(trace: Trace, cache: KVCacheManager, rows: Iterable[int] | None = None) -> Requests:
    """All of the trace's rows, or some."""
    inputs, outputs, requests = trace.input_len.tolist(), trace.output_len.tolist(), Requests()
    priorities = trace.priority.tolist()
    for row in range(len(trace)) if rows is None else rows:
        request = _request(row, inputs[row], trace.segments[row], trace.images[row], cache.image_alignment)
        request.priority = priorities[row]
        if cache.allocator.oracle:
            request.output_len = outputs[row]
        requests.append(request)
    if rows is None:
        if trace.has_turns:
            _number_turns(trace, requests)
        if future := future_of(cache):
            requests.future = future
            _foretell(trace, requests, future)
    return requests


def _number_turns(trace: Trace, requests: Sequence[Request]) -> None:
    """One that stays alone is a conversation too, or a first turn would tell that there is a second."""
    turns = [0] * len(trace)
    for row, (parent, opener) in enumerate(zip(trace.parent.tolist(), trace.openers(), strict=True)):
        turns[row] = 0 if parent == NO_PARENT else turns[parent] + 1
        requests[row].conversation, requests[row].turn = opener, turns[row]


def _foretell(trace: Trace, requests: Sequence[Request], future: Future) -> None:
    """In the order in which they would be sent to a server that took no time."""
    parents, gaps_ps = trace.parent.tolist(), [ns * PS_PER_NS for ns in trace.arrival_ns.tolist()]
    times_ps: list[int] = []
    for parent, gap_ps in zip(parents, gaps_ps, strict=True):
        times_ps.append(gap_ps if parent == NO_PARENT else times_ps[parent] + gap_ps)
    for row in sorted(range(len(trace)), key=times_ps.__getitem__):
        if parents[row] == NO_PARENT:
            future.expect(requests[row], gaps_ps[row])
        else:
            future.expect_after(requests[row], requests[parents[row]], gaps_ps[row])


def _request(
    number: int, input_len: int, segments: Sequence[Segment], image_tokens: Sequence[int], alignment: int
) -> Request:
    """With an `alignment` the images are for cross-attention: each is padded to it, and the text follows."""
    if not image_tokens:
        return Request(number, input_len, segments)
    images: list[Image] = []
    for tokens in image_tokens:
        start = images[-1].end if images else 0
        images.append(Image(start, start + round_up(tokens, alignment or 1), tokens))
    if not alignment:
        return Request(number, input_len, segments, images)
    moved = [(segment, _position(images, end)) for segment, end in segments]
    return Request(number, _position(images, input_len), moved, images, text_start=images[-1].end)


def _position(images: Sequence[Image], tokens: int) -> int:
    """Where the first `tokens` of a prompt end. Part of an image counts as none of it."""
    for image in images:
        if tokens < image.tokens:
            return image.start
        tokens -= image.tokens
    return images[-1].end + tokens

"""A trace's rows as the requests that a server sees."""

from collections.abc import Iterable, Sequence

from jsim.cache.manager import KVCacheManager
from jsim.policies.future import Future
from jsim.request import Image, Request, Segment
from jsim.sim.foresight import future_of
from jsim.traces.trace import UNTIMED, Trace
from jsim.units import PS_PER_NS, round_up


class Requests(list[Request]):
    future: Future | None = None
    """An oracle's, which has been told to expect them."""


def make_requests(
    trace: Trace, caches: Sequence[KVCacheManager], rows: Iterable[int] | None = None
) -> Requests:
    """All of the trace's rows, or some, for a replica with these caches."""
    inputs, outputs, requests = trace.input_len.tolist(), trace.output_len.tolist(), Requests()
    priorities, models = trace.priority.tolist(), trace.model.tolist()
    for row in range(len(trace)) if rows is None else rows:
        cache = caches[models[row]]
        request = _request(row, inputs[row], trace.segments[row], trace.images[row], cache.image_alignment)
        request.priority, request.model = priorities[row], models[row]
        if cache.allocator.oracle:
            request.output_len = outputs[row]
        requests.append(request)
    if rows is None:
        if trace.has_sessions:
            _number_turns(trace, requests)
        if future := future_of(caches[0]):
            requests.future = future
            _foretell(trace, requests, future)
    return requests


def _number_turns(trace: Trace, requests: Sequence[Request]) -> None:
    """One that stays alone is a conversation too, or a first turn would tell that there is a second."""
    turns = [0] * len(trace)
    for row in trace.later_turns():
        turns[row] = turns[trace.parent.item(row)] + 1
    for request, opener, turn in zip(requests, trace.openers(), turns, strict=True):
        request.conversation, request.turn = opener, turn


def _foretell(trace: Trace, requests: Sequence[Request], future: Future) -> None:
    """In the order in which they would be sent to a server that took no time."""
    times_ns, awaited, later = trace.arrival_ns.tolist(), trace.awaited(), trace.later_turns()
    untimed = {row: trace.think_ns.item(row) for row in later if times_ns[row] == UNTIMED}
    depths = [0] * len(trace)  # of a turn behind others at its time that stand later in the file
    for row in later:
        last = max(awaited[row], key=lambda each: (times_ns[each], depths[each], each))
        times_ns[row] = max(times_ns[row], times_ns[last] + untimed.get(row, 0))
        depths[row] = depths[last] + (last > row) if times_ns[row] == times_ns[last] else 0
        awaited[row] = (last,)
    for row in sorted(range(len(trace)), key=lambda row: (times_ns[row], depths[row])):
        if row in untimed:
            future.expect_after(requests[row], requests[awaited[row][0]], untimed[row] * PS_PER_NS)
        else:
            future.expect(requests[row], times_ns[row] * PS_PER_NS)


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

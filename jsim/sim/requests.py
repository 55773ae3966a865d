"""A trace's rows as the requests that a server sees."""

from collections.abc import Sequence
from itertools import repeat

from jsim.step import Image, Request
from jsim.traces.trace import Segment, Trace
from jsim.units import ceil_div


def make_requests(trace: Trace, image_alignment: int) -> list[Request]:
    rows = (range(len(trace)), trace.input_len.tolist(), trace.segments, trace.images)
    return list(map(make_request, *rows, repeat(image_alignment)))


def make_request(
    number: int, input_len: int, segments: Sequence[Segment], image_tokens: Sequence[int], alignment: int
) -> Request:
    """With an `alignment` the images are for cross-attention: each is padded to it, and the text follows."""
    if not image_tokens:
        return Request(number, input_len, segments)
    images: list[Image] = []
    for tokens in image_tokens:
        start = images[-1].end if images else 0
        images.append(
            Image(start, start + (ceil_div(tokens, alignment) * alignment if alignment else tokens), tokens)
        )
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


def tokens_before(request: Request, position: int) -> int:
    """The prompt's tokens up to a position, without the images' padding."""
    return position - sum(end - start - tokens for start, end, tokens in request.images if end <= position)

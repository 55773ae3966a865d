"""Conversations as requests: one for each reply, whose prompt is all that stands before it.

A system prompt and tool definitions open the prompt. Tool calls and reasoning count as a reply's text, and
stay in the history. An empty reply, or a last message that has none, is skipped and counted.
"""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from jsim.errors import InputError
from jsim.traces.prefixes import clipped
from jsim.traces.trace import NO_PARENT, Trace, TraceBuilder, check_images
from jsim.units import NS_PER_S
from jsim.workloads.datasets.content import Piece, image_piece, marker_piece, text_piece
from jsim.workloads.datasets.messages import Message, preamble, read_messages
from jsim.workloads.datasets.reading import Entry, Reading
from jsim.workloads.sharegpt import VLLM_LEAST, VLLM_LONGEST, VLLM_LONGEST_PROMPT, ShareGpt

_VOIDED = "jsim puts images before the text, so a later turn's new image voids its history."


class _Turn(NamedTuple):
    images: list[Piece]
    """All of the conversation's so far."""
    num_texts: int
    """The pieces of text up to the reply's end."""
    prompt_len: int
    reply_len: int


def read_chats(reading: Reading, workload: ShareGpt) -> Trace | None:
    if workload.turns:
        raise InputError("a data set has its own turns, so sharegpt:turns does not go with --dataset.")
    recipe, builder, draw = reading.recipe, TraceBuilder(), reading.recipe.random()
    mean_think_ns = workload.think_time * NS_PER_S
    reading.details |= {"recipe": workload.recipe, "think_time": workload.think_time}
    for entry in reading.entries:
        with entry.blamed():
            texts, turns = _conversation(entry, reading, first_exchange=workload.recipe == "vllm")
        parent = NO_PARENT
        # Images open a prompt, so the turns between two new ones are one sequence.
        for images, run in groupby(turns, key=lambda turn: turn.images):
            alike, sizes = list(run), tuple(each.tokens for each in images)
            path = reading.segments(
                [*images, marker_piece(len(images), recipe), *texts[: alike[-1].num_texts]]
            )
            for _, _, prompt_len, reply_len in alike:
                output_len = recipe.output_len or reply_len
                think_ns = round(-mean_think_ns * math.log1p(-draw())) * (parent != NO_PARENT)
                shared = clipped(path, prompt_len + min(output_len, reply_len))
                parent = builder.add(prompt_len, output_len, shared, sizes, think_ns=think_ns, parent=parent)
                if len(builder) == recipe.num_requests:
                    return builder.build()
    return builder.build() if len(builder) else None


def _conversation(entry: Entry, reading: Reading, *, first_exchange: bool) -> tuple[list[Piece], list[_Turn]]:
    messages = list(islice(read_messages(entry.record), 2 if first_exchange else None))
    if first_exchange:  # vLLM takes the first two messages, whoever speaks
        messages = [each._replace(is_reply=bool(n)) for n, each in enumerate(messages)]
    else:
        messages = preamble(entry.record) + messages
    texts = list(map(text_piece, reading.tokenizer.encode([message.text for message in messages])))
    turns = list(_turns(messages, texts, entry, reading))
    kept = [turn for turn in turns if _vllm_keeps(turn, reading) or not first_exchange]
    reading.skipped += len(turns) - len(kept) + (not messages or not messages[-1].is_reply)  # it has no reply
    return texts, kept


def _turns(messages: list[Message], texts: list[Piece], entry: Entry, reading: Reading) -> Iterator[_Turn]:
    """Replies in a row are one. One that opens a record, split from a longer chat, is only history."""
    images: list[Piece] = []
    count, done, text_len = sum(len(message.images) for message in messages), 0, 0
    check_images(count)
    for is_reply, run in groupby(messages, key=lambda message: message.is_reply):
        same_side = list(run)
        tokens = sum(piece.tokens for piece in texts[done : done + len(same_side)])
        if is_reply and done:
            if tokens and text_len:
                prompt_len = (
                    sum(each.tokens for each in images) + reading.recipe.markers(len(images)) + text_len
                )
                yield _Turn(images, done + len(same_side), prompt_len, tokens)
            else:
                reading.skipped += 1
        if new := [image for message in same_side for image in message.images]:
            if done:
                reading.notes.append(_VOIDED)
            images = images + [image_piece(image, count, entry.path.parent, reading.recipe) for image in new]
        done, text_len = done + len(same_side), text_len + tokens


def _vllm_keeps(turn: _Turn, reading: Reading) -> bool:
    output_len = reading.recipe.output_len or turn.reply_len
    text_len = turn.prompt_len - sum(image.tokens for image in turn.images)
    long_enough = text_len >= VLLM_LEAST and (bool(reading.recipe.output_len) or output_len >= VLLM_LEAST)
    return long_enough and text_len <= VLLM_LONGEST_PROMPT and text_len + output_len <= VLLM_LONGEST

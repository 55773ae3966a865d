"""Chat, after ShareGPT."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jsim.config.settings import Factor
from jsim.errors import InputError
from jsim.traces.trace import NO_PARENT, Source, TraceBuilder
from jsim.units import NS_PER_S
from jsim.workloads.lengths import Draw, Lengths, spread
from jsim.workloads.workload import Recipe, Workload

_MESSAGE = Lengths(80.3, (1, 1, 3, 5, 9, 17, 39, 118, 303, 1268, 196_710), slice_means=True)
_REPLY = Lengths(295.0, (1, 8, 29, 57, 138, 261, 389, 576, 727, 960, 63_144), slice_means=True)
_TURNS = Lengths(8.2, (1, 1, 1, 1, 1, 3, 8, 18, 30, 83, 301), slice_means=True)

# Of vLLM's benchmark only the means are known. The shapes are those of the nearest published tables.
_FIRST_MESSAGE = Lengths(224.4, (1, 1, 5, 7, 12, 34, 217, 920, 1114, 1607, 1998))
_FIRST_REPLY = Lengths(296.2, (4, 13, 36, 66, 145, 264, 390, 571, 720, 946, 2002))
_VLLM_MEANS = (215.2, 198.0)
_VLLM_REQUESTS = 6000
VLLM_LEAST, VLLM_LONGEST_PROMPT, VLLM_LONGEST = 4, 1024, 2048


@dataclass(frozen=True, kw_only=True)
class ShareGpt(Workload):
    """Conversations, in which each prompt is the conversation so far and a new message.

    A conversation that outgrows the model goes on as a new one. Messages (80 tokens on average) and replies
    (295) are drawn independently from the quantiles of NeuPIMs' ShareGPT file, which counts GPT-1 tokens. The
    turns (8.2) are those of the first 1,000 conversations of ShareGPT's 52K release. One very long message is
    in every later prompt and would decide a run, so the seed sets only the order of these lengths.

    `recipe=vllm` imitates vLLM's benchmark: 6,000 single turns that share nothing, with prompts of 4 to 1,024
    tokens. Only its means are published, 215 tokens in and 198 out, so the distributions are borrowed from
    LLMServingSim's prompts and NeuPIMs' replies. With a data set, it takes the first two messages whoever
    speaks, and filters them as that benchmark does, without its shuffle.
    """

    name = "sharegpt"
    default_model = "gemma-3-12b"
    default_requests = 2500

    recipe: Literal["turns", "vllm"] = "turns"
    """`turns` sends whole conversations, and `vllm` only the first exchange of each."""
    think_time: float = 10.0
    """The mean seconds from a reply's end to the next message. They are exponentially distributed."""
    turns: Factor | None = None
    """The mean number of turns in a conversation, in place of the published 8.2."""

    def __post_init__(self) -> None:
        if self.turns is not None and self.turns < 1:
            raise InputError("sharegpt:turns must be at least 1.")
        if self.recipe == "vllm" and (self.turns or self.think_time != ShareGpt.think_time):
            raise InputError("sharegpt:recipe=vllm has single turns, so it takes no turns or think_time.")

    def make(self, recipe: Recipe) -> Source:
        usual = _VLLM_REQUESTS if self.recipe == "vllm" else self.default_requests
        count, draw = recipe.count(usual), recipe.random()
        messages, replies = self._lengths(count, recipe, draw)
        thinks = (-self.think_time * NS_PER_S * np.log1p(-spread(count, draw))).tolist()  # exponential
        limit, builder, cut = recipe.max_model_len, TraceBuilder(), 0
        recipe.room(recipe.output_len or 1)
        sizes, left, history, conversation = self._conversations(count, draw), 0, 0, 0
        for row, (message, reply) in enumerate(zip(messages, replies, strict=True)):
            if not left:
                left, history = next(sizes), 0
            if history + message + reply > limit:  # it goes on as a new conversation
                cut, history = cut + 1, 0
                reply = min(reply, max(limit - message, recipe.output_len or limit // 2))
                message = min(message, limit - reply)
            conversation, left = conversation + (not history), left - 1
            shared = history + (message + reply) * bool(left)
            builder.add(
                history + message,
                reply,
                [(conversation, shared)] if shared else (),
                think_ns=round(thinks[row]) if history else 0,
                parent=row - 1 if history else NO_PARENT,
            )
            history += message + reply
        trace = builder.build()
        needless = {} if trace.has_turns else {"think_time": "no conversation has a second turn"}
        return self.source(trace, self.cut_notes(cut, recipe), **needless)

    def _lengths(self, count: int, recipe: Recipe, draw: Draw) -> tuple[list[int], list[int]]:
        if self.recipe == "turns":
            messages, replies = _MESSAGE.draw(count, draw, recipe.input_len), _REPLY.draw(count, draw)
        else:
            within = None if recipe.input_len else (VLLM_LEAST, VLLM_LONGEST_PROMPT)
            messages = _FIRST_MESSAGE.draw(count, draw, recipe.input_len or _VLLM_MEANS[0], within)
            replies = _FIRST_REPLY.draw(
                count, draw, _VLLM_MEANS[1], (VLLM_LEAST, VLLM_LONGEST - VLLM_LONGEST_PROMPT)
            )
        return messages, [recipe.output_len] * count if recipe.output_len else replies

    def _conversations(self, count: int, draw: Draw) -> Iterator[int]:
        """The turns of each."""
        while True:
            if self.recipe == "vllm":
                yield 1
            else:
                yield from _TURNS.draw(
                    max(1, round(count / (self.turns or _TURNS.mean))), draw, self.turns, (1, count)
                )

"""Few-shot questions, after MMLU-Pro as the Jenga paper runs it."""

from dataclasses import dataclass

import numpy as np

from jsim.errors import InputError
from jsim.traces.trace import Source, TraceBuilder
from jsim.workloads.lengths import Lengths, spread
from jsim.workloads.workload import Recipe, Workload

_QUESTION = Lengths(193.8, (37, 60, 78, 88, 115, 161, 236, 348, 422, 600, 1233))
_REPLY = Lengths(146.2, (6, 20, 29, 33, 44, 70, 137, 244, 369, 2048, 2048))
_QUESTIONS_BY_SUBJECT = (1351, 1299, 1132, 1101, 969, 924, 844, 818, 798, 789, 717, 499, 410, 381)


@dataclass(frozen=True, kw_only=True)
class MmluPro(Workload):
    """Short questions, each after five examples that all questions of its subject share.

    The proportions of the 14 subjects and the lengths of the questions (194 tokens on average) are
    MMLU-Pro's. The lengths of the replies (146) are those of Llama-3.1-70B's. The shared prefix is the mean
    of 40 five-shot prompts from the script in Jenga's artifact, less the mean question.
    """

    name = "mmlupro"
    default_model = "llama-3.1-8b"
    default_requests = 10_000

    prefix_len: int = 980
    """The tokens of the examples that the questions of a subject share."""

    def make(self, recipe: Recipe) -> Source:
        count, draw = recipe.count(self.default_requests), recipe.random()
        if recipe.input_len is not None and recipe.input_len <= self.prefix_len:
            raise InputError(f"--input-len must be more than mmlupro's prefix_len of {self.prefix_len:,}.")
        bounds = np.cumsum(_QUESTIONS_BY_SUBJECT) / sum(_QUESTIONS_BY_SUBJECT)
        subjects = bounds.searchsorted(spread(count, draw)).tolist()
        questions = _QUESTION.draw(count, draw, recipe.input_len and recipe.input_len - self.prefix_len)
        replies = _REPLY.draw(count, draw, within=(1, _REPLY.quantiles[-1]))
        builder, cut = TraceBuilder(), 0
        for subject, question, drawn in zip(subjects, questions, replies, strict=True):
            wanted = (self.prefix_len + question, recipe.output_len or drawn)
            reply = recipe.output_len or min(
                drawn, max(recipe.max_model_len - wanted[0], recipe.max_model_len // 2)
            )
            prompt = min(wanted[0], recipe.room(reply))
            shared = min(self.prefix_len, prompt - 1)
            builder.add(prompt, reply, [(subject, shared)] if shared else ())
            cut += (prompt, reply) != wanted
        return self.source(builder.build(), self.cut_notes(cut, recipe))

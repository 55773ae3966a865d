"""jsim adds up a request's whole prompt and output from the counts in an API's usage record.

Some APIs count a part, such as the cached tokens, within the prompt or the output, and others apart from it:

    Anthropic, Bedrock   input_tokens + cache_read_input_tokens + cache_creation_input_tokens
    Gemini               promptTokenCount + toolUsePromptTokenCount; candidatesTokenCount + thoughtsTokenCount
    OpenAI, LiteLLM      prompt_tokens has the cached tokens, and completion_tokens the reasoning
    xAI                  OpenAI's names, but with the reasoning apart, as only its total_tokens shows

OpenTelemetry's `gen_ai.usage` counts as OpenAI does. Where `cache_creation_input_tokens` is absent, the sum
of `ephemeral_5m_input_tokens` and `ephemeral_1h_input_tokens` takes its place. A name that could be either
kind, such as `cache_read_tokens`, is added only if it exceeds the prompt in some row, or if the total shows
that it is counted apart. Otherwise the run stops.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jsim.traces import cells
from jsim.traces.formats import Format
from jsim.traces.names import nesting
from jsim.traces.rows import Batch, column_key
from jsim.traces.trace import Counts

_TOKENS = "(input|prompt|content|output)?token(s|count)"
_KINDS = {
    "reasoning": [re.compile(f"(reasoning|thinking|thoughts?){_TOKENS}$")],
    "cached": [
        re.compile(f"(?<!un)(?<!non)cache(read({_TOKENS})?|(d|hit)?{_TOKENS})$"),
        re.compile(f"cache(write|creation)({_TOKENS})?$"),
        re.compile(f"tooluse{_TOKENS}$"),
    ],
}
"""By role in `--trace-columns`. Columns of one kind are names for the same tokens."""

_LIFETIME = re.compile("(ephemeral)?(5m|1h)")
"""Anthropic also splits the tokens written to the cache by how long they are kept."""

_IS_NO_COUNT = re.compile("cost|price|max|budget").search
_ANTHROPICS = re.compile("cache(read|write|creation)inputtoken(s|count)$")


class _Counted(Enum):
    STATED_APART = auto()
    APART = auto()
    WITHIN = auto()
    UNKNOWN = auto()


class _Part(NamedTuple):
    columns: tuple[str, ...]
    role: str
    kind: object
    counted: _Counted

    @property
    def name(self) -> str:
        return " + ".join(self.columns)


class Usage:
    def __init__(self, format: Format, columns: Mapping[str, str]) -> None:
        """`columns` are those that the user has named."""
        self._wholes = {"reasoning": format.output, "cached": format.input}
        self._total, self._columns = format.total, columns
        self._seen_apart: set[str] = set()
        self._added: dict[str, dict[str, None]] = {role: {} for role in _KINDS}

    def description(self) -> str:
        prompts, outputs = (
            " + ".join([self._wholes[role], *self._added[role]]) for role in ("cached", "reasoning")
        )
        return f"prompts from {prompts}, outputs from {outputs}"

    def lengths(self, batch: Batch) -> tuple[Sequence[int], Sequence[int]]:
        """Of each row's prompt and output, with 0 for a blank."""
        outputs, inputs = (cells.counts(batch, name, blank=0) for name in self._wholes.values())
        if not all(inputs):  # only a failed request may have a blank prompt
            cells.counts(
                batch.only([n for n, output in enumerate(outputs) if output]), self._wholes["cached"]
            )
        parts = {part: _read(batch, *part.columns) for role in _KINDS for part in self._parts(role, batch)}
        if not (parts or self._total):
            return inputs, outputs
        counts = {"reasoning": np.array(outputs), "cached": np.array(inputs)}
        totals = _read(batch, self._total) if self._total else np.zeros(len(inputs), np.int64)
        self._add_those_apart(batch, parts, counts, totals)
        self._add_those_within(batch, parts, counts, totals)
        if (rows := np.flatnonzero((totals > sum(counts.values())) & (counts["reasoning"] > 0))).size:
            raise batch.error(
                rows.item(0),
                f"{self._total} is more than the prompt and the output, so some tokens are not counted. Name "
                "their columns with --trace-columns cached=NAME or reasoning=NAME, or give total=none.",
            )
        return counts["cached"].tolist(), counts["reasoning"].tolist()

    def _add_those_apart(
        self, batch: Batch, parts: dict[_Part, Counts], counts: dict[str, Counts], totals: Counts
    ) -> None:
        """A part that exceeds its count in any row is apart in all. Else the total tells, or the names."""
        parts = {part: tokens for part, tokens in parts.items() if part.counted is not _Counted.WITHIN}
        self._seen_apart |= {
            part.role for part, tokens in parts.items() if (tokens > counts[part.role]).any()
        }
        unexplained, kinds = totals - sum(counts.values()), dict[object, Counts]()
        for part, tokens in parts.items():
            if part.counted is not _Counted.STATED_APART and part.role not in self._seen_apart:
                is_apart = np.where(totals, unexplained >= tokens, part.counted is _Counted.APART)
                self._refuse(batch, part, (tokens > 0) & ~is_apart)
            so_far = kinds.get(part.kind, 0)
            kinds[part.kind] = np.maximum(so_far, tokens)
            self._add(part, kinds[part.kind] - so_far, counts)

    def _add_those_within(
        self, batch: Batch, parts: dict[_Part, Counts], counts: dict[str, Counts], totals: Counts
    ) -> None:
        """Only in a row whose total shows that the part was left out after all."""
        for part, tokens in parts.items():
            if part.counted is _Counted.WITHIN:
                self._add(part, tokens * (totals - sum(counts.values()) == tokens), counts)
                self._refuse(batch, part, tokens > counts[part.role])

    def _add(self, part: _Part, tokens: Counts, counts: dict[str, Counts]) -> None:
        if tokens.any():
            counts[part.role] += tokens
            self._added[part.role][part.name] = None

    def _refuse(self, batch: Batch, part: _Part, rows: NDArray[np.bool_]) -> None:
        if rows.any():
            raise batch.error(
                int(rows.argmax()),
                f"it is not clear whether {self._wholes[part.role]} includes {part.name}. If it does, give "
                f"--trace-columns {part.role}=none. If not, name all the columns to add to it, as "
                f"{part.role}=NAME+NAME.",
            )

    def _parts(self, role: str, batch: Batch) -> Iterator[_Part]:
        whole = self._wholes[role]
        if (stated := self._columns.get(role)) is None:
            yield from _usual_parts(role, whole, batch.table.names)
        elif stated != "none":
            for name in map(str.strip, stated.split("+")):
                yield _Part((name,), role, column_key(name), _Counted.STATED_APART)


def _read(batch: Batch, *names: str) -> Counts:
    total: Counts = np.sum([cells.counts(batch, name, blank=0) for name in names], axis=0)
    return total


def _usual_parts(role: str, whole: str, names: Mapping[str, str]) -> Iterator[_Part]:
    """Those beside or below the column `whole`, or at the top of the record. Lifetimes make up one part."""
    around, groups = nesting(whole)[0], dict[tuple[str, int], list[str]]()
    for key, name in names.items():
        if (key.startswith(around) or "." not in name) and key != column_key(whole) and not _IS_NO_COUNT(key):
            groups.setdefault(_LIFETIME.subn("", key), []).append(name)
    for (key, _), group in groups.items():
        for kind in _KINDS[role]:
            if kind.search(key) and not any(other.startswith(f"{group[0]}.") for other in names.values()):
                yield _Part(tuple(group), role, kind, _counted(key, whole))


def _counted(key: str, whole: str) -> _Counted:
    """As the API that has these names counts the part."""
    around, field = nesting(whole)
    if re.search("thought|tooluse", key) or re.search("uncached|noncached|cachemiss", field):
        return _Counted.APART
    if re.search("details|genai|cached|cachehit|reasoning|thinking", key):  # gen_ai is OpenTelemetry's
        return _Counted.WITHIN
    if field == "prompttokens" and _ANTHROPICS.search(key):
        return _Counted.WITHIN
    if field in ("inputtokens", "inputtokencount") and _ANTHROPICS.fullmatch(key.removeprefix(around)):
        return _Counted.APART
    return _Counted.UNKNOWN

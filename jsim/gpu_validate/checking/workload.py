"""A dozen requests, and a pool that is too small for them."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from jsim.allocators.registry import AllocatorSpec
from jsim.allocators.vattention import VAttention
from jsim.errors import InputError
from jsim.models.model import LayerGroup
from jsim.sim.invariants.case import Case, Row
from jsim.sim.record import Record
from jsim.timing.predictors import FixedTime

BLOCK_SIZE = 4
"""Lengths here are for pages of so many tokens, and grow with larger ones."""
ROW_PAGE_BYTES = 4096
"""At which a row of vAttention's is a few dozen tokens of a tiny model."""

_DOCUMENTS = {"a": 70, "b": 53, "c": 85}
_IMAGES = {"a": (13,), "b": (9, 14), "c": ()}
# Arrival in steps, document, question and answer.
_QUESTIONS = (
    *((0, "a", 9, 30), (0, "a", 5, 44), (0, "b", 7, 48), (0, "a", 12, 21), (0, "c", 6, 17), (20, "b", 3, 25)),
    *((30, "a", 1, 12), (40, "c", 10, 29), (40, "b", 8, 6), (60, "c", 4, 14), (70, "a", 7, 9)),
)
_BRIEF_ANSWER, _BRIEF_ARRIVALS = 3, 0.2
_OTHER_IMAGES = ((17, 21), (22, 15), (13, 26), (19, 18))
_STEP_TOKENS = 40
_LARGEST_POOL, _SHRINKING = 12.0, 0.9
_SCALED_RULES = {"lag": 6, "checkpoint": 16}


class Stress(NamedTuple):
    """What a run went through."""

    preemptions: int
    hit_tokens: int
    evicted_tokens: int
    """Those that would have been hits."""

    @classmethod
    def of(cls, record: Record) -> "Stress":
        return cls(
            sum(record.preemptions), sum(record.cached_tokens), sum(lost.evicted for lost in record.lost_hits)
        )


def rows(scale: int, *, images: bool) -> list[Row]:
    """Questions on three documents, and last a second turn, which can resume inside the first's answer."""
    made = []
    for number, (arrival, document, question, answer) in enumerate(_QUESTIONS):
        pictures = tuple(tokens * scale for tokens in _IMAGES[document] if images)
        ids: list[Hashable] = [document] * _DOCUMENTS[document] + [number] * question
        made.append(Row(arrival * scale, len(ids) * scale, answer * scale, ids, pictures))
    last = made.pop()
    ids = [*last.ids, *["answer"] * (last.output_len // scale)]
    follower = Row(0, (len(ids) + 5) * scale, 8 * scale, ids, last.images, parent=len(made))
    return [*made, last._replace(ids=ids, shared_output=last.output_len), follower]


def brief_rows(requests: list[Row], scale: int) -> list[Row]:
    """For a run with an offload tier: the same in fewer steps, and then some whose images evict theirs."""
    made = [
        row._replace(
            arrival_s=row.arrival_s * _BRIEF_ARRIVALS,
            output_len=max(row.shared_output, min(row.output_len, _BRIEF_ANSWER * scale)),
        )
        for row in requests
    ]
    arrival_s = max(row.arrival_s for row in made) / 2
    for images in _OTHER_IMAGES if any(row.images for row in made) else ():
        pictures = tuple(tokens * scale for tokens in images)
        made.append(Row(arrival_s, sum(pictures) + scale, 1, [images] * (sum(images) + 1), pictures))
    return made


def scaled(spec: AllocatorSpec, scale: int, page_bytes: int) -> AllocatorSpec:
    """A default of hundreds of tokens would never come into play, so it shrinks. The user's stay."""
    options = spec.options
    small = {
        key: size * scale
        for key, size in _SCALED_RULES.items()
        if type(options.get(key)) is int and options[key]
    }
    if options.get("guard"):  # it can hold back so many requests that none is ever preempted
        small["guard"] = False
    if issubclass(spec.allocator, VAttention):
        small["page"] = page_bytes
    return replace(spec, given=small | dict(spec.given))


def tight_case(
    requests: list[Row], groups: tuple[LayerGroup, ...], spec: AllocatorSpec, block_size: int, scale: int
) -> Case:
    """The largest pool in which the allocator goes through the most kinds of `Stress`, by simulation.

    Between as many kinds, one with a preemption is better, as that is the hardest to bring about.
    """
    longest = max(row.input_len + row.output_len for row in requests)
    limits = {"max_model_len": longest, "max_num_batched_tokens": _STEP_TOKENS * scale, "max_num_seqs": 4}
    loose = Case(requests, groups, 0, spec.text, block_size, scale, limits=limits)
    one = sum(group.page_bytes(longest) for group in groups)
    best, most = None, (-1, False)
    for case, stress in _served(loose, one):
        if (worth := (sum(map(bool, stress)), bool(stress.preemptions))) > most:
            best, most = case, worth
        if all(stress):
            break
    assert best
    return best


def _served(loose: Case, request_bytes: int) -> Iterator[tuple[Case, Stress]]:
    """From a pool in which all are served, down to the last one."""
    size, cause = _LARGEST_POOL * request_bytes, "some request is rejected"
    for _ in range(8):
        try:
            record = _simulate(replace(loose, pool_bytes=int(size)))
            if not record.refusals:
                break
        except InputError as error:
            cause = str(error).rstrip(".")
        size *= 2
    else:
        raise InputError(f"{loose.alloc} cannot serve the check's requests in any pool: {cause}.")
    while not record.refusals:
        yield replace(loose, pool_bytes=int(size)), Stress.of(record)
        size *= _SHRINKING
        try:
            record = _simulate(replace(loose, pool_bytes=int(size)))
        except InputError:
            return


def _simulate(case: Case) -> Record:
    return case.build(FixedTime(1))[0].run()

"""Sizing every candidate, and putting them in order."""

import logging
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jsim.config.price import has_each_its_price
from jsim.config.size import SizeOptions
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.progress import progress_bar
from jsim.experiments.size.candidates import Candidate, candidates_of
from jsim.experiments.size.counts import ReplicaSearch
from jsim.experiments.size.fleets import Fleets
from jsim.experiments.workers import Task, fault_in_words, results_of
from jsim.results.cost import COSTS

_log = logging.getLogger("jsim")
_GROWS = (
    "a generated workload has its default length for each replica, so sizing a large fleet can take minutes. "
    "With --num-requests, every count gets the same requests."
)


def size_candidates(options: SizeOptions) -> list[dict[str, Any]]:
    """An entry for each candidate, the cheapest first. docs/sizing.md defines the fields."""
    input_cache, targets_s = InputCache(), options.targets_s
    candidates = candidates_of(options, input_cache)
    if not all(each.options.trace or each.options.num_requests for each in candidates):
        _log.info(_GROWS)
    answers: dict[int, dict[str, Any]] = {}

    def tasks() -> Iterator[tuple[int, Task]]:
        refusals = []
        for number, (_, chosen, alloc, spec) in enumerate(candidates):
            try:
                search = ReplicaSearch(Fleets.of(chosen, input_cache), alloc, spec, targets_s)
            except InputError as error:
                refusals.append(str(error))
                yield number, partial(dict, reason=str(error))
            else:
                yield number, partial(_answer, search)
        if len(refusals) == len(candidates):  # so `jsim run` would refuse each, and the input is at fault
            raise InputError(" ".join(dict.fromkeys(refusals)))

    with progress_bar(len(candidates), "candidates", enabled=options.progress) as advance:
        for number, answer in results_of(tasks(), len(candidates), options.jobs, options.cluster):
            answers[number] = answer
            advance()
    is_priced = has_each_its_price(each.options for each in candidates)
    entries = [_entry(each, answers[n], targets_s, is_priced) for n, each in enumerate(candidates)]
    return sorted(entries, key=_rank)


def _answer(search: ReplicaSearch) -> dict[str, Any]:
    try:
        return search.answer()
    except InputError as error:
        return {"reason": str(error), "warnings": search.warnings}
    except Exception as error:
        return {"reason": f"It could not be run. {fault_in_words(error)}"}


def _entry(
    candidate: Candidate, answer: Mapping[str, Any], targets_s: Mapping[str, float], is_priced: bool
) -> dict[str, Any]:
    summary = answer.get("summary")
    return {
        "replicas": answer.get("replicas"),
        "gpus": summary and summary["fleet"]["gpus"],
        **candidate.point,
        "alloc": candidate.alloc,
        **{name: summary[name] if summary and is_priced else None for name in COSTS},
        "reason": answer.get("reason"),
        "warnings": summary["warnings"] if summary else answer.get("warnings", []),
        "point": candidate.point,
        "targets": dict(targets_s),
        "summary": summary,
        "sustained": answer.get("sustained"),
        "one_short": answer.get("one_short"),
    }


def _rank(entry: Mapping[str, Any]) -> tuple[float, ...]:
    """Of two that cost the same, the one that is further within its targets comes first."""
    if not (summary := entry["summary"]):
        return (math.inf,)
    nearest = max((summary[name]["p99"] or 0) / most_s for name, most_s in entry["targets"].items())
    return entry["usd_per_hour"] or 0, entry["gpus"], nearest

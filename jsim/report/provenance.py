"""How far to trust a result: what its figures rest on, what they leave out, and which way that errs.

The same sentences end each printed result and go into each figure's notes. They must hold for one run and for
many, and for a result that an older release stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jsim.config.releases import release_of
from jsim.errors import listed
from jsim.report.fleet_notes import fleet_notes
from jsim.report.offloading import tier_notes
from jsim.report.phrases import label, plugin_text
from jsim.report.served_models import model_notes
from jsim.results.bounds import Bound, speedup_bound
from jsim.results.contenders import as_run
from jsim.results.flat import Summary, served

SYNTHETIC = "The requests are synthetic."
_RECIPES = {
    "turns": "Chats are whole conversations, each turn with its history.",
    "vllm": "Chats are single turns, as in vLLM's benchmark.",
}
_BASES = {
    "measured": "is fitted to timings of its own GPU",
    "fitted": "is fitted to public measurements",
    "estimated": "is an estimate, wholly or partly scaled from a data sheet, and may err either way",
    "unpriced": "leaves out a main part of each step",
}
_SPELT_OUT = {"norms": "normalization layers", "the engine": "the engine's overhead"}
"""Of the labels that a summary stores in `estimated_terms`."""
_FREE_UNTIL_MEASURED = {
    "page_size": "the page size",
    "slab_tables": "a block table for each slab",
    "host": "the allocator's CPU work",
}
_WITH_THE_PAGED_KERNEL: Summary = {"hardware": {}}


def provenance(summaries: Iterable[Summary], figures: str = "These figures") -> list[str]:
    """A short paragraph for each topic. What several runs share is said once."""
    if not (runs := list(map(as_run, served(summaries)))):
        return []
    has_repeats = len({each["alloc"] for each in runs}) < len(runs)
    topics = (
        [f"{figures} are simulated.", *_memory(runs)],
        _step_times(runs),
        _left_out(runs),
        _kernels(runs),
        _caveats(runs, has_repeats),
        tier_notes(runs),
        model_notes(runs),
        fleet_notes(runs),
        [*server_notes(runs), *_requests(runs, has_repeats)],
    )
    return [paragraph for topic in topics if (paragraph := " ".join(dict.fromkeys(topic)))]


def server_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """The release, and wherein it does not take requests as they come, as that one does."""
    yield from release_notes(runs)
    if (ways := {_scheduling(each["config"]): None for each in runs}).keys() != {"fcfs"}:
        yield f"The scheduling policy is {listed(ways, 'or')}."


def release_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """A result of jsim 0.1.0 has no release."""
    engines = filter(None, (each["config"].get("engine") for each in runs))
    if versions := listed((release_of(engine).version for engine in engines), "or"):
        yield f"Defaults and memory accounting follow vLLM {versions}."


def _scheduling(config: Summary) -> str:
    given: str = "prefill-first" if config["prefill_first"] else config.get("scheduling_policy", "fcfs")
    policy = plugin_text(given)
    is_async = bool(config.get("async_scheduling"))
    if is_async == (release_of(config["engine"]).async_scheduling if config.get("engine") else False):
        return policy
    return f"{policy} ({'asynchronous' if is_async else 'synchronous'})"


def pool_basis(run: Summary) -> str:
    """Of the pool's size."""
    return "was given" if run["hardware"]["pool"] == "given" else "is an estimate"


def _memory(runs: Sequence[Summary]) -> Iterator[str]:
    yield "Trust each request's memory most: it follows from the allocator and the model's sizes."
    yield f"The pool's size {listed(map(pool_basis, runs), 'or')}."


def _step_times(runs: Sequence[Summary]) -> Iterator[str]:
    if fixed := listed((f"{s:g} s" for each in runs if (s := each["config"]["step_time"])), "or"):
        yield f"Every step is set to take {fixed}, so the times are not those of a real GPU."
    estimated: list[str] = []
    for run in (each for each in runs if not each["config"]["step_time"]):
        hardware, profile = run["hardware"], Path(run["config"]["gpu"]).name
        basis = _BASES[hardware["step_times"]]
        if calibration := hardware.get("calibration"):
            basis = f"is calibrated to {calibration}, and may hold less well for another model or load"
        yield f"Times come from the {profile} profile, which {basis}."
        if hardware["step_times"] != "estimated":
            estimated += hardware.get("estimated_terms", ())
    if parts := listed(_SPELT_OUT.get(each, each) for each in estimated):
        yield f"The time for {parts} is only estimated."
    yield "Timing also affects the batch, the hits and average memory."


def _left_out(runs: Sequence[Summary]) -> Iterator[str]:
    bases = {pair for each in runs for pair in each["hardware"].get("terms", {}).items()}
    free = [words for term, words in _FREE_UNTIL_MEASURED.items() if (term, "unpriced") in bases]
    if names := _with_unknown_kernel(runs, "upper"):
        free.append(f"the memory layout of {names}")
    if free:
        yield f"Real steps may be slower. No time is added for {listed(free, 'or')}."
    if names := _with_unknown_kernel(runs, "lower"):
        yield f"Attention may be faster under {names}, as it is timed with a kernel for pages."


def _with_unknown_kernel(runs: Sequence[Summary], bound: Bound) -> str:
    return listed(label(each) for each in runs if speedup_bound(each, _WITH_THE_PAGED_KERNEL) == bound)


def _kernels(runs: Sequence[Summary]) -> Iterator[str]:
    """Those that are not the paged one, and whose cost is known."""
    for run in runs:
        if (kernel := run["hardware"].get("kernel")) and not speedup_bound(run, _WITH_THE_PAGED_KERNEL):
            factors = f"{kernel['prefill']:g}x in prefill and {kernel['decode']:g}x in decode"
            yield (
                f"Relative to a kernel for pages, that of {label(run)} takes {factors}, as {kernel['basis']}."
            )


def _caveats(runs: Sequence[Summary], has_repeats: bool) -> Iterator[str]:
    for run in {each["alloc"]: each for each in runs if each["allocator"]["caveats"]}.values():
        whose = f"{label(run)}, in one of its runs" if has_repeats else label(run)
        yield from (f"A note on {whose}: {caveat}." for caveat in run["allocator"]["caveats"])


def _requests(runs: Sequence[Summary], has_repeats: bool) -> Iterator[str]:
    for source in {each["source"]["name"]: each["source"] for each in runs}.values():
        if source["stand_in"]:
            yield SYNTHETIC
        elif "tokenizer" in source:
            yield f"The requests come from a data set, counted with the tokenizer {source['tokenizer']}."
        else:
            span = (
                ""
                if has_repeats or source.get("sessions")
                else f", whose arrivals span {source['span_s']:,.1f} s"
            )
            yield f"The requests come from a trace, read as {source['format']}{span}."
            if not source.get("has_prefixes", True):
                yield "It does not say what its prompts share, so there are no prefix hits."
        if recipe := _RECIPES.get(source.get("recipe", "")):
            yield recipe

"""One scenario under several allocators."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from jsim.allocators.plugins import split_label
from jsim.allocators.registry import ALLOCATORS, DEFAULT_RULES, AllocatorSpec
from jsim.config.experiments import Contenders
from jsim.errors import InputError
from jsim.experiments.run import simulate
from jsim.experiments.scenario import Scenario
from jsim.models.model import Kind
from jsim.policies.rules import RULE_SETS
from jsim.results.comparison import ComparisonData, matched_figures
from jsim.results.run import RunData


def contenders(options: Contenders) -> tuple[dict[str, AllocatorSpec], str]:
    """The allocators by the text that names each, and which of them is the baseline."""
    everyone = ["vllm", *ALLOCATORS.built_in] if options.engine else ALLOCATORS.built_in
    specs = {text: AllocatorSpec.parse(text) for text in options.alloc or everyone}
    baseline = options.baseline or next(iter(specs))
    if baseline not in specs:
        labelled = [text for text in specs if baseline in split_label(text)]
        namesakes = labelled or [text for text, spec in specs.items() if spec.name == baseline]
        if len(namesakes) == 1:
            baseline = namesakes[0]
        else:
            specs = {baseline: AllocatorSpec.parse(baseline)} | specs
    for label, count in Counter(split_label(text)[1] for text in specs).items():
        if count > 1:
            raise InputError(f"{count} allocators are called {label!r}. Give each a label of its own.")
    return specs, baseline


def matched(specs: dict[str, AllocatorSpec], options: Contenders) -> dict[str, AllocatorSpec]:
    """As they are to run."""
    return _at_equal_policies(specs) if options.matched else specs


def _at_equal_policies(specs: Mapping[str, AllocatorSpec]) -> dict[str, AllocatorSpec]:
    """A policy that is set for one allocator is set for all."""
    given: dict[str, Any] = {}
    for spec in specs.values():
        for key in spec.given_policies:
            if given.setdefault(key, spec.given[key]) != spec.given[key]:
                raise InputError(
                    f"--matched gives all the same policies, and {key} is set to both {given[key]} and "
                    f"{spec.given[key]}. Set it once, or leave out --matched."
                )
    if given.get("retention") == "likely":  # under any other there is nothing to guard
        given.setdefault("guard", False)
    named = RULE_SETS[given.get("rules", DEFAULT_RULES["rules"])]
    return {text: spec.matched({**DEFAULT_RULES, **named, **given}) for text, spec in specs.items()}


def contend(scenario: Scenario, alloc: str, spec: AllocatorSpec, *, matched: bool, progress: bool) -> RunData:
    """A run that is to stand beside others, and so says what it could not match."""
    result = simulate(scenario, alloc, spec, progress)
    result.summary["unmatched"] = _unmatched(scenario, result.summary) if matched else None
    return result


def compare_all(
    scenario: Scenario, specs: Mapping[str, AllocatorSpec], baseline: str, *, matched: bool, progress: bool
) -> ComparisonData:
    """Unless they are `matched` already, each also says how it does when they are."""

    def outcome(text: str, spec: AllocatorSpec) -> RunData | str:
        try:
            return contend(scenario, text, spec, matched=matched, progress=progress)
        except InputError as error:
            return str(error)

    outcomes = {text: outcome(text, spec) for text, spec in specs.items()}
    if not (runs := {text: each for text, each in outcomes.items() if isinstance(each, RunData)}):
        raise InputError(f"{baseline}: {outcomes[baseline]}")
    seconds = {}
    for text, spec in ({} if matched else _for_second_runs(specs, baseline, runs)).items():
        is_same = scenario.server.with_defaults(spec).options == runs[text].summary["allocator"]["options"]
        if isinstance(second := runs[text] if is_same else outcome(text, spec), RunData):
            seconds[text] = second
    for text, run in runs.items():
        run.summary["matched"] = None
        if text in seconds:
            lacks = _unmatched(scenario, seconds[text].summary)
            run.summary["matched"] = matched_figures(seconds[text], seconds.get(baseline), lacks)
    return ComparisonData(outcomes, baseline)


def _for_second_runs(
    specs: Mapping[str, AllocatorSpec], baseline: str, runs: Mapping[str, RunData]
) -> dict[str, AllocatorSpec]:
    """None if there is nothing to compare, or if the user has set one policy in two ways to compare those."""
    if baseline not in runs or len(runs) == 1:
        return {}
    try:
        return {text: spec for text, spec in _at_equal_policies(specs).items() if text in runs}
    except InputError:
        return {}


def _unmatched(scenario: Scenario, summary: Mapping[str, Any]) -> list[str]:
    """What the allocator lacks of the policies that this scenario calls on."""
    setup, allocator = scenario.server.setup, summary["allocator"]
    embeddings = any(scenario.source.trace.images) and scenario.server.deployment.target.has(Kind.EMBEDDING)
    interval = allocator["checkpoint_interval"]
    lacks = {
        f"saves states every {interval} tokens": interval
        and allocator["options"]["checkpoint"] not in (interval, "vllm"),
        "has no prefix cache": setup.prefix_caching and not allocator["prefix_caching"],
        "frees no window": allocator["keeps_windows"],
        "protects no pages": allocator.get("protects_pages") is False,
        "has no guard": allocator.get("protects_pages") and "guard" not in allocator["options"],
        "keeps no embeddings": embeddings and "keep_embeddings" not in allocator["options"],
    }
    return [what for what, lacking in lacks.items() if lacking]

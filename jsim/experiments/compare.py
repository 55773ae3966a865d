"""The same requests under several allocators, several routers, or both."""

from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

from jsim.allocators.plugins import split_label, split_settings
from jsim.allocators.registry import ALLOCATORS, DEFAULT_RULES, AllocatorSpec
from jsim.allocators.several_models import FOR_SEVERAL_MODELS
from jsim.config.experiments import Contenders
from jsim.errors import InputError
from jsim.experiments.run import simulate
from jsim.experiments.scenario import Scenario
from jsim.models.model import Kind
from jsim.policies.rules import RULE_SETS
from jsim.results.comparison import ComparisonData, matched_figures
from jsim.results.contenders import ROUTER
from jsim.results.run import RunData
from jsim.sim.routers.registry import ROUTERS


class Contender(NamedTuple):
    alloc: str
    router: str


def contenders(options: Contenders, *, varies_routers: bool = False) -> tuple[dict[str, AllocatorSpec], str]:
    """The allocators by the text that names each, and which of them is the baseline."""
    everyone = [*["vllm"] * bool(options.engine), *ALLOCATORS.built_in]
    if len(options.served) > 1:
        everyone = list(FOR_SEVERAL_MODELS)
    if varies_routers:
        everyone = [options.default_allocator]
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


def router_named(name: str | None, routers: Sequence[str]) -> str | None:
    """By its text, or without its settings if no other has that name."""
    named = [name] if name in routers else [each for each in routers if split_settings(each)[0] == name]
    if len(named) > 1:
        raise InputError(
            f"--baseline {name} could be any of {'; '.join(map(str, named))}. Give one of those."
        )
    if name and not named and split_settings(name)[0] in ROUTERS.built_in:
        raise InputError(f"--baseline {name} is a router that is not compared. Add --router {name}.")
    return named[0] if named else None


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
    scenarios: Mapping[str, Scenario],
    specs: Mapping[str, AllocatorSpec],
    baseline: Contender,
    *,
    matched: bool,
    progress: bool,
) -> ComparisonData:
    """`scenarios` are by router. Unless all are `matched` already, each also says how it does then."""

    def outcome(who: Contender, spec: AllocatorSpec) -> RunData | str:
        try:
            return contend(scenarios[who.router], who.alloc, spec, matched=matched, progress=progress)
        except InputError as error:
            return str(error)

    everyone = [Contender(alloc, router) for alloc in specs for router in scenarios]
    names = {who: _name(who, specs, scenarios) for who in everyone}
    outcomes = {who: outcome(who, specs[who.alloc]) for who in everyone}
    if not (runs := {who: each for who, each in outcomes.items() if isinstance(each, RunData)}):
        raise InputError(f"{names[baseline]}: {outcomes[baseline]}")
    equal, seconds = {} if matched else _for_second_runs(specs, baseline, runs), {}
    for who in (who for who in runs if who.alloc in equal):
        options = scenarios[who.router].server.with_defaults(spec := equal[who.alloc]).options
        is_same = options == runs[who].summary["allocator"]["options"]
        if isinstance(second := runs[who] if is_same else outcome(who, spec), RunData):
            seconds[who] = second
    for who, run in runs.items():
        run.summary["matched"] = None
        if who in seconds:
            lacks = _unmatched(scenarios[who.router], seconds[who].summary)
            run.summary["matched"] = matched_figures(seconds[who], seconds.get(baseline), lacks)
    identities = {name: {"alloc": who.alloc, ROUTER: who.router, "name": name} for who, name in names.items()}
    return ComparisonData(
        {names[who]: each for who, each in outcomes.items()},
        names[baseline],
        identities if len(scenarios) > 1 else {},
    )


def _name(who: Contender, allocs: Sized, routers: Sized) -> str:
    """By what tells it from the others."""
    if len(routers) == 1:
        return who.alloc
    return f"{split_label(who.alloc)[1]} + {who.router}" if len(allocs) > 1 else who.router


def _for_second_runs(
    specs: Mapping[str, AllocatorSpec], baseline: Contender, runs: Mapping[Contender, RunData]
) -> dict[str, AllocatorSpec]:
    """None if there is nothing to compare, or if the user has set one policy in two ways to compare those."""
    if baseline not in runs or len({who.alloc for who in runs}) == 1:
        return {}
    try:
        return _at_equal_policies(specs)
    except InputError:
        return {}


def _unmatched(scenario: Scenario, summary: Mapping[str, Any]) -> list[str]:
    """What the allocator lacks of the policies that this scenario calls on."""
    setup, allocator = scenario.server.setup, summary["allocator"]
    has_encoder = any(each.deployment.target.has(Kind.EMBEDDING) for each in scenario.server.models)
    embeddings = any(scenario.source.trace.images) and has_encoder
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

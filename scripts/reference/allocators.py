"""The settings of each allocator, and the policies, eviction orders and scheduling policies."""

from collections.abc import Iterator, Mapping
from typing import Any

from jsim.allocators.plugins import Catalog
from jsim.allocators.registry import ALLOCATORS, DEFAULT_RULES, EVICTION_ORDERS, AllocatorSpec
from jsim.config.settings import write_value
from jsim.policies.rules import RULE_SETS, Rules
from jsim.sim.scheduling_policies import SCHEDULING_POLICIES
from reference.docstrings import doc_of, summary
from reference.markup import code, codes, paragraph, table
from reference.settings import settings_table


def page() -> Iterator[str]:
    yield "# Allocators and policies"
    yield paragraph(
        "Settings follow an allocator's name, as in `--alloc jenga:reclaim=true,lag=0`. Each allocator takes "
        "its own settings and [the shared policies](#shared-policies). `label=TEXT` names it in tables and "
        "figures. [Allocators](../allocators.md) explains how they work."
    )
    yield "## Allocators"
    for name in ALLOCATORS.built_in:
        yield from _allocator(name)
    yield "## Shared policies"
    yield paragraph(
        "A policy decides what is kept in the cache, and means the same under every allocator that takes it. "
        "These defaults apply to a plug-in, and wherever an allocator above names no other."
    )
    yield settings_table(Rules, evict=DEFAULT_RULES["evict"])
    for name, rules in RULE_SETS.items():
        if rules:
            yield paragraph(f"`rules={name}` changes these defaults: {_assigned(rules)}.")
    yield "## Eviction orders"
    yield "The policy `evict` names the order in which cached pages make room for new ones."
    yield _names(EVICTION_ORDERS)
    yield "## Scheduling policies"
    yield "`--scheduling-policy` names the order in which waiting requests start, and who is preempted."
    yield _names(SCHEDULING_POLICIES)


def _allocator(name: str) -> Iterator[str]:
    spec = AllocatorSpec.parse(name)
    yield f"### `{name}`"
    yield paragraph(summary(doc_of(spec.allocator)))
    yield f"[How `{name}` works](../allocators/{name}.md) has a picture and the sources."
    yield settings_table(spec.allocator)
    taken = [key for key in DEFAULT_RULES if key in spec.options]
    lacking = [key for key in DEFAULT_RULES if key not in taken]
    if len(lacking) > len(taken):
        sentences = [f"Of the shared policies it takes only {codes(taken)}."]
    else:
        sentences = [f"It takes all shared policies{f' but {codes(lacking)}' if lacking else ''}."]
    if own := {key: spec.options[key] for key in taken if spec.options[key] != DEFAULT_RULES[key]}:
        sentences.append(f"Its own defaults are {_assigned(own)}.")
    if spec.allocator.matched_options:
        sentences.append(f"--matched sets {_assigned(spec.allocator.matched_options)}.")
    yield paragraph(" ".join(sentences))


def _assigned(values: Mapping[str, object]) -> str:
    return codes(f"{key}={write_value(value)}" for key, value in values.items())


def _names(catalog: Catalog[Any]) -> str:
    rows = [(code(name), summary(doc_of(catalog.find(name)))) for name in catalog.built_in]
    return table(("name", "order"), rows)

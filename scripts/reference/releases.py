"""What differs between vLLM's releases, and what becomes of each flag of a launch line."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby

from jsim.config import releases
from jsim.config.launch import flags
from jsim.config.releases import DEFAULT_ENGINE, BatchLimits, Release, release_of
from reference.docstrings import members
from reference.markup import code, codes, paragraph, table
from reference.settings import shown

_NOT_RULES = ("version", "nearest", "batch_limits")


def page() -> Iterator[str]:
    known = [release_of(f"vllm:{version}") for version in releases._FILE["release"]]
    yield "# vLLM's releases and flags"
    yield paragraph(
        f"`--engine vllm:VERSION` chooses whose defaults and memory accounting apply. The default is "
        f"`{DEFAULT_ENGINE}`. jsim knows {known[0].version} to {release_of('vllm').version}, and gives any "
        "other release the rules of the nearest of those. [The engine](../engine.md) explains them."
    )
    yield from _rules(known)
    yield from _batch_limits(known)
    yield from _flags()


def _rules(known: list[Release]) -> Iterator[str]:
    yield "## Defaults and rules by release"
    rows = [
        (code(each.name), _history(known, each.name), members(Release)[each.name].doc)
        for each in fields(Release)
        if each.name not in _NOT_RULES
    ]
    yield table(("rule", "value", "meaning"), rows)
    older = ", ".join(f"{code(name)} is {shown(value)}" for name, value in releases._FILE["older"].items())
    yield paragraph(f"Before {known[0].version}, {older}.")


def _changing(known: list[Release], name: str) -> list[Release]:
    """The first, and each in which the rule differs from the release before."""
    return [next(same) for _, same in groupby(known, key=lambda each: getattr(each, name))]


def _history(known: list[Release], name: str) -> str:
    first, *changes = _changing(known, name)
    later = (f"{shown(getattr(each, name))} from {each.version}" for each in changes)
    return ", then ".join([shown(getattr(first, name)), *later])


def _batch_limits(known: list[Release]) -> Iterator[str]:
    yield "## Batch limits"
    yield "Their defaults depend on the GPU's memory too. The last row that fits applies."
    rows = [
        (each.version, *_limits(row))
        for each in _changing(known, "batch_limits")
        for row in each.batch_limits
    ]
    yield table(
        ("from release", "GPU", "`max_num_seqs`", "`max_num_batched_tokens`", "largest CUDA graph"), rows
    )


def _limits(limits: BatchLimits) -> tuple[str, ...]:
    gpus = f"{limits.from_gib:g} GiB or more" if limits.from_gib else "any"
    gpus += f", but not an {limits.but_for.upper()}" if limits.but_for else ""
    sizes = limits.max_num_seqs, limits.max_num_batched_tokens, limits.max_cudagraph_capture_size
    return gpus, *(f"{each:,}" for each in sizes)


def _flags() -> Iterator[str]:
    yield "## Flags of a launch line"
    yield paragraph(
        "This is what --serve and --startup-log make of each flag and environment variable of `vllm serve`. "
        "[Your own server](../launch-lines.md) shows how to use them."
    )
    for kind, meaning in flags._TABLE["treatments"].items():
        yield f"### {kind.replace('_', ' ').capitalize()}"
        yield paragraph(meaning)
        yield paragraph(codes(sorted(str(each) for each in flags.FLAGS.values() if each.kind == kind)))
    yield "### Harmless values"
    yield "With these values a flag does what jsim does anyway, and is accepted. So is a switch that is off."
    harmless = flags._TABLE["harmless"].items()
    yield table(
        ("flag", "values"),
        [(code(flags.FLAGS[name]), ", ".join(map(shown, each))) for name, each in harmless],
    )
    yield "### Other spellings"
    yield table(
        ("spelling", "flag"),
        [(code(short), code(f"--{name}")) for short, name in flags._TABLE["aliases"].items()],
    )

"""How each printed result ends."""

from collections.abc import Iterable

from rich.console import RenderableType

from jsim.report.layout import bullets, section, view
from jsim.report.provenance import provenance
from jsim.results.flat import Summary

_MORE = "docs/results.md explains each figure, and docs/accuracy.md the known errors."


def footer(summaries: Iterable[Summary], notes: Iterable[str] = ()) -> RenderableType:
    """The notes on what stands above it, and then how far to trust that."""
    trust = provenance(summaries)
    return view(
        section("Notes", bullets(notes)),
        section("How far to trust this", bullets([*trust, _MORE] if trust else ())),
    )

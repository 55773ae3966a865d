"""How each printed result ends."""

from collections.abc import Iterable

from rich.console import Group, RenderableType

from jsim.report.layout import bullets, section, view
from jsim.report.provenance import provenance
from jsim.results.flat import Summary

_MORE = "docs/results.md explains each figure, and docs/accuracy.md the known errors."


class Trust(Group):
    """What a result rests on. It is the last part of a view, and a page shows it below its figures."""

    def __init__(self, paragraphs: Iterable[str], *more: str) -> None:
        """`more` is only for a reader who has jsim at hand."""
        self.paragraphs = list(paragraphs)
        told = bullets([*self.paragraphs, *more] if self.paragraphs else ())
        super().__init__(*section("How far to trust this", told).renderables)


def footer(summaries: Iterable[Summary], notes: Iterable[str] = ()) -> RenderableType:
    """The notes on what stands above it, and then how far to trust that."""
    return view(section("Notes", bullets(notes)), Trust(provenance(summaries), _MORE))


def split_trust(whole: RenderableType) -> tuple[RenderableType, list[str]]:
    """A view without its `Trust`, and that one's paragraphs."""
    if isinstance(whole, Trust):
        return "", whole.paragraphs
    if not (isinstance(whole, Group) and whole.renderables):
        return whole, []
    last, paragraphs = split_trust(whole.renderables[-1])
    return Group(*whole.renderables[:-1], last), paragraphs

"""What a kind of result gives to its page, and the HTML that comes of it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from rich.console import RenderableType

from jsim.report import markup
from jsim.report.captions import plugin_notes, scenario_notes, warnings_of
from jsim.report.footer import split_trust
from jsim.report.page.command import Command
from jsim.report.page.settings import settings_of
from jsim.report.phrases import printable
from jsim.results.flat import Summary

_MOST_WARNINGS = 8


class Picture(NamedTuple):
    content: bytes
    media_type: str
    caption: str
    alt: str
    is_wide: bool = False

    @property
    def uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


class Page(NamedTuple):
    title: str
    answer: Sequence[str]
    """A sentence or two, and then each thing that limits them. Empty texts are passed over."""
    view: RenderableType
    """As it is printed. How far to trust it is moved below the figures."""
    pictures: Sequence[Picture]
    command: Command
    runs: Sequence[Summary]
    """Those behind it, from which the settings and the warnings are taken."""
    version: str
    """Of the jsim that made the result."""
    basis: str = "Simulated"
    """How its figures came about, in a word or two."""


def to_html(page: Page) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    view, trust = split_trust(page.view)
    warnings = [": ".join(filter(None, each)) for each in warnings_of(page.runs)]
    if rest := warnings[_MOST_WARNINGS:]:
        warnings[_MOST_WARNINGS:] = [f"The runs' summaries have {len(rest):,} more warnings."]
    simulated = [run for run in page.runs if "allocator" in run]
    chosen, others = settings_of(page.command, page.runs)
    return templates.get_template("page.html").render(
        page=page,
        answer=list(filter(None, page.answer)),
        styles=markup.styles(),
        view=markup.block(view, but=page.title),
        warnings=warnings,
        trust=trust,
        chosen=chosen,
        others=others,
        scenario=list(scenario_notes(simulated)) if simulated else [],
        plugins=list(plugin_notes(simulated)),
    )

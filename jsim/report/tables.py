"""A table of texts, in Markdown, LaTeX and HTML."""

import html
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from jsim.report.phrases import BOUND_NAMES, BOUNDS, TIMES, printable
from jsim.report.words import Quantity
from jsim.results.flat import Summary

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*'`"},  # which would else be an argument of \\, or a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    TIMES: r"$\times$",
    BOUNDS["upper"]: r"$\leq$",
    BOUNDS["lower"]: r"$\geq$",
}


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    names: int
    """How many columns on the left are names, and not figures."""


class Layout(NamedTuple):
    """What a table in a paper may have besides its cells."""

    above: str = ""
    """A heading that spans the figures."""
    footnotes: Sequence[str] = ()
    has_blocks: bool = False
    """Whether the first column names blocks of rows."""

    def rows(self, table: TextTable) -> list[list[str]]:
        """A block is named only in its first."""
        firsts = [None, *(row[0] for row in table.rows)]
        return [
            ["", *row[1:]] if self.has_blocks and row[0] == before else row
            for before, row in zip(firsts, table.rows, strict=False)
        ]

    def full_headings(self, table: TextTable) -> list[str]:
        """For a format in which no heading spans others."""
        prefix = f"{self.above}: " if self.above else ""
        return [*table.headings[: table.names], *(prefix + each for each in table.headings[table.names :])]


_PLAIN = Layout()


def cell(quantity: Quantity, row: Summary) -> str:
    """A mean with its interval, if that has a width; and with a sign, if it is only a bound."""
    mean, low, high = (row.get(quantity.column + end, math.nan) for end in ("", "_low", "_high"))
    if mean is None or math.isnan(mean):
        return "-"
    sign = BOUNDS.get(row.get("speedup_bound", ""), "") if quantity.over and quantity.is_throughput else ""
    low, high = max(low, 0), min(high, 1 if quantity.is_share else math.inf)
    ends = f" [{quantity.text(low)}, {quantity.text(high)}]" if low < high else ""
    return f"{sign}{quantity.text(mean)}{TIMES * quantity.is_ratio}{ends}"


def footnotes(rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """What the marks among the figures mean."""
    marks = set("".join(text for row in rows for text in row[names:]))
    meanings = {"[": "Brackets hold the 95% interval over seeds."} | {
        sign: f"{sign} marks {BOUND_NAMES[bound]}, as a kernel is not modelled."
        for bound, sign in BOUNDS.items()
    }
    return [meaning for mark, meaning in meanings.items() if mark in marks]


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>|~&$#!]", r"\\\g<0>", printable(text))


def to_markdown(table: TextTable, layout: Layout = _PLAIN) -> str:
    rule = ["---"] * table.names + ["--:"] * (len(table.headings) - table.names)
    headings, *rows = (map(markdown_text, row) for row in (layout.full_headings(table), *layout.rows(table)))
    below = f"\n{markdown_text(' '.join(layout.footnotes))}\n" if layout.footnotes else ""
    return "".join(f"| {' | '.join(line)} |\n" for line in (headings, rule, *rows)) + below


def to_latex(table: TextTable, layout: Layout = _PLAIN) -> str:
    """The footnotes are comments, for the caption."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + r" \\"

    count = len(table.headings)
    top = [
        r"% Simulated by jsim. Needs \usepackage{booktabs}.",
        *(f"% {_latex_text(each)}" for each in layout.footnotes),
        rf"\begin{{tabular}}{{{'l' * table.names}{'r' * (count - table.names)}}}",
        r"\toprule",
    ]
    if layout.above:
        span = rf"\multicolumn{{{count - table.names}}}{{c}}{{{_latex_text(layout.above)}}}"
        top += [rf"{'& ' * table.names}{span} \\", rf"\cmidrule(l){{{table.names + 1}-{count}}}"]
    rows = (
        "\\addlinespace\n" * bool(number and layout.has_blocks and row[0]) + line(row)
        for number, row in enumerate(layout.rows(table))
    )
    body = [line(table.headings), r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*top, *body, r"\end{tabular}", ""])


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in printable(text)))


def to_html(table: TextTable, layout: Layout = _PLAIN) -> str:
    """The classes keep a notebook from reading what stands between dollar signs as mathematics."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * table.names + ["right"] * (len(cells) - table.names)
        parts = zip(sides, map(_html_text, cells), strict=True)
        return f"<tr>{''.join(f'<{tag} style=text-align:{side}>{text}</{tag}>' for side, text in parts)}</tr>"

    span = f"<th colspan={len(table.headings) - table.names} style=text-align:center>"
    above = f"<tr><th colspan={table.names}></th>{span}{_html_text(layout.above)}</th></tr>"
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption style=caption-side:bottom>{_html_text(' '.join(layout.footnotes))}</caption>"
        f"<thead>{above if layout.above else ''}{line('th', table.headings)}</thead>"
        f"<tbody>{''.join(line('td', row) for row in layout.rows(table))}</tbody></table>"
    )


def _html_text(text: str) -> str:
    return html.escape(printable(text))

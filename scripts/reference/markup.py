"""Markdown that reads the same on GitHub and in MkDocs."""

import re
import textwrap
from collections.abc import Iterable, Sequence

_WIDTH = 110
_CODE_OR_FLAG = re.compile(r"(`[^`]*`)|(?<![\w-])(--[a-z][\w-]*)|([<*])")


def code(value: object) -> str:
    return f"`{value}`"


def codes(values: Iterable[object]) -> str:
    return ", ".join(map(code, values))


def inline(text: str) -> str:
    """A help text or a paragraph of a docstring, on one line and with its flags as code."""

    def marked(match: re.Match[str]) -> str:
        span, flag, sign = match.groups()
        return span or (code(flag) if flag else sign.replace("<", "&lt;"))

    return _CODE_OR_FLAG.sub(marked, " ".join(text.split()))


def paragraph(text: str) -> str:
    return textwrap.fill(inline(text), _WIDTH, break_long_words=False, break_on_hyphens=False)


def fence(text: str, language: str = "text") -> str:
    return f"```{language}\n{text}\n```"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Without its empty columns, and nothing if it has no rows."""
    cells = [[inline(str(cell)).replace("|", r"\|") for cell in row] for row in rows]
    kept = [n for n in range(len(header)) if any(row[n] for row in cells)]
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line[n] for n in kept)} |" for line in lines) if cells else ""


def anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")

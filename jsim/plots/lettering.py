"""Text that fits, and that stays text."""

import re

from matplotlib.text import Text

from jsim.report.phrases import printable

CHARACTER_IN, LINE_IN = 0.056, 0.125
"""About what a letter and a line take, in type of 7 points."""
_LONGEST_LABEL = 28


def wrapped(text: str, width: int = _LONGEST_LABEL) -> str:
    """At spaces, and after the marks between an allocator's settings; within a word only if it must be."""
    lines = [""]
    for part in re.findall(rf"[^ :,]{{1,{width}}}[:,]? ?|[ :,]", printable(text)):
        if lines[-1] and len(lines[-1] + part.rstrip()) > width:
            lines.append("")
        lines[-1] += part
    return "\n".join(line.strip() for line in lines)


def longest_line(text: str) -> int:
    return max(map(len, text.split("\n")))


def literal(*texts: Text) -> None:
    """Whatever dollar signs or backslashes a user's names hold, they are shown and not parsed."""
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)

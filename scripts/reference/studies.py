"""The shipped studies, and the keys of a study's file."""

from collections.abc import Iterator

import jsim
from jsim.experiments.study import _StudyTable
from jsim.results.measures import Measure
from jsim.results.study import Panel
from reference.markup import paragraph, table
from reference.settings import fields_table


def page() -> Iterator[str]:
    yield "# Studies"
    yield paragraph(
        "`jsim study NAME` runs one of these. [Studies](../studies.md) shows how, and "
        "[Findings](../findings.md) has the answers. Each name links to the study's file."
    )
    yield "## Shipped studies"
    yield table(
        ("study", "question"),
        [
            (f"[`{name}`](../../jsim/experiments/library/{name}.toml)", question)
            for name, question in jsim.list_studies().items()
        ],
    )
    yield "## The study's file"
    yield "A study is a TOML file with the options of [`jsim sweep`](commands.md#jsim-sweep), and these keys:"
    yield fields_table(_StudyTable)
    yield "### `[[measures]]`"
    yield "Each measure gives rows of the study's table."
    yield fields_table(Measure)
    yield "### `[[panels]]`"
    yield "Each panel is one plot of the study's figure."
    yield fields_table(Panel)

"""The settings of each built-in workload."""

from collections.abc import Iterator
from importlib import import_module

from jsim.traces import usage
from jsim.workloads import catalog, lengths
from reference.docstrings import blocks, doc_of
from reference.markup import paragraph
from reference.settings import settings_table


def page() -> Iterator[str]:
    yield "# Workloads and data sets"
    yield paragraph(
        "Settings follow a workload's name, as in `--workload arxivqa:documents=8,questions=2`. "
        "[Workloads](../workloads.md) shows how to use them. A [data set](../datasets.md) takes the settings "
        "of the workload that imitates it."
    )
    for name, workload in catalog.WORKLOADS.items():
        yield f"## `{name}`"
        yield from blocks(doc_of(workload) or import_module(workload.__module__).__doc__)
        yield paragraph(
            f"By default it sends {workload.default_requests:,} requests for each replica, and the model is "
            f"`{workload.default_model}`."
        )
        yield settings_table(workload)
    yield "## Mixes"
    yield paragraph(
        "Join workloads with `+`, as in `sharegpt:weight=9+arxivqa`. Each part then takes these settings too."
    )
    yield settings_table(catalog._weights)
    yield from blocks(doc_of(catalog.default_model))
    yield "## The model"
    yield paragraph("Any workload, alone or in a mix, can name the model that its requests are for.")
    yield settings_table(catalog._model)
    yield "## How lengths are drawn"
    yield from blocks(lengths.__doc__)
    yield "## Usage records"
    yield from blocks(usage.__doc__)

"""The settings of each router."""

from collections.abc import Iterator

from jsim.sim.routers.registry import ROUTERS
from reference.docstrings import doc_of, summary
from reference.markup import paragraph
from reference.settings import settings_table


def page() -> Iterator[str]:
    yield "# Router settings"
    yield paragraph(
        "Settings follow a router's name, as in `--router prefix:index=precise,lru_weight=2`. "
        "[Routers](../routers.md) explains how they work."
    )
    for name in ROUTERS.built_in:
        yield f"## `{name}`"
        yield paragraph(summary(doc_of(router := ROUTERS.find(name))))
        yield settings_table(router)

"""What to try next: the few largest diagnoses of a run, or of several."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.layout import bullets, section
from jsim.report.phrases import label
from jsim.results.diagnoses import diagnose
from jsim.results.diagnoses.diagnosis import Diagnosis
from jsim.results.flat import Summary

_MOST = 3


def advice_view(runs: Sequence[Summary]) -> RenderableType:
    """Empty if all is well."""
    found = diagnose(runs[0]) if len(runs) == 1 else _by_whose(runs)
    return section("What to try", bullets(map(str, _reasons_once(found[:_MOST]))))


def _by_whose(runs: Sequence[Summary]) -> list[Diagnosis]:
    """Each run's largest comes before any run's second, and the same advice is given once for all."""
    whose = defaultdict(list)
    found = ((rank, each, label(run)) for run in runs for rank, each in enumerate(diagnose(run)))
    for _, each, name in sorted(found, key=lambda entry: (entry[0], -entry[1].share)):
        whose[each._replace(share=0, extent="", remedies=tuple(each.remedies))].append(name)
    return [
        each._replace(what=f"under {'all' if len(names) == len(runs) else listed(names)}, {each.what}")
        for each, names in whose.items()
    ]


def _reasons_once(diagnoses: Iterable[Diagnosis]) -> Iterator[Diagnosis]:
    told: set[str] = set()
    for each in diagnoses:
        yield each._replace(remedies=[x.partition(", ")[0] if x in told else x for x in each.remedies])
        told.update(each.remedies)

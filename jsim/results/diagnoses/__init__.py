"""What cost a run the most, in an operator's words, and which settings to try.

A remedy is a claim. It is given only where it applies to the run as it was set up, and
tests/results/test_diagnoses.py follows each one. All is read from a summary, so stored results have them too.
"""

from collections.abc import Callable, Iterable

from jsim.results.diagnoses.diagnosis import Diagnosis
from jsim.results.diagnoses.limits import imbalance, overload, preemptions, waits
from jsim.results.diagnoses.lost_hits import lost_hits
from jsim.results.diagnoses.settings import Settings
from jsim.results.diagnoses.waste import waste
from jsim.results.flat import Summary

Finder = Callable[[Settings], Iterable[Diagnosis]]
_ALL = (overload, imbalance, lost_hits, waits, preemptions, waste)


def diagnose(summary: Summary, finders: Iterable[Finder] = _ALL) -> list[Diagnosis]:
    """Those that are notable and have a remedy, the largest first. There are none if all is well."""
    run = Settings(summary)
    found = (each for find in finders for each in find(run))
    return sorted((each for each in found if each.is_notable and each.remedies), key=lambda x: -x.share)

"""A result as it would be with other labels, or with another baseline. The result itself is not changed."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from jsim.allocators.plugins import split_label, split_settings
from jsim.errors import InputError
from jsim.report.words import find_alloc, name_of
from jsim.results.comparison import ComparisonData, identities_of
from jsim.results.contenders import as_rows
from jsim.results.run import RunData
from jsim.results.sweep import SweepData

_Source = TypeVar("_Source", bound=RunData | ComparisonData | SweepData)


def relabelled(source: _Source, labels: Mapping[str, str] | Sequence[str]) -> _Source:
    """As if each of these allocators had been given `label=`: `relabelled(sweep, {"jenga": "Ours"})`."""
    result: Any = copy(source)
    if isinstance(source, RunData):
        result.summary = _renamed(source.summary, _new_texts([source.summary["alloc"]], labels))
    elif isinstance(source, ComparisonData):
        texts = _new_texts([each["alloc"] for each in as_rows(source.summaries)], labels)
        result.baseline = texts[source.baseline]
        result.summaries = [_renamed(each, texts) for each in source.summaries]
        result.results = {texts[alloc]: copy(run) for alloc, run in source.results.items()}
        for run in result.results.values():
            run.summary = _renamed(run.summary, texts)
    elif isinstance(source, SweepData):
        texts = _new_texts(source.manifest["alloc"], labels)
        own = {"alloc": list(texts.values()), "baseline": texts[source.manifest["baseline"]]}
        result.manifest = source.manifest | own
        result.records = {
            (point, seed, texts[alloc]): _renamed(record, texts)
            for (point, seed, alloc), record in source.records.items()
        }
    else:
        raise InputError(
            f"labels are of a Result, a Comparison or a Sweep, not of a {type(source).__name__}."
        )
    same_kind: _Source = result
    return same_kind


def _new_texts(allocs: Collection[str], labels: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    texts = {alloc: alloc for alloc in allocs}
    given = [labels] if isinstance(labels, str) else labels
    for wanted, label in given.items() if isinstance(given, Mapping) else (_split(x, allocs) for x in given):
        alloc = find_alloc(wanted, allocs)
        plain = split_label(alloc)[0]
        texts[alloc] = f"{plain}{',' if split_settings(plain)[1] else ':'}label={label}"
        if name_of(texts[alloc]) != label.strip():
            raise InputError(f"a label ends where a setting begins, as in {label!r}. Leave out the comma.")
    if len(set(texts.values())) < len(texts):
        raise InputError("two allocators with the same settings cannot have the same label.")
    return texts


def _split(text: str, allocs: Collection[str]) -> tuple[str, str]:
    """An allocator and a label may each hold an equals sign, so the longest that names one is taken."""
    forms = (form for alloc in allocs for form in (alloc, *split_label(alloc)) if text.startswith(f"{form}="))
    wanted = max(forms, key=len, default=text.partition("=")[0])
    if wanted == text:
        raise InputError(f"--label takes ALLOC=TEXT, such as jenga=Ours, and not {text!r}.")
    return wanted, text[len(wanted) + 1 :]


def _renamed(record: Mapping[str, Any], texts: Mapping[str, str]) -> dict[str, Any]:
    """A summary, or a record that holds one."""
    keys = ("name" if "name" in record else "alloc", "baseline")
    names = {key: texts.get(record[key], record[key]) for key in keys if key in record}
    return {**record, **names} | (
        {"summary": _renamed(record["summary"], texts)} if "summary" in record else {}
    )


def rebased(comparison: ComparisonData, over: str | None) -> ComparisonData:
    """With speed-ups over that allocator, if one is named."""
    if not over:
        return comparison
    rows = as_rows(comparison.summaries)
    outcomes = {each["alloc"]: each.get("error") or comparison.results[each["alloc"]] for each in rows}
    return ComparisonData(outcomes, find_alloc(over, outcomes), identities_of(comparison.summaries))

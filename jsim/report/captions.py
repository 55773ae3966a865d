"""All that a caption must say for a reader to repeat a figure, and to know how far to trust it.

The settings come from the options' declarations and from the summaries, so a new one needs no line here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsim.config.commands import Options
from jsim.config.schema import options_of
from jsim.config.settings import write_value
from jsim.errors import listed
from jsim.report.notes import (
    OVERLOAD,
    comparison_cautions,
    matching,
    means_of,
    overloaded,
    some_of,
    sweep_cautions,
)
from jsim.report.offloading import tier_settings
from jsim.report.phrases import BOUND_NAMES, counted, figure, is_fleet, model_names, subject
from jsim.report.provenance import provenance
from jsim.report.words import name_of, names_of
from jsim.results.bounds import speedup_bound
from jsim.results.contenders import as_run
from jsim.results.flat import Summary, is_number, served
from jsim.units import format_bytes

_NOT_SETTINGS = {
    *("name", "stand_in", "span_s", "has_prefixes", "has_turns"),
    *("clients", "sessions", "steady", "sha256"),
}
"""Of a summary's `source`."""
_MOST_LISTED = 6
_ONE_SEED = "Only the seed {} was run, so there are no intervals."


def caption(summaries: Sequence[Summary]) -> list[str]:
    """What fits under the figure of a comparison."""
    runs, behind = served(summaries), listed(map(name_of, overloaded(summaries)))
    overload = behind and f"The server was overloaded under {behind}. {OVERLOAD}"
    notes = (
        *provenance(summaries),
        *scenario_notes(runs),
        overload,
        matching(runs),
        *bound_notes(runs, runs[0].get("baseline")),
        *comparison_cautions(summaries),
    )
    return list(filter(None, notes))


def notes_on_runs(summaries: Sequence[Summary]) -> list[str]:
    """Of a run or of a comparison."""
    runs = served(summaries)
    return [
        f"{subject(runs[0])}.",
        _ONE_SEED.format(runs[0]["config"]["seed"]),
        *caption(summaries),
        *_in_full(runs),
    ]


def notes_on_sweep(manifest: Summary, summaries: Sequence[Summary]) -> list[str]:
    """Of some or all of its runs."""
    subjects = dict.fromkeys(map(subject, served(summaries)))
    return [
        *([f"{'; '.join(subjects)}."] if len(subjects) <= _MOST_LISTED else []),
        *sweep_cautions(manifest, summaries),
        *provenance(summaries),
        *sweep_settings(manifest, summaries),
    ]


def sweep_settings(manifest: Summary, summaries: Sequence[Summary]) -> list[str]:
    """What a terminal has no room for."""
    if not (runs := served(summaries)):
        return []
    notes = (
        *seed_notes(manifest["seeds"], runs),
        *scenario_notes(runs),
        *_cases(manifest, runs),
        matching(runs),
        *_in_full(runs),
    )
    return list(filter(None, notes))


def _seeds_by_cell(runs: Sequence[Summary]) -> tuple[list[list[Summary]], list[int]]:
    """A seed counts if its run ended, and differs from the others' runs."""
    cells = list(_grouped(runs, lambda run: (str(run["point"]), run["alloc"])).values())
    return cells, [len({(run["makespan_s"], str(run["ttft_s"])) for run in cell}) for cell in cells]


def one_seed(asked: int, runs: Sequence[Summary]) -> str:
    """Why there are no intervals, if there are none."""
    if asked == 1:
        return _ONE_SEED.format(runs[0]["seed"])
    if max(_seeds_by_cell(runs)[1]) == 1:
        return f"In effect one seed of {asked:,} ran: the others failed, have yet to run or changed nothing."
    return ""


def seed_notes(asked: int, runs: Sequence[Summary]) -> Iterator[str]:
    if note := one_seed(asked, runs):
        yield note
        return
    cells, counts = _seeds_by_cell(runs)
    first, last = min(run["seed"] for run in runs), max(run["seed"] for run in runs)
    yield means_of(max(counts))
    yield f"Ratios are paired by seed. The seeds are {first} to {last}."
    for count in sorted(set(counts) - {asked}):
        fewer = some_of(cell[0] for cell, own in zip(cells, counts, strict=True) if own == count)
        yield f"Only {count:,} of the {asked:,} seeds ran and gave runs that differ: {fewer}."


def bound_notes(runs: Sequence[Summary], over: str | None) -> Iterator[str]:
    """Of speed-ups over that allocator."""
    baselines = {str(run.get("point")): run for run in runs if run["alloc"] == over}
    bounds = defaultdict[str | None, dict[str, None]](dict)
    for run in runs:
        if baseline := baselines.get(str(run.get("point"))):
            bounds[speedup_bound(run, baseline)][name_of(run["alloc"])] = None
    for bound, name in BOUND_NAMES.items():
        if bounds[bound]:
            yield (
                f"The speed-up of {listed(bounds[bound])} over {name_of(str(over))} is {name}, as an "
                "attention kernel is not modelled."
            )


def scenario_notes(runs: Sequence[Summary]) -> Iterator[str]:
    def told(fact: Callable[[Summary], Any], show: Callable[[Any], str] = "{:,}".format) -> str:
        return _values(map(fact, runs), show)

    yield (
        f"Model: {told(lambda run: ' + '.join(model_names(run)), str)}. "
        f"GPU: {told(lambda run: Path(run['config']['gpu']).name, str)}. "
        f"KV pool: {told(lambda run: run['kv_pool_bytes'], format_bytes)}."
    )
    yield from tier_settings(runs)
    if known := [run["working_set_over_pool"] for run in runs if run.get("working_set_over_pool")]:
        yield f"The working set is {span(known, figure)} times the pool."
    for name, own in _grouped(runs, lambda run: run["source"]["name"]).items():
        settings = _settings([dict(_source_settings(run["source"])) for run in own], "{}={}".format)
        yield f"Workload: {name}{f', with {settings}' if settings else ''}."
    counts = told(lambda run: run["completed"] + run["rejected"])
    yield f"Requests measured: {counts}. Load: {told(_load, str)}. Warm-up: {_warm_up(runs)}."


def _source_settings(source: Summary, whose: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in source.items():
        if key == "parts":
            for number, part in enumerate(value, 1):
                yield from _source_settings(part, f"part {number}'s ")
        elif key not in _NOT_SETTINGS:
            yield whose + key, value


def _load(run: Summary) -> str:
    config, source = run["config"], run["source"]
    rate, clients = config["request_rate"], source.get("clients") or config["max_concurrency"]
    if sessions := source.get("sessions"):
        return f"{counted(sessions, 'session')} at once"
    if rate:
        return f"{rate:g} requests/s" + (f" from at most {clients:,} clients" if clients else "")
    if clients:
        return f"{clients:,} clients in a closed loop"
    return "at the requests' own times" if source["span_s"] else "all at once"


def _warm_up(runs: Sequence[Summary]) -> str:
    seconds, requests = ([run.get(key, 0) for run in runs] for key in ("warmup_s", "left_out"))
    if not any(seconds) and not any(requests):
        return "none, so the cache starts empty"
    time = f"{span(seconds, '{:,.1f}'.format)} s" * any(seconds)
    return " and ".join(filter(None, (time, f"{span(requests, '{:,}'.format)} requests" * any(requests))))


def _cases(manifest: Summary, runs: Sequence[Summary]) -> Iterator[str]:
    for axis in manifest["axes"]:
        shown = {run["point"][axis["name"]] for run in runs} if "cases" in axis else set()
        for case in (case for case in axis.get("cases", ()) if case["name"] in shown):
            settings = {key: value for key, value in case.items() if key != "name"}
            yield f"Case {case['name']}: {_settings([settings], '{}={}'.format) or 'nothing changed'}."


def _in_full(runs: Sequence[Summary]) -> Iterator[str]:
    declared = options_of(Options).values()
    changed = [
        option
        for option in declared
        if option.name != "seed"
        and any(run["config"].get(option.name, option.default) != option.default for run in runs)
    ]
    configs = [{each.flag: run["config"].get(each.name) for each in changed} for run in runs]
    yield f"Options, as they ran: {_settings(configs, '{} {}'.format)}. The rest are at their defaults."
    yield from plugin_notes(runs)
    yield from (f"Warning{whose and f' ({whose})'}: {warning}" for whose, warning in warnings_of(runs))


def plugin_notes(runs: Sequence[Summary]) -> Iterator[str]:
    by_alloc = _grouped(map(as_run, runs), lambda run: run["alloc"])
    for alloc, name in names_of(by_alloc).items():
        yield from _allocator(name, [run["allocator"] for run in by_alloc[alloc]])
    yield from _routers(runs)


def _routers(runs: Sequence[Summary]) -> Iterator[str]:
    fleets = [run["fleet"] for run in runs if "fleet" in run and is_fleet(run)]
    routers = [side["router"] for fleet in fleets for side in (fleet["prefill"], fleet) if side]
    for name, own in _grouped(routers, lambda each: Path(each["name"]).name).items():
        if settings := _settings([each["options"] for each in own], "{}={}".format):
            yield f"The router {name} has {settings}."


def _allocator(name: str, reports: Sequence[Summary]) -> Iterator[str]:
    kind = Path(reports[0]["name"]).name
    settings = _settings([each["options"] for each in reports], "{}={}".format) or "no settings"
    yield f"{name} {'has' if name == kind else f'is {kind}, with'} {settings}."
    if any(each.get("oracle") for each in reports):
        yield f"{name} is an oracle: it knows what is to come, as no server can."
    evictions = [each["eviction"] for each in reports if "tuning" in each.get("eviction", ())]
    for tuning, own in _grouped(evictions, lambda each: each["tuning"]).items():
        alpha = _values((each["alpha"] for each in own), _plain)
        what = {"chose": "tuning chose alpha", "given": "alpha was given as"}
        share = f" in {len(own):,} of {len(reports):,} runs" * (len(reports) > 1)
        yield f"{name}: {what.get(tuning, f'tuning {tuning}, so alpha stayed')} {alpha}{share}."


def warnings_of(runs: Sequence[Summary]) -> Iterator[tuple[str, str]]:
    """The most common first, each after the runs that it is of, unless it is of all."""
    raised = defaultdict(list)
    for run in runs:
        for warning in run.get("warnings", ()):
            raised[warning].append(run)
    for warning, own in sorted(raised.items(), key=lambda each: -len(each[1])):
        yield some_of(own) if len(own) < len(runs) else "", warning


def _settings(tables: Sequence[Mapping[str, Any]], pair: Callable[[str, str], str]) -> str:
    """Each key with the values that it has in any of the tables."""
    keys = dict.fromkeys(key for table in tables for key, value in table.items() if value is not None)
    return "; ".join(pair(key, values_in_words(table.get(key) for table in tables)) for key in keys)


def values_in_words(values: Iterable[Any]) -> str:
    """Those that a setting has in some runs."""
    return _values(values, _plain)


def _values(values: Iterable[Any], show: Callable[[Any], str]) -> str:
    """Many numbers are given as their range."""
    distinct = list({str(value): value for value in values}.values())
    if len(distinct) > _MOST_LISTED and all(map(is_number, distinct)):
        return span(distinct, show)
    return listed(map(show, distinct), "or")


def span(values: Sequence[float], show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys((show(min(values)), show(max(values)))))


def _plain(value: Any) -> str:
    """A file is named without its folder, which may name its user."""
    if value is None:
        return "default"
    if isinstance(value, list):
        return write_value(list(map(_plain, value)))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else write_value(value)


def _grouped(rows: Iterable[Summary], key: Callable[[Summary], Any]) -> dict[Any, list[Summary]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups

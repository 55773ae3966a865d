"""One scenario under one allocator, from wiring it up to its result."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.config.goodput import targets_s
from jsim.errors import InputError
from jsim.experiments.fleet import Fleet, Role
from jsim.experiments.progress import progress_bar
from jsim.experiments.scenario import Scenario
from jsim.experiments.wiring import Wired, cluster_of, wire
from jsim.experiments.without_effect import FIXED_TIME, under_allocator
from jsim.models.toml_file import as_fields
from jsim.request import Request
from jsim.results.cost import costs
from jsim.results.imbalance import imbalance_warnings
from jsim.results.offloading import offloading, tier_warnings
from jsim.results.overload import keeping_up, late_turns
from jsim.results.run import RunData
from jsim.results.served_models import model_column, of_models
from jsim.results.service import completed
from jsim.results.summary import request_columns, summarize
from jsim.results.tables import Columns
from jsim.results.warnings import Caches, load_warnings, rejections, run_warnings
from jsim.sim.clients import Load
from jsim.sim.cluster import Cluster
from jsim.sim.ledger import Accounts
from jsim.sim.page_map import page_map
from jsim.sim.record import Record, Watcher
from jsim.units import PS_PER_S


class _Progress(Watcher):
    """Counts the reported requests as they leave, and maps replica 0's pages once half of them have."""

    def __init__(self, caches: Caches, count: int, advance: Callable[[], None]) -> None:
        self.pages: Columns = {}
        self._caches, self._advance = caches, advance
        self._to_half = itertools.count((count - 1) // 2, -1)

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        if is_reported:
            self._advance()
            if not next(self._to_half):
                self.pages = page_map(self._caches, now_ps / PS_PER_S)


def simulate(
    scenario: Scenario, alloc: str, spec: AllocatorSpec, progress: bool, *watchers: Watcher
) -> RunData:
    """`alloc` is what the user called it."""
    server, source, config = scenario.server, scenario.source, scenario.config
    as_given, spec = spec.text, server.with_defaults(spec)
    draft, load = server.deployment.draft, _load(scenario, spec)
    count = load.num_measured or len(source.trace)
    wired = wire(scenario, spec)
    allocator, executor = wired[0].allocator, wired[0].executor
    names = scenario.model_names
    caches, smallest = dict(zip(names, wired[0].replicas.caches[0], strict=True)), _smallest(names, wired)
    with progress_bar(count, f"requests under {alloc}", enabled=progress) as advance:
        watcher = _Progress(caches, count, advance)
        cluster = cluster_of(scenario, load, wired, watcher, *watchers)
        record = cluster.run()
    requests = request_columns(source.trace, record) | model_column(names, record)
    if not requests["measured"].any():
        raise InputError(
            f"--warmup {load.warmup_s:g} leaves nothing to measure: the last request arrives at "
            f"{max(record.arrival_s):,.1f} s. Lower it, or send the requests over a longer time."
        )
    if record.accounts is None or (requests["status"][requests["measured"]] == "rejected").all():
        raise InputError(
            f"no request can be served. {' '.join(allocator.notes + rejections(record, smallest))}"
        )

    targets = targets_s(config["goodput"])
    summary = summarize(alloc, requests, record, server.setup.pool_bytes, targets)
    summary["offloading"] = _offloading(scenario.fleet, cluster, record, requests)
    figures = of_models(names, requests, record, targets)
    summary["models"] = [
        each | {"model": as_fields(own.deployment.whole)}
        for each, own in zip(figures, server.models, strict=True)
    ]
    context: dict[str, Any] = {
        **keeping_up(summary, requests, source.trace, load, is_held_back=record.clients_ran_out),
        "allocator": spec.describe() | _report(wired[0], record.accounts, alloc),
        "scheduling_policy": scenario.policy.describe(),
        "fleet": _fleet(scenario.fleet),
        "model": as_fields(server.deployment.whole),
        "draft_model": draft and draft.name,
        "source": {
            "name": source.name,
            "stand_in": source.stand_in,
            "span_s": source.trace.span_s,
            "has_prefixes": any(source.trace.segments),
            "has_turns": source.trace.has_turns,
            "clients": load.max_concurrency,
            "sessions": load.sessions or None,
            "steady": bool(load.stream),
            **source.details,
        },
        "hardware": {"gpu": server.profile.name} | executor.describe() | server.pool_basis,
        "config": {"alloc": as_given} | config,
        "warnings": scenario.warnings
        + under_allocator(
            server.given,
            spec,
            allocator,
            FIXED_TIME if config["step_time"] else None,
            offloads=bool(summary["offloading"]),
        )
        + run_warnings(record, allocator, smallest)
        + list(imbalance_warnings(summary))
        + list(
            tier_warnings(
                summary["offloading"], config["kv_offloading_block_size"], source.trace.input_len.max()
            )
        )
        + executor.warnings
        + late_turns(requests, source.trace, load)
        + load_warnings(record, load, config["request_rate"]),
    }
    return RunData(
        summary | costs(summary | context) | context,
        {"requests": requests, "timeline": record.accounts.timeline, "pages": watcher.pages},
    )


def _load(scenario: Scenario, spec: AllocatorSpec) -> Load:
    """A stream at a rate is told how long a trial's replies took, without their time in the queue."""
    trace, load = scenario.source.trace, scenario.load
    if not load.request_rate:
        return load
    from jsim.sim.steady_clients import trial_of

    trial = cluster_of(scenario, trial_of(trace, load), wire(scenario, spec)).run()
    times = [
        (first, last) for first, last in zip(trial.ttft_s, trial.e2e_s, strict=True) if not math.isnan(last)
    ]
    if not times:
        return load
    return replace(load, reply_s=min(times)[0] + statistics.fmean(last - first for first, last in times))


def _fleet(fleet: Fleet) -> dict[str, Any]:
    def described(role: Role) -> dict[str, Any]:
        return {
            "replicas": role.count,
            "gpus_each": role.gpus_each,
            "kv_pool_bytes": role.server.setup.pool_bytes,
            "router": role.router.describe(),
        }

    return {
        "gpus": fleet.gpus,
        **described(fleet.decode),
        "prefill": fleet.prefill and described(fleet.prefill),
    }


def _offloading(fleet: Fleet, cluster: Cluster, record: Record, requests: Columns) -> dict[str, Any] | None:
    engine = cluster.engines[-1]  # a prefill replica, if there is any
    if not (engine.offloader and (settings := fleet.roles[-1].describe_offloading())):
        return None
    return offloading(record, completed(requests), engine.offloader.tier, engine.allocator, settings)


def _smallest(names: Sequence[str], wired: Sequence[Wired]) -> Caches:
    by_model = zip(*(each.replicas.caches[0] for each in wired), strict=True)
    longest = attrgetter("longest_request")
    return {name: min(caches, key=longest) for name, caches in zip(names, by_model, strict=True)}


def _report(wired: Wired, accounts: Accounts, alloc: str) -> dict[str, Any]:
    caches, allocator = wired.replicas.caches[0], wired.allocator
    total = sum(accounts.mean_bytes.values())
    if not math.isclose(total, allocator.setup.pool_bytes, rel_tol=1e-6):
        raise InputError(
            f"{alloc}'s usage comes to {total:,.0f} bytes, and the pool is {allocator.setup.pool_bytes:,}. "
            "Run jsim check on it."
        )
    eviction = allocator.orders[0].report() if allocator.orders else {}
    caveats = allocator.caveats(accounts.mean_usage)
    if "tuning_requests" in eviction:
        from jsim.policies.marconi_tuning import tuning_in_words

        caveats = [*caveats, *filter(None, [tuning_in_words(eviction)])]
    intervals = (group.policy.retention.alignment for group in allocator.layout if group.policy.in_place)
    periodic = allocator.setup.prefix_caching and allocator.setup.rules.checkpoint not in (0, "marconi")
    return {
        "prefix_caching": allocator.setup.prefix_caching,
        "keeps_windows": any(cache.keeps_windows for cache in caches),
        "checkpoint_interval": next(intervals, None) if periodic else None,
        "caveats": caveats,
        **(
            {"protects_pages": allocator.heeds_advice}
            if any(cache.protects_pages for cache in caches)
            else {}
        ),
        **({"eviction": eviction} if eviction else {}),
        **allocator.report(accounts.mean_usage),
    }

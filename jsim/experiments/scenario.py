"""From options to the parts of a simulation: a server, and the requests that it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from jsim.cache.manager import KVCacheManager
from jsim.config.commands import Options
from jsim.config.schema import values_of
from jsim.errors import InputError
from jsim.experiments import without_effect
from jsim.experiments.input_cache import InputCache
from jsim.experiments.logged_pool import with_logged_pool_checked
from jsim.experiments.refusals import image_limits
from jsim.experiments.server import Server, set_up
from jsim.experiments.sources import Requests
from jsim.sim.clients import Load
from jsim.sim.cluster import Cluster
from jsim.sim.record import Watcher
from jsim.sim.scheduler import SchedulerConfig
from jsim.sim.scheduling_policies import PolicySpec
from jsim.timing.executor import Executor
from jsim.timing.front_end import FrontEndCost
from jsim.timing.profile import Profile
from jsim.traces.trace import Source

DEFAULT_CLIENTS = 128
"""For each replica."""


@dataclass(frozen=True)
class Scenario:
    """All of a run but its allocator."""

    server: Server
    source: Source
    policy: PolicySpec
    scheduler: SchedulerConfig
    config: dict[str, Any]
    """Options that repeat the run, with the defaults that depend on other options filled in."""
    warnings: list[str]
    """Those that hold under any allocator."""

    @property
    def load(self) -> Load:
        """Conversations with no rate are a closed loop, unless they are so few that all can begin at once."""
        clients, stream = self.config["max_concurrency"], self.source.stream
        if clients and self.source.fits_in(clients):
            clients, stream = None, None
        if stream and not (stream.request_rate or clients):
            clients = DEFAULT_CLIENTS * self.config["replicas"]
            if len(self.source.trace.arrival_order()) <= clients:
                clients, stream = None, None
        return Load(clients, self.config["warmup"], stream, num_warmups=self.config["num_warmups"])

    def cluster(
        self,
        load: Load,
        caches: Sequence[KVCacheManager],
        executor: Executor,
        watchers: Sequence[Watcher] = (),
        front_end: FrontEndCost | None = None,
    ) -> Cluster:
        return Cluster(
            self.source.trace, load, caches, self.scheduler, executor, watchers, front_end=front_end
        )


def prepare(
    options: Options, profile: Profile | None = None, input_cache: InputCache | None = None
) -> Scenario:
    input_cache = input_cache or InputCache()
    options = with_logged_pool_checked(options, input_cache)
    policy = PolicySpec.parse("prefill-first" if options.prefill_first else str(options.scheduling_policy))
    requests = Requests(options, input_cache, options.replicas)
    workload, model = requests.workload, options.model or requests.default_model
    server = set_up(options, model, profile, input_cache)
    server.deployment.require_runnable()
    setup = replace(
        server.setup,
        long_prefill_token_threshold=options.long_prefill_token_threshold,
    )
    for each in server.deployment.models:
        if each.shape is None and not options.step_time:
            raise InputError(
                f"{each.name} has no [shape] to work out step times from. Add one, or give --step-time."
            )
    source = requests.load(server.deployment.target, setup.max_model_len)
    scheduler = SchedulerConfig(
        policy=policy,
        enable_chunked_prefill=options.enable_chunked_prefill,
        watermark=options.watermark,
        reserve_full_isl=options.reserves_full_isl,
        count_hits=options.scheduler_count_hits,
        images=image_limits(server.deployment.target, server.args),
        acceptance_rate=options.acceptance_rate,
        seed=options.seed,
    )
    config = values_of(options, Options) | {
        "workload": workload and workload.text,
        "model": model,
        "scheduler_reserve_full_isl": options.reserves_full_isl,
        **server.args.as_options(),
    }
    needless = without_effect.warnings(
        server.given.union(workload.settings if workload else ()),
        without_effect.of_model(server.deployment),
        without_effect.of_run(options, server.args, policy.name, source),
        without_effect.of_requests(options, source, has_draft=options.speculates),
    )
    warnings = server.refusals + needless + server.warnings + source.notes
    scenario = Scenario(replace(server, setup=setup), source, policy, scheduler, config, warnings)
    if (options.num_warmups or 0) >= len(source.trace) and not scenario.load.stream:
        raise InputError(
            f"--num-warmups {options.num_warmups} leaves none of the {len(source.trace):,} requests to "
            "measure. Lower it, or raise --num-requests, which includes them."
        )
    return scenario

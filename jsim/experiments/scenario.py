"""From options to the parts of a simulation: a server, and the requests that it is sent."""

from dataclasses import dataclass
from typing import Any

from jsim.config.commands import Options
from jsim.config.schema import values_of
from jsim.config.served import ServedName
from jsim.errors import InputError
from jsim.experiments import without_effect
from jsim.experiments.fleet import Fleet, plan_fleet
from jsim.experiments.input_cache import InputCache
from jsim.experiments.load import load_of
from jsim.experiments.logged_pool import with_logged_pool_checked
from jsim.experiments.refusals import image_limits
from jsim.experiments.server import Server
from jsim.experiments.several_models import common, for_all
from jsim.experiments.sources import Requests
from jsim.sim.clients import Load
from jsim.sim.scheduler import SchedulerConfig
from jsim.sim.scheduling_policies import PolicySpec
from jsim.timing.profile import Profile
from jsim.traces.trace import Source


@dataclass(frozen=True)
class Scenario:
    """All of a run but its allocator."""

    fleet: Fleet
    source: Source
    policy: PolicySpec
    schedulers: list[SchedulerConfig]
    """For each served model."""
    config: dict[str, Any]
    """Options that repeat the run, with the defaults that depend on other options filled in."""
    warnings: list[str]
    """Those that hold under any allocator."""

    @property
    def server(self) -> Server:
        """With prefill replicas, one that decodes."""
        return self.fleet.decode.server

    @property
    def model_names(self) -> list[str]:
        """For results: as they were given to --served-model. That of --model has its own, and not a path."""
        if not self.config["served_model"]:
            return [self.server.deployment.whole.name]
        return [each.name for each in self.server.models]

    @property
    def scheduler(self) -> SchedulerConfig:
        """Where only one model is served."""
        (only,) = self.schedulers
        return only

    @property
    def load(self) -> Load:
        return load_of(self.source, self.config)


def prepare(
    options: Options,
    profile: Profile | None = None,
    input_cache: InputCache | None = None,
    read: Source | None = None,
) -> Scenario:
    """A `profile` stands in for the options' GPU, and what was `read` for their trace."""
    input_cache = input_cache or InputCache()
    options = with_logged_pool_checked(options, input_cache)
    policy = PolicySpec.parse("prefill-first" if options.prefill_first else str(options.scheduling_policy))
    requests = Requests(options, input_cache, options.replicas)
    workload, served = requests.workload, options.served or [ServedName(None, requests.default_model)]
    fleet = plan_fleet(options, served[0].model, profile, input_cache)
    server = fleet.decode.server
    for each in (model for own in server.models for model in own.deployment.models):
        if each.shape is None and not options.step_time:
            raise InputError(
                f"{each.name} has no [shape] to work out step times from. Add one, or give --step-time."
            )
    source = requests.load(server.served, read)
    schedulers = [
        SchedulerConfig(
            policy=policy,
            enable_chunked_prefill=options.enable_chunked_prefill,
            watermark=options.watermark,
            reserve_full_isl=options.reserves_full_isl,
            count_hits=options.scheduler_count_hits,
            images=image_limits(own.deployment.target, own.args),
            acceptance_rate=options.acceptance_rate,
            seed=options.seed,
            model=number,
        )
        for number, own in enumerate(server.models)
    ]
    config = values_of(options, Options) | {
        "workload": workload and workload.text,
        "model": None if options.served_model else served[0].model,
        "scheduler_reserve_full_isl": options.reserves_full_isl,
        **common([own.args.as_options() for own in server.models]),
    }
    draws = options.speculates or any(router.plugin.draws for router in fleet.routers)
    idle_settings = dict(without_effect.of_routers(fleet.routers))
    needless = without_effect.warnings(
        server.given.union(workload.settings if workload else (), idle_settings),
        idle_settings.items(),
        for_all([without_effect.of_model(own.deployment) for own in server.models]),
        for_all([without_effect.of_run(options, own.args, policy.name, source) for own in server.models]),
        without_effect.of_fleet(options),
        without_effect.of_requests(options, source, server_draws=draws),
    )
    warnings = server.refusals + needless + server.warnings + fleet.warnings(source) + source.notes
    scenario = Scenario(fleet, source, policy, schedulers, config, warnings)
    if (options.num_warmups or 0) >= len(source.trace) and not scenario.load.stream:
        raise InputError(
            f"--num-warmups {options.num_warmups} leaves none of the {len(source.trace):,} requests to "
            "measure. Lower it, or raise --num-requests, which includes them."
        )
    return scenario

"""From options to a fleet: the servers that decode, any that only prefill, and the routers before them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jsim.config.commands import Options
from jsim.config.schema import File
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.offloading import HostTier
from jsim.experiments.server import Server, set_up
from jsim.sim.routers.registry import ROUTERS, RouterSpec, report_age_s
from jsim.timing.profile import Profile
from jsim.traces.coarse_clock import coarse_clock
from jsim.traces.trace import Source
from jsim.units import format_seconds

if TYPE_CHECKING:
    from jsim.sim.offloading import Offloading


@dataclass(frozen=True)
class Role:
    """Replicas that are alike."""

    server: Server
    count: int
    router: RouterSpec
    host_tier: HostTier | None

    @property
    def offloading(self) -> "Offloading | None":
        return self.host_tier.offloading if self.host_tier else None

    def describe_offloading(self) -> dict[str, Any] | None:
        return self.host_tier.describe() if self.host_tier else None

    @property
    def gpus_each(self) -> int:
        return self.server.deployment.parallelism.gpus


@dataclass(frozen=True)
class Fleet:
    decode: Role
    """They prefill too, unless others do."""
    prefill: Role | None

    @property
    def roles(self) -> list[Role]:
        return [self.decode, self.prefill] if self.prefill else [self.decode]

    @property
    def gpus(self) -> int:
        return sum(role.count * role.gpus_each for role in self.roles)

    @property
    def routers(self) -> list[RouterSpec]:
        """Those that have a choice."""
        return [role.router for role in self.roles if role.count > 1]

    def warnings(self, source: Source) -> list[str]:
        """Of the prefill replicas, as far as they are not the others' too; of the routers; and of a tier."""
        own, others = (role.server.refusals + role.server.warnings for role in (self.roles[-1], self.decode))
        of_prefill = [_of_prefill(each) for each in own if each not in others]
        of_routers = [
            each for role in self.roles if role.count > 1 for each in _router_warnings(role, source)
        ]
        is_idle = self.roles[-1].host_tier and not any(source.trace.segments)
        of_tier = f"the requests of {source.name} share no prefixes, so only a preempted one can load any."
        return of_prefill + of_routers + [of_tier] * bool(is_idle)


def _router_warnings(role: Role, source: Source) -> Iterator[str]:
    router = role.router
    if "cpu_weight" in router.asked and router.name in ROUTERS.built_in and not role.host_tier:
        yield f"{router.name}:cpu_weight has no effect, as its replicas have no host tier."
    if router.name == "session" and not source.trace.has_sessions:
        yield f"{source.name} has no conversations, so the router session only evens out the rate."
    if report_age_s(router.plugin, router.options) is not None and (clock := coarse_clock(source.trace)):
        yield (
            f"the times of {source.name} move in ticks of {format_seconds(clock.tick_s)}. The router "
            f"{router.name} sees the same loads for all requests of a tick and crowds them on one replica, "
            "which it would not do if they really came apart. Give --spread-ticks."
        )


def plan_fleet(options: Options, model: File, profile: Profile | None, input_cache: InputCache) -> Fleet:
    def role(options: Options, count: int, router: RouterSpec, *, prefills: bool = True) -> Role:
        server = set_up(options, model, profile, input_cache)
        server.deployment.require_runnable()
        setup = replace(server.setup, long_prefill_token_threshold=options.long_prefill_token_threshold)
        host_tier = HostTier.of(options, server) if prefills else None
        return Role(replace(server, setup=setup), count, router, host_tier)

    router = RouterSpec.parse(str(options.router))
    if not options.prefill_replicas:
        return Fleet(role(options, options.replicas, router), None)
    decode = role(options, options.replicas, RouterSpec.parse(str(options.decode_router)), prefills=False)
    prefill = options.replace(tensor_parallel_size=options.prefill_tp) if options.prefill_tp else options
    try:
        return Fleet(decode, role(prefill, options.prefill_replicas, router))
    except InputError as error:
        raise InputError(_of_prefill(str(error))) from None


def _of_prefill(message: str) -> str:
    """Only their own --prefill-tp can set them apart from the others."""
    return f"on the prefill replicas, {message.replace('--tp', '--prefill-tp')}"

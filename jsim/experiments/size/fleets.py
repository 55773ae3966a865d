"""A candidate's scenario at any number of replicas."""

from dataclasses import dataclass, replace
from typing import Self

from jsim.config.commands import Options
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.scenario import Scenario, prepare
from jsim.experiments.sources import Requests


@dataclass(frozen=True)
class Fleets:
    """Each is what `jsim run` makes of the options and that count. A worker is sent this, not the files."""

    options: Options
    one: Scenario
    several: Scenario
    """Its warnings are not those of one replica, before which a router has no choice."""

    @classmethod
    def of(cls, options: Options, input_cache: InputCache) -> Self:
        one = prepare(options.replace(replicas=1), input_cache=input_cache)
        _require_load(one)
        return cls(options, one, prepare(options.replace(replicas=2), input_cache=input_cache))

    def at(self, count: int) -> Scenario:
        if count == 1:
            return self.one
        scenario = self.several
        if not (self.options.trace or self.options.num_requests):  # its default is for each replica
            server, notes = scenario.server, scenario.source.notes
            requests = Requests(self.options, replicas=count)
            source = requests.load(server.served)
            warnings = [each for each in scenario.warnings if each not in notes] + source.notes
            scenario = replace(scenario, source=source, warnings=warnings)
        fleet = replace(scenario.fleet, decode=replace(scenario.fleet.decode, count=count))
        return replace(scenario, fleet=fleet, config=scenario.config | {"replicas": count})


def _require_load(scenario: Scenario) -> None:
    """One that is the same for every count, and under which all of a request's wait counts."""
    has_rate = scenario.source.request_rate
    has_clients = scenario.config["max_concurrency"] or scenario.source.max_concurrency
    if has_rate and has_clients:
        way = "leave out --request-rate" if scenario.config["request_rate"] else "add --time-scale 0"
        raise InputError(
            "--max-concurrency would hold requests back past their times, and that wait counts in no "
            f"latency. Leave it out; or, to size for so many clients, {way}."
        )
    if not (has_rate or has_clients or scenario.load.sessions):
        raise InputError(
            f"the requests of {scenario.source.name} have no times, so there is no load to size for. Give "
            "--request-rate, or the number of users as --max-concurrency or --sessions."
        )

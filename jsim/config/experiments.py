"""The options of the commands that make many runs, and of `jsim plot`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator

from jsim.config.commands import ALLOCATOR, PROGRESS, Options
from jsim.config.fleet import ROUTER
from jsim.config.requests import Burstiness, RequestOptions, Seed
from jsim.config.schema import Axes, File, Heading, Name, Names, OptionSet, OrObject, Plugin
from jsim.config.server import ServerOptions
from jsim.config.validation import Between, Switch
from jsim.errors import InputError

SeveralAllocators = OrObject[Names | None, Plugin | Sequence[Plugin]]
_Target = Annotated[float, Between(1e-6, 1e9)]
_Labels = Mapping[str, str] | Names
_Seeds = Annotated[int, Between(most=10**5)]


def _one_or_several(routers: Sequence[str]) -> str | list[str]:
    """One is held as any other command holds it."""
    if not routers:
        raise InputError("give at least one router, or leave the option out.")
    return routers[0] if len(distinct := list(dict.fromkeys(routers))) == 1 else distinct


SeveralRouters = OrObject[Annotated[Names, AfterValidator(_one_or_several)], Plugin | Sequence[Plugin]]


class Allocators(OptionSet):
    alloc: SeveralAllocators = Heading.ALLOCATOR.option(
        f"{ALLOCATOR} Repeat it for several. By default all eleven."
    )


_ALL_OR_THE_ENGINES = Heading.ALLOCATOR.option(
    f"{ALLOCATOR} Repeat it for several. By default all eleven, but just vllm with --engine, --serve or "
    "--startup-log."
)


class Contenders(Options, Allocators):
    baseline: OrObject[Name | None, Plugin] = Heading.ALLOCATOR.option(
        "The allocator that speed-ups are relative to, or one of several routers. By default the first, "
        "which with --engine is vllm."
    )
    matched: Switch = Heading.ALLOCATOR.option(
        "Give all allocators the same policies for what to keep and evict, so that they differ only in "
        "where pages lie. The policies are Jenga's, but one that you set for any allocator is set for all. "
        "guard is off unless you set it.",
        default=False,
    )


class RouterContenders(Contenders):
    router: SeveralRouters = Heading.FLEET.option(  # type: ignore[assignment]
        f"{ROUTER} Repeat it to compare several. Without --alloc, they run under jsim run's allocator.",
        default="round-robin",
        metavar="NAME",
    )


class WorkerOptions(OptionSet):
    jobs: Annotated[int, Between(most=4096)] | None = Heading.WORKERS.option(
        "How many processes to run in. By default one for each core.", excludes="cluster"
    )
    cluster: Name | None = Heading.WORKERS.option(
        "Run on the Dask cluster whose scheduler has this address, such as tcp://HOST:8786.",
        metavar="ADDRESS",
    )
    progress: Switch = PROGRESS


class CompareOptions(RouterContenders):
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save the tables and a figure.", metavar="DIR"
    )
    progress: Switch = PROGRESS


class AnswerOptions(ServerOptions):
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save the answer and its table, for jsim plot and jsim report.", metavar="DIR"
    )


class CapacityOptions(AnswerOptions, RequestOptions):
    alloc: SeveralAllocators = _ALL_OR_THE_ENGINES


class LatencyTargets(OptionSet):
    ttft_p99: _Target | None = Heading.OWN.option(
        "The time to the first token that 99% of requests must meet.", metavar="SECONDS"
    )
    tpot_p99: _Target | None = Heading.OWN.option(
        "The time per output token that 99% of requests must meet.", metavar="SECONDS"
    )

    @property
    def targets_s(self) -> dict[str, float]:
        """The most seconds at the 99th percentile, by the latency's name in a summary."""
        limits = {"ttft_s": self.ttft_p99, "tpot_s": self.tpot_p99}
        return {name: most for name, most in limits.items() if most}

    def _require_target(self) -> None:
        if not self.targets_s:
            raise InputError("give a target: --ttft-p99, --tpot-p99 or both, in seconds.")


class SearchOptions(LatencyTargets, Contenders, AnswerOptions, WorkerOptions):
    alloc: SeveralAllocators = _ALL_OR_THE_ENGINES
    burstiness: Burstiness | None = Heading.LOAD.option(  # type: ignore[assignment]
        "Generate random arrival times in place of a trace's: 1 is a Poisson process, and less is burstier."
    )

    def _check_needs(self) -> None:
        self._require_target()
        if self.request_rate or self.max_concurrency or self.sessions or self.time_scale != 1:
            raise InputError(
                "a search sets the load, so it takes no --request-rate, --max-concurrency, --sessions or "
                "--time-scale."
            )
        super()._check_needs()


class SweepOptions(RouterContenders, WorkerOptions):
    file: File | None = Heading.OWN.option("A TOML file of these options. Others that are given override it.")
    vary: Axes | None = Heading.OWN.option(
        "A setting to vary, with its values. It is an option (window=1K,4K), an allocator's setting "
        "(lag=0,192 or jenga:lag=0,192), a router's (prefix:kv_weight=0,2) or a workload's "
        "(arxivqa:questions=1,4). Repeat it for a grid.",
        metavar="NAME=V1,V2",
    )
    seeds: _Seeds = Heading.OWN.option(
        "How many times to run each point of the grid, with seeds that count up from --seed.", default=1
    )
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save the results. If it holds an unfinished sweep, that sweep resumes.",
        metavar="DIR",
    )

    def _check_needs(self) -> None:
        """An option may need one that is varied, so each point's are checked by themselves."""


class StudyOptions(WorkerOptions):
    name: File | None = Heading.OWN.option("One of jsim's studies, or a TOML file of your own.")
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save the runs, the figure and the table. An unfinished study there resumes.",
        metavar="DIR",
    )
    data: File | None = Heading.OWN.option(
        "A folder with the public traces that some studies need.", metavar="DIR"
    )
    seeds: _Seeds | None = Heading.OWN.option(
        "How many times to run each point, in place of the study's own number."
    )
    quick: Switch = Heading.OWN.option(
        "Only try the study out, with a few points and requests. Its figures then mean nothing.",
        default=False,
        excludes="seeds",
    )


class CheckOptions(OptionSet):
    alloc: OrObject[Name, Plugin] = Heading.ALLOCATOR.option(ALLOCATOR, default="jenga")
    scheduling_policy: OrObject[File | None, Plugin] = Heading.OWN.option(
        "A scheduling policy for every case. By default the cases draw the built-in ones.", metavar="NAME"
    )
    cases: Annotated[int, Between(most=10**6)] = Heading.OWN.option(
        "How many random cases to run.", default=120
    )
    seed: Seed = Heading.OWN.option(
        "The seed of the first case. Those of the others count up from it.", default=0
    )
    progress: Switch = PROGRESS


class PlotOptions(OptionSet):
    folder: File | None = Heading.OWN.option("The folder in which a command saved its result with --out.")
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save the figures. By default FOLDER/figures.", metavar="DIR"
    )
    format: Names | None = Heading.OWN.option(
        "The file format: pdf, svg or png. Repeat it for several. By default all three."
    )
    columns: Annotated[int, Between(most=2)] | None = Heading.OWN.option(
        "A figure's width in columns of a paper, 1 or 2. By default both."
    )
    metric: Names | None = Heading.OWN.option(
        "A column of results.csv to show in the tables and in a sweep's figures, in place of the usual "
        "ones. Repeat it for several."
    )
    over: Name | None = Heading.OWN.option(
        "The allocator or router that speed-ups are relative to. Each --metric is then a ratio to that "
        "one's, seed by seed.",
        metavar="ALLOC",
    )
    label: _Labels | None = Heading.OWN.option(
        "What to call an allocator or a router, as in jenga=Ours. Repeat it for several.",
        metavar="ALLOC=TEXT",
    )
    legend: Name = Heading.OWN.option(
        "Where the legend stands: above, below, right or none. best or 'upper left' puts it inside the plot.",
        default="above",
        metavar="PLACE",
    )
    where: Axes | None = Heading.OWN.option(
        "Draw only these values of a sweep's axis, or of alloc. Repeat it for several axes.",
        metavar="NAME=V1,V2",
    )
    progress: Switch = PROGRESS

"""The options of the commands that make many runs, and of `jsim plot`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from jsim.config.commands import ALLOCATOR, ALLOCATOR_NAMES, PROGRESS, Options
from jsim.config.requests import Burstiness, RequestOptions, Seed
from jsim.config.schema import Axes, File, Heading, Name, Names, OptionSet, OrObject, Plugin
from jsim.config.server import ServerOptions
from jsim.config.validation import Between, Switch
from jsim.errors import InputError

_Several = OrObject[Names | None, Plugin | Sequence[Plugin]]
_Target = Annotated[float, Between(1e-6, 1e9)]
_Labels = Mapping[str, str] | Names
_Seeds = Annotated[int, Between(most=10**5)]


class Allocators(OptionSet):
    alloc: _Several = Heading.ALLOCATOR.option(
        f"{ALLOCATOR_NAMES}. Repeat it for several; all eleven by default."
    )


class Contenders(Options, Allocators):
    baseline: OrObject[Name | None, Plugin] = Heading.ALLOCATOR.option(
        "The allocator that speed-ups are over. By default the first, which is vllm with --engine."
    )
    matched: Switch = Heading.ALLOCATOR.option(
        "Give all the same policies, so that only placement differs.", default=False
    )


class _Workers(OptionSet):
    jobs: Annotated[int, Between(most=4096)] | None = Heading.WORKERS.option(
        "Processes to run in; one for each core by default.", excludes="cluster"
    )
    cluster: Name | None = Heading.WORKERS.option(
        "A Dask scheduler to run on: tcp://HOST:8786.", metavar="ADDRESS"
    )
    progress: Switch = PROGRESS


class CompareOptions(Contenders):
    out: File | None = Heading.OUTPUT.option("A folder for the tables and a figure.", metavar="DIR")
    progress: Switch = PROGRESS


class CapacityOptions(ServerOptions, RequestOptions):
    alloc: _Several = Heading.ALLOCATOR.option(
        f"{ALLOCATOR_NAMES}. Repeat it for several. By default all eleven, or with --engine just vllm."
    )


class SearchOptions(Contenders, _Workers):
    ttft_p99: _Target | None = Heading.OWN.option("The target for the first token.", metavar="SECONDS")
    tpot_p99: _Target | None = Heading.OWN.option(
        "The target for the time per output token.", metavar="SECONDS"
    )
    burstiness: Burstiness | None = Heading.LOAD.option(  # type: ignore[assignment]
        "Generate gaps of this shape, in place of a trace's: 1 is Poisson, less is burstier."
    )

    def _check_needs(self) -> None:
        if not (self.ttft_p99 or self.tpot_p99):
            raise InputError("give a target: --ttft-p99, --tpot-p99 or both, in seconds.")
        if self.request_rate or self.max_concurrency or self.time_scale != 1:
            raise InputError(
                "a search sets the load, so it takes no --request-rate, --max-concurrency or --time-scale."
            )
        super()._check_needs()


class SweepOptions(Contenders, _Workers):
    file: File | None = Heading.OWN.option("A TOML file of these options. Others that are given override it.")
    vary: Axes | None = Heading.OWN.option(
        "An axis: window=1K,4K, an allocator's setting such as lag=0,192 or jenga:lag=0,192, or a "
        "workload's such as arxivqa:questions=1,4. Repeat it for a grid.",
        metavar="NAME=V1,V2",
    )
    seeds: _Seeds = Heading.OWN.option("Runs of each point, with seeds that count up from --seed.", default=1)
    out: File | None = Heading.OUTPUT.option("A folder for the results, or one to go on with.", metavar="DIR")

    def _check_needs(self) -> None:
        """An option may need one that is varied, so each point's are checked by themselves."""


class StudyOptions(_Workers):
    name: File | None = Heading.OWN.option("One of jsim's studies, or a TOML file of your own.")
    out: File | None = Heading.OUTPUT.option(
        "A folder for the rows, the figure and the table; or one to go on with.", metavar="DIR"
    )
    data: File | None = Heading.OWN.option(
        "A folder with the public traces that some studies need.", metavar="DIR"
    )
    seeds: _Seeds | None = Heading.OWN.option("Runs of each point, in place of the study's number.")
    quick: Switch = Heading.OWN.option(
        "Only try it out, with a few points and requests.", default=False, excludes="seeds"
    )


class CheckOptions(OptionSet):
    alloc: OrObject[Name, Plugin] = Heading.ALLOCATOR.option(ALLOCATOR, default="jenga")
    scheduling_policy: OrObject[File | None, Plugin] = Heading.OWN.option(
        "A scheduling policy for every case. By default the cases draw the built-in ones.", metavar="NAME"
    )
    cases: Annotated[int, Between(most=10**6)] = Heading.OWN.option(
        "How many random cases to run.", default=120
    )
    seed: Seed = Heading.OWN.option("The first case's seed; the others count up.", default=0)
    progress: Switch = PROGRESS


class PlotOptions(OptionSet):
    folder: File | None = Heading.OWN.option("Of a run, a comparison or a sweep.")
    out: File | None = Heading.OUTPUT.option("Where the figures go; DIR/figures by default.", metavar="DIR")
    format: Names | None = Heading.OWN.option("pdf, svg or png. Repeat it; all by default.")
    columns: Annotated[int, Between(most=2)] | None = Heading.OWN.option(
        "The width in a paper's columns, 1 or 2; both by default."
    )
    metric: Names | None = Heading.OWN.option(
        "A column of results.csv for the tables and a sweep's figures, in place of the usual. Repeat it."
    )
    over: Name | None = Heading.OWN.option(
        "The allocator that speed-ups are over. Each --metric is then a ratio to its own, paired by seed.",
        metavar="ALLOC",
    )
    label: _Labels | None = Heading.OWN.option(
        "What to call an allocator: jenga=Ours. Repeat it.", metavar="ALLOC=TEXT"
    )
    legend: Name = Heading.OWN.option(
        "Where it stands: above, below, right or none; or inside, as best or 'upper left'.",
        default="above",
        metavar="PLACE",
    )
    where: Axes | None = Heading.OWN.option(
        "Of a sweep: draw only these values of an axis, or of alloc. Repeat it.", metavar="NAME=V1,V2"
    )
    progress: Switch = PROGRESS

"""The options of `jsim run`, on which those of most other commands build."""

from typing import Annotated

from jsim.config.fleet import FleetOptions
from jsim.config.goodput import Targets
from jsim.config.limits import MAX_REQUESTS, MAX_SPAN_S
from jsim.config.offloading import OffloadingOptions
from jsim.config.price import PriceOptions
from jsim.config.releases import release_of
from jsim.config.requests import SourceOptions
from jsim.config.schema import File, Heading, Name, OrObject, Plugin
from jsim.config.server import ServerOptions
from jsim.config.validation import Between, Count, Share, Switch

PROGRESS = Heading.OUTPUT.option("Show a progress bar on a terminal during a long run.", default=True)
ALLOCATOR_NAMES = (
    "paged, gcd, max, jenga, vattention, marconi, vllm, static, reserve, slab, ideal, or a plug-in's file"
)
ALLOCATOR = f"The allocator: {ALLOCATOR_NAMES}. Settings follow a colon: jenga:lag=0,evict=marconi."


class ServingOptions(FleetOptions, OffloadingOptions, PriceOptions, ServerOptions):
    """All that serves the requests but the allocator."""

    api_server_count: Annotated[int, Between(0, 1024)] = Heading.HARDWARE.option(
        "How many processes parse and tokenize a replica's requests. With 0, as in an offline job, requests "
        "reach the engine at once.",
        default=1,
    )
    long_prefill_token_threshold: Annotated[int, Between(least=0)] = Heading.SCHEDULER.option(
        "The most prompt tokens that one request computes in a step while others are present. 0 sets no "
        "limit.",
        default=0,
    )
    watermark: Share = Heading.SCHEDULER.option(
        "The share of the KV pool that must stay available when a waiting request starts.", default=0.0
    )
    scheduler_reserve_full_isl: Switch | None = Heading.SCHEDULER.option(
        "Start a request only if its whole prompt fits, and not just its first chunk. On by default from "
        "vLLM 0.19."
    )
    scheduler_count_hits: Switch = Heading.SCHEDULER.option(
        "When checking that a whole prompt fits, ask no room for its cached prefix. vLLM's old V0 engine "
        "asked for all of it.",
        default=True,
    )
    scheduling_policy: OrObject[File, Plugin] = Heading.SCHEDULER.option(
        "Which waiting request starts first, and which running one is preempted: fcfs (first come, first "
        "served), priority, prefill-first, or a plug-in's file.",
        default="fcfs",
        metavar="NAME",
    )
    prefill_first: Switch = Heading.SCHEDULER.option(
        "Short for --scheduling-policy prefill-first, under which decodes wait for prefills, as in vLLM's "
        "old V0 engine.",
        default=False,
        excludes="scheduling_policy",
    )
    acceptance_rate: Share = Heading.DRAFT.option(
        "The chance that the next draft token is accepted.", default=0.7, needs="speculative_model"
    )
    step_time: Annotated[float, Between(1e-6, 1e6)] | None = Heading.HARDWARE.option(
        "Let every step take this many seconds, in place of the predicted time."
    )

    @property
    def reserves_full_isl(self) -> bool:
        given = self.scheduler_reserve_full_isl
        return release_of(self.engine).scheduler_reserve_full_isl if given is None else given


class Options(ServingOptions, SourceOptions):
    """All that decides a result but the allocator."""

    max_concurrency: Count | None = Heading.LOAD.option(
        "How many clients send requests. Each has one request or conversation at a time (a closed loop).",
        excludes="sessions",
    )
    warmup: Annotated[float, Between(0, MAX_SPAN_S)] | None = Heading.LOAD.option(
        "Serve the requests that arrive before this time, but leave them out of the summary. By default "
        "only conversations have a warm-up.",
        metavar="SECONDS",
    )
    num_warmups: Annotated[int, Between(0, MAX_REQUESTS)] | None = Heading.LOAD.option(
        "Serve this many requests first, and leave them out of the summary. With --max-concurrency, the "
        "rates then leave out the end of the run too.",
        excludes="warmup",
    )
    goodput: Targets | None = Heading.LOAD.option(
        "Count the requests that meet these latency targets, in milliseconds: 'ttft:500 tpot:50 e2el:10000' "
        "is for the first token, each later token and the whole request. Python also takes {'ttft': 500}. "
        "A sweep's axis has commas between the sets: 'goodput=ttft:200 tpot:20,ttft:500 tpot:50'.",
        metavar="NAME:MS",
    )


class OneRun(Options):
    alloc: OrObject[Name | None, Plugin] = Heading.ALLOCATOR.option(
        f"{ALLOCATOR} The default is jenga, but vllm for one model with --engine, --serve or --startup-log."
    )

    @property
    def allocator(self) -> str:
        return self.alloc or self.default_allocator


class RunOptions(OneRun):
    out: File | None = Heading.OUTPUT.option(
        "The folder in which to save summary.json and the tables.", metavar="DIR"
    )
    chrome_trace: File | None = Heading.OUTPUT.option(
        "Save the steps and requests as a timeline that Perfetto opens, in a .json or .json.gz file.",
        metavar="FILE",
    )
    progress: Switch = PROGRESS

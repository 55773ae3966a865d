"""The options of `jsim run`, on which those of most other commands build."""

from typing import Annotated

from jsim.config.goodput import Targets
from jsim.config.limits import MAX_REQUESTS, MAX_SPAN_S
from jsim.config.releases import release_of
from jsim.config.requests import SourceOptions
from jsim.config.schema import File, Heading, Name, OrObject, Plugin
from jsim.config.server import ServerOptions
from jsim.config.validation import Between, Count, Share, Switch

PROGRESS = Heading.OUTPUT.option("Show a bar on a terminal while a long run lasts.", default=True)
ALLOCATOR_NAMES = (
    "paged, gcd, max, jenga, vattention, marconi, vllm, static, reserve, slab, ideal, or a plug-in's file"
)
ALLOCATOR = f"{ALLOCATOR_NAMES}. With options: jenga:lag=0,evict=marconi."


class Options(ServerOptions, SourceOptions):
    """All that decides a result but the allocator."""

    replicas: Annotated[int, Between(most=1024)] = Heading.HARDWARE.option(
        "Copies of the server, which are sent the requests in turn.", default=1
    )
    api_server_count: Annotated[int, Between(0, 1024)] = Heading.HARDWARE.option(
        "Processes that parse and tokenize a replica's requests. With 0, as in an offline job, requests "
        "reach the engine at once.",
        default=1,
    )
    max_concurrency: Count | None = Heading.LOAD.option(
        "A closed loop: so many clients, each with one request or conversation at a time."
    )
    warmup: Annotated[float, Between(0, MAX_SPAN_S)] | None = Heading.LOAD.option(
        "Serve the requests that arrive before then, and leave them out of the summary. By default "
        "conversations warm up by themselves, and nothing else does.",
        metavar="SECONDS",
    )
    num_warmups: Annotated[int, Between(0, MAX_REQUESTS)] | None = Heading.LOAD.option(
        "Serve the first so many requests, and leave them out of the summary. A closed loop's rates then "
        "leave out its end too.",
        excludes="warmup",
    )
    goodput: Targets | None = Heading.LOAD.option(
        "Count the requests that meet these targets, in milliseconds: 'ttft:500 tpot:50 e2el:10000'.",
        metavar="NAME:MS",
    )
    long_prefill_token_threshold: Annotated[int, Between(least=0)] = Heading.SCHEDULER.option(
        "The longest chunk while other requests are present; 0 for no limit.", default=0
    )
    watermark: Share = Heading.SCHEDULER.option(
        "The share of the pool that an admission must leave.", default=0.0
    )
    scheduler_reserve_full_isl: Switch | None = Heading.SCHEDULER.option(
        "Admit a request only if its whole prompt fits, not just its first chunk. On by default from 0.19."
    )
    scheduler_count_hits: Switch = Heading.SCHEDULER.option(
        "In that check, ask no room for what the prompt hits. vLLM's V0 asked for all of it.", default=True
    )
    scheduling_policy: OrObject[File, Plugin] = Heading.SCHEDULER.option(
        "Who goes first, and who is preempted: fcfs, priority, prefill-first, or a plug-in's file.",
        default="fcfs",
        metavar="NAME",
    )
    prefill_first: Switch = Heading.SCHEDULER.option(
        "Short for --scheduling-policy prefill-first: decodes wait for prefills, as in vLLM's V0.",
        default=False,
        excludes="scheduling_policy",
    )
    acceptance_rate: Share = Heading.DRAFT.option(
        "The chance that the next draft token is accepted.", default=0.7, needs="speculative_model"
    )
    step_time: Annotated[float, Between(1e-6, 1e6)] | None = Heading.HARDWARE.option(
        "Fixed seconds a step, in place of the timing model."
    )

    @property
    def reserves_full_isl(self) -> bool:
        given = self.scheduler_reserve_full_isl
        return release_of(self.engine).scheduler_reserve_full_isl if given is None else given


class OneRun(Options):
    alloc: OrObject[Name | None, Plugin] = Heading.ALLOCATOR.option(
        f"{ALLOCATOR} By default jenga, or with --engine vllm."
    )

    @property
    def allocator(self) -> str:
        return self.alloc or ("vllm" if self.engine else "jenga")


class RunOptions(OneRun):
    out: File | None = Heading.OUTPUT.option("A folder for summary.json and the tables.", metavar="DIR")
    chrome_trace: File | None = Heading.OUTPUT.option(
        "A file of the steps and requests for Perfetto: .json or .json.gz.", metavar="FILE"
    )
    progress: Switch = PROGRESS

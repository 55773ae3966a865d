"""The options that say which requests are sent, and when."""

from typing import TYPE_CHECKING, Annotated

from jsim.config.limits import MAX_REQUESTS, MAX_SESSIONS
from jsim.config.schema import File, Heading, Name, OptionSet, OrObject
from jsim.config.validation import Between, Count, Share, Switch

if TYPE_CHECKING:
    import pandas as pd

Seed = Annotated[int, Between(0, 2**64)]
Burstiness = Annotated[float, Between(1e-3, 1e6)]


class RequestOptions(OptionSet):
    """A trace, or one shape of request."""

    trace: OrObject[File | None, "pd.DataFrame"] = Heading.REQUESTS.option(
        "Replay recorded requests from a CSV, JSON or Parquet file, plain or gzipped, from a folder of "
        "them, or from a benchmark's result.",
        metavar="FILE",
    )
    trace_format: Name | None = Heading.REQUESTS.option(
        "The trace's format, such as mooncake or azure, table for your own columns, or jsim for jsim's own. "
        "By default it is recognized from the content.",
        needs="trace",
    )
    trace_columns: Name | None = Heading.REQUESTS.option(
        "Which of the trace's columns holds what: input=NAME,output=NAME,time=NAME. Further keys are ids, "
        "images, priority, model, session, turn, delay, duration, cached, reasoning and total.",
        metavar="TEXT",
        needs="trace",
    )
    trace_time_unit: Name | None = Heading.REQUESTS.option(
        "The unit of the trace's times: s, ms, us or ns.", metavar="UNIT", needs="trace"
    )
    trace_block_size: Count | None = Heading.REQUESTS.option(
        "How many tokens each of the trace's hash_ids stands for. By default its format decides.",
        needs="trace",
    )
    trace_run: Count | None = Heading.REQUESTS.option(
        "Which of the runs in a benchmark's result file to take, from 1. By default the last.", needs="trace"
    )
    num_requests: Annotated[int, Between(most=MAX_REQUESTS)] | None = Heading.REQUESTS.option(
        "How many requests to generate, or to take from the start of a file."
    )
    input_len: Count | None = Heading.REQUESTS.option(
        "The mean length of a prompt's text, in tokens. In a chat it is the mean length of a message.",
        excludes="trace",
    )
    output_len: Count | None = Heading.REQUESTS.option(
        "The length of every reply, in tokens.", excludes="trace"
    )
    image_tokens: Annotated[int, Between(least=0)] = Heading.REQUESTS.option(
        "How many tokens each image adds to the text. With 0, the model decides.", default=0
    )


class _Origin(OptionSet):
    workload: Name | None = Heading.REQUESTS.option(
        "The synthetic requests to send: arxivqa (long documents, the default), sharegpt (chat), mmmupro "
        "(images), mmlupro (few-shot questions) or fixed (all alike). Settings follow a colon, and a plus "
        "sign makes a mix: sharegpt:weight=9,think_time=5+arxivqa.",
        excludes="trace",
    )
    dataset: File | None = Heading.REQUESTS.option(
        "Make the requests from real chats, MMMU-Pro questions or articles: a file, a folder or a Hugging "
        "Face name.",
        metavar="PATH",
        excludes="trace",
    )
    tokenizer: File | None = Heading.REQUESTS.option(
        "The tokenizer for --dataset: a tokenizer.json, its folder or a Hugging Face name. By default the "
        "one beside the model, or else GPT-2's.",
        needs="dataset",
    )


class SourceOptions(RequestOptions, _Origin):
    image_share: Share | None = Heading.REQUESTS.option(
        "The share of requests that have images.", excludes="trace"
    )
    seed: Seed = Heading.REQUESTS.option(
        "The random seed for the requests, their arrival times and which draft tokens are accepted.",
        default=0,
    )
    request_rate: Annotated[float, Between(1e-6, 1e9)] | None = Heading.LOAD.option(
        "Send this many requests a second. By default they are sent all at once, or at a trace's own times."
    )
    burstiness: Burstiness = Heading.LOAD.option(
        "How evenly requests arrive at --request-rate: 1 is a Poisson process, and less is burstier.",
        default=1.0,
        needs="request_rate",
    )
    sessions: Annotated[int, Between(1, MAX_SESSIONS)] | None = Heading.LOAD.option(
        "Keep this many conversations under way, each turn following the reply before it by its recorded "
        "pause. If there are too few, copies make up the number.",
        excludes="request_rate",
    )
    time_scale: Annotated[float, Between(0, 1e9)] = Heading.LOAD.option(
        "Multiply a trace's arrival and think times by this factor, so that 4 gives a quarter of the rate.",
        default=1.0,
        needs="trace",
        excludes="request_rate",
    )
    spread_ticks: Switch = Heading.LOAD.option(
        "If a trace's clock moves in large ticks, send each tick's requests at random times within it, and "
        "not all at once.",
        default=False,
        needs="trace",
        excludes="request_rate",
    )

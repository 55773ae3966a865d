"""The options that say which requests are sent, and when."""

from typing import TYPE_CHECKING, Annotated

from jsim.config.limits import MAX_REQUESTS
from jsim.config.schema import File, Heading, Name, OptionSet, OrObject
from jsim.config.validation import Between, Count, Share

if TYPE_CHECKING:
    import pandas as pd

Seed = Annotated[int, Between(0, 2**64)]
Burstiness = Annotated[float, Between(1e-3, 1e6)]


class RequestOptions(OptionSet):
    """A trace, or one shape of request."""

    trace: OrObject[File | None, "pd.DataFrame"] = Heading.REQUESTS.option(
        "A trace: CSV, JSON or Parquet, plain or gzipped, or a folder.", metavar="FILE"
    )
    trace_format: Name | None = Heading.REQUESTS.option(
        "mooncake, azure, weka or another. By default the content tells.", needs="trace"
    )
    trace_columns: Name | None = Heading.REQUESTS.option(
        "A table's columns: input=NAME,output=NAME,time=NAME; also ids, images, cached and reasoning.",
        metavar="TEXT",
        needs="trace",
    )
    trace_time_unit: Name | None = Heading.REQUESTS.option(
        "Of a trace's times: s, ms, us or ns.", metavar="UNIT", needs="trace"
    )
    trace_block_size: Count | None = Heading.REQUESTS.option(
        "Tokens that one of a trace's hash_ids stands for, if not its format's.", needs="trace"
    )
    num_requests: Annotated[int, Between(most=MAX_REQUESTS)] | None = Heading.REQUESTS.option(
        "How many to draw, or to take from a file's start."
    )
    input_len: Count | None = Heading.REQUESTS.option(
        "The mean prompt in tokens of text; in a chat, the mean message.", excludes="trace"
    )
    output_len: Count | None = Heading.REQUESTS.option("Every output, in tokens.", excludes="trace")
    image_tokens: Annotated[int, Between(least=0)] = Heading.REQUESTS.option(
        "The tokens of each image, on top of the text; by default the model's rule.", default=0
    )


class _Origin(OptionSet):
    workload: Name | None = Heading.REQUESTS.option(
        "arxivqa (the default), sharegpt, mmmupro, mmlupro or fixed, with any settings; or a mix: "
        "sharegpt:weight=9,think_time=5+arxivqa.",
        excludes="trace",
    )
    dataset: File | None = Heading.REQUESTS.option(
        "Real chats, MMMU-Pro or articles: a file, a folder or a Hub name.", metavar="PATH", excludes="trace"
    )
    tokenizer: File | None = Heading.REQUESTS.option(
        "A tokenizer.json, its folder or a Hub name. By default the one beside the model, or GPT-2's.",
        needs="dataset",
    )


class SourceOptions(RequestOptions, _Origin):
    image_share: Share | None = Heading.REQUESTS.option(
        "The share of requests that have images.", excludes="trace"
    )
    seed: Seed = Heading.REQUESTS.option("Seeds the requests, their times and a draft's luck.", default=0)
    request_rate: Annotated[float, Between(1e-6, 1e9)] | None = Heading.LOAD.option(
        "Requests a second, in place of all at once or a trace's times."
    )
    burstiness: Burstiness = Heading.LOAD.option(
        "The shape of the gaps: 1 is Poisson, less is burstier.", default=1.0, needs="request_rate"
    )
    time_scale: Annotated[float, Between(0, 1e9)] = Heading.LOAD.option(
        "Multiplies a trace's times: 4 is a quarter of the rate.",
        default=1.0,
        needs="trace",
        excludes="request_rate",
    )

"""The runs in a result file of `vllm bench serve` or of SGLang's benchmark, as they are saved."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from jsim.config.limits import MAX_REQUESTS, MAX_SPAN_S, MAX_TOKENS
from jsim.config.validation import expects, input_error
from jsim.errors import InputError
from jsim.traces.rows import Record, RecordReader, column_key

_SAVED_LATENCIES = {
    "ttft_s": ["ttft"],
    "tpot_s": ["tpot"],
    "itl_s": ["itl"],
    "e2e_s": ["e2el", "e2e_latency"],
}
_SAVED_STATISTICS = {"mean": ["mean"], "p50": ["median", "p50"], "p90": ["p90"], "p99": ["p99"]}
_LISTS = ("input_lens", "output_lens", "ttfts", "itls", "start_times", "errors", "latencies", "queue_times")

_Length = Annotated[int, Field(ge=0, le=MAX_TOKENS), expects(f"a whole number from 0 to {MAX_TOKENS:,}")]
_Requests = Annotated[int, Field(ge=0, le=MAX_REQUESTS), expects(f"a count of up to {MAX_REQUESTS:,}")]
_Total = Annotated[int, Field(ge=0, le=2**53), expects("a count of tokens")]
_Seconds = Annotated[float, Field(ge=-1, le=MAX_SPAN_S), expects("a time in seconds")]
"""A difference of two readings of a clock can be a little below 0."""
_Instant = Annotated[float, Field(ge=0, le=2**32), expects("a time in seconds")]
_Positive = Annotated[float, Field(ge=1e-6), expects('a number above 0, or "inf"')]
_Rate = Annotated[_Positive | Literal["trace"], expects('a number above 0, "inf" or "trace"')]
_Label = Annotated[str | None, BeforeValidator(lambda value: value if isinstance(value, str) else None)]
"""`--metadata` can put anything under a name that only describes the run."""
_Share = Annotated[
    float | None,
    BeforeValidator(lambda value: value if value in (0, 1) or isinstance(value, Decimal) else None),
]


class _Saved(BaseModel):
    """Any field may be missing, and one that is not named here is never kept."""

    model_config = ConfigDict(
        alias_generator=column_key, loc_by_alias=False, defer_build=True, protected_namespaces=()
    )


class ServerInfo(_Saved):
    """Of SGLang's flags, those that jsim has a use for. The others include API keys."""

    model_config = ConfigDict(alias_generator=None)

    model_path: _Label = None
    tp_size: int | None = None
    pp_size: int | None = None
    dp_size: int | None = None
    enable_dp_attention: bool | None = None
    quantization: _Label = None
    kv_cache_dtype: _Label = None
    context_length: int | None = None
    chunked_prefill_size: int | None = None
    enable_mixed_chunk: bool | None = None
    max_running_requests: int | None = None
    max_total_num_tokens: int | None = None
    speculative_algorithm: _Label = None


class SavedRun(_Saved):
    """A list has an entry for each request, a failed one too, in the order in which they were issued."""

    backend: _Label = None
    model_id: _Label = None
    tokenizer_id: _Label = None
    dataset_name: _Label = None
    server_info: ServerInfo | None = None

    request_rate: _Rate | None = None
    burstiness: _Positive | None = None
    max_concurrency: _Requests | None = None
    ramp_up_strategy: Annotated[Literal["linear", "exponential"], expects("linear or exponential")] | None = (
        None
    )
    ramp_up_start_rps: _Positive | None = None
    ramp_up_end_rps: _Positive | None = None
    random_range_ratio: _Share = None
    spec_decode_acceptance_length: Any = None
    accept_length: Any = None
    cached_tokens: Any = None

    num_prompts: _Requests | None = None
    completed: _Requests | None = None
    failed: _Requests | None = None
    duration: _Seconds | None = None
    total_input_tokens: _Total | None = None
    total_input_vision_tokens: _Total | None = None
    total_output_tokens: _Total | None = None

    input_lens: list[_Length] | None = None
    output_lens: list[_Length] | None = None
    ttfts: list[_Seconds] | None = None
    itls: list[list[_Seconds]] | None = None
    start_times: list[_Instant] | None = None
    errors: list[Any] | None = None
    latencies: list[_Seconds] | None = None
    queue_times: list[_Seconds] | None = None

    statistics_ms: dict[str, Annotated[float, Field(allow_inf_nan=True), expects("a number")]] = {}
    """By names such as `median_ttft_ms`."""

    @model_validator(mode="before")
    @classmethod
    def _with_statistics(cls, record: Record) -> Record:
        names = (
            name
            for latency in _SAVED_LATENCIES
            for each in _SAVED_STATISTICS
            for name in _names(latency, each)
        )
        saved = {name: record[key] for name in names if record.get(key := column_key(name)) is not None}
        return record | {column_key("statistics_ms"): saved}

    @model_validator(mode="after")
    def _has_whole_lists(self) -> Self:
        lengths = {name: len(each) for name in _LISTS if (each := getattr(self, name)) is not None}
        if len(set(lengths.values())) > 1:
            shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise InputError(
                f"{shortest} has {lengths[shortest]:,} entries and {longest} has {lengths[longest]:,}, but "
                "each must have one for every request."
            )
        return self

    @property
    def is_sglang(self) -> bool:
        """Whether the server was. Either benchmark can be sent to the other's."""
        return bool(self.server_info and self.server_info.model_path) or (self.backend or "").startswith(
            "sglang"
        )

    @property
    def model(self) -> str | None:
        return (self.server_info or ServerInfo()).model_path or self.model_id

    @property
    def speculated(self) -> bool:
        algorithm = (self.server_info or ServerInfo()).speculative_algorithm
        return bool(algorithm or self.spec_decode_acceptance_length or self.accept_length)

    @property
    def had_hits(self) -> bool:
        """As far as it tells, which it mostly does not."""
        is_shared = any(word in (self.dataset_name or "") for word in ("prefix", "mooncake"))
        return is_shared or (isinstance(self.cached_tokens, list) and any(self.cached_tokens))

    def statistics_s(self) -> dict[str, dict[str, float | None]]:
        """As in a summary. The benchmarks write 0 for what they could not measure."""

        def saved_s(latency: str, statistic: str) -> float | None:
            values = (self.statistics_ms.get(name, 0) / 1000 for name in _names(latency, statistic))
            return next((each for each in values if 0 < each <= MAX_SPAN_S), None)

        return {name: {each: saved_s(name, each) for each in _SAVED_STATISTICS} for name in _SAVED_LATENCIES}


def _names(latency: str, statistic: str) -> list[str]:
    return [
        f"{first}_{second}_ms"
        for first in _SAVED_STATISTICS[statistic]
        for second in _SAVED_LATENCIES[latency]
    ]


def saved_runs(table: RecordReader, wanted: Collection[int | str]) -> tuple[dict[int, SavedRun], int]:
    """Those that are `wanted`, by their numbers from 1 or as "all", or else the last; and how many it has."""
    records = {}
    for count, placed in enumerate(table.records, 1):
        if not wanted:
            records = {count: placed}
        elif count in wanted or "all" in wanted:
            records[count] = placed
    if missing := [each for each in wanted if isinstance(each, int) and each > count]:
        raise InputError(f"{table.path} has no run {missing[0]:,}. They count from 1, and it has {count:,}.")
    return dict(_validated(table, records)), count


def _validated(table: RecordReader, records: dict[int, tuple[int, Record]]) -> Iterator[tuple[int, SavedRun]]:
    for number, (place, record) in records.items():
        try:
            yield number, SavedRun.model_validate(record)
        except ValidationError as error:
            raise table.error(place, str(input_error(error))) from None

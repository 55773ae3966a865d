"""The options of each command, declared once for the library and the command line."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Annotated, Any, get_args

from jsim.errors import InputError
from jsim.units import MAX_TOKENS, parse_size

_MAX_REQUESTS = 10**8

File = str | os.PathLike[str]
Size = int | str
"""A number, or text such as "32K" or "40GiB"."""


@dataclass(frozen=True)
class About:
    """An option's line in `--help`, and the values that it takes."""

    help: str
    least: float = 1
    most: float = MAX_TOKENS
    metavar: str | None = None
    alias: str | None = None
    repeats: bool = False
    needs: str | None = None
    """An option without which this one would do nothing."""
    excludes: str | None = None


_PROGRESS = About("Show a bar on a terminal while a long run lasts.")


@dataclass(kw_only=True)
class Checked:
    """A set of options, which are checked and made plain when it is built."""

    def __post_init__(self) -> None:
        options = describe(type(self))
        for option in options:
            setattr(self, option.name, option.check(getattr(self, option.name)))
        for option in options:
            if getattr(self, option.name) == option.default:
                continue
            needs, excludes = option.about.needs, option.about.excludes
            if needs and getattr(self, needs) is None:
                raise InputError(f"{option.flag} goes with {_flag(needs)}.")
            if excludes and getattr(self, excludes) is not None:
                raise InputError(f"{option.flag} cannot be used with {_flag(excludes)}.")


@dataclass(kw_only=True)
class ModelOptions(Checked):
    """Where vLLM has a name and a default for a setting, these and the options below are its."""

    model: Annotated[
        File | None,
        About(
            "A preset, a config.json or its folder, a Hugging Face name, or a TOML file. By default the "
            "workload's, or else llama-3.1-8b.",
            metavar="NAME",
        ),
    ] = None
    max_model_len: Annotated[
        Size | None, About("The longest prompt plus output; the model's by default.", metavar="TOKENS")
    ] = None
    window: Annotated[
        Size | None, About("Replaces the model's window or attention chunk.", metavar="TOKENS")
    ] = None
    quantization: Annotated[
        str | None,
        About(
            "Of the weights: none, fp8, int4 (or awq, gptq) or mxfp4. The model's by default.", metavar="NAME"
        ),
    ] = None
    kv_cache_dtype: Annotated[str, About("auto, which is 16 bits, or fp8.", metavar="NAME")] = "auto"
    mamba_ssm_cache_dtype: Annotated[
        str, About("Of recurrent state: bfloat16, float32, or auto for the model's.", metavar="NAME")
    ] = "auto"
    split_state: Annotated[bool, About("Make convolution and recurrent state two kinds of page.")] = False
    tensor_parallel_size: Annotated[
        int, About("GPUs that share the model. Byte figures are of one.", most=1024, alias="--tp")
    ] = 1
    speculative_model: Annotated[
        File | None, About("A draft model, whose cache shares the pool.", metavar="NAME")
    ] = None
    speculative_model_quantization: Annotated[
        str | None, About("As --quantization, for the draft.", metavar="NAME", needs="speculative_model")
    ] = None
    block_size: Annotated[int, About("Tokens in a page.")] = 16


@dataclass(kw_only=True)
class ServerOptions(ModelOptions):
    gpu: Annotated[str, About("The GPU.", metavar="NAME")] = "h100"
    gpu_memory_utilization: Annotated[
        float, About("The share of the GPU's memory that the server takes.", least=0.01, most=1)
    ] = 0.9
    kv_cache_memory_bytes: Annotated[
        Size | None, About("The KV pool, given outright: 40GiB.", most=2**53, metavar="SIZE")
    ] = None
    max_num_seqs: Annotated[int, About("The most requests that run at once.")] = 1024
    max_num_batched_tokens: Annotated[
        Size | None,
        About(
            "The most tokens in a step: 8,192, or without chunked prefill the model's length if more.",
            metavar="TOKENS",
        ),
    ] = None
    enable_prefix_caching: Annotated[bool, About("Keep full pages for later requests.")] = True
    enable_chunked_prefill: Annotated[bool, About("Split prompts across steps.")] = True


@dataclass(kw_only=True)
class RequestOptions(Checked):
    trace: Annotated[File | None, About("A trace: CSV or JSON Lines, plain or .gz.", metavar="FILE")] = None
    trace_format: Annotated[
        str | None,
        About("mooncake, azure or vidur. By default the columns tell.", metavar="NAME", needs="trace"),
    ] = None
    trace_block_size: Annotated[
        int | None, About("Tokens that one of a trace's hash_ids stands for; 512 by default.", needs="trace")
    ] = None
    num_requests: Annotated[
        int | None, About("How many to draw, or to take from a trace's start.", most=_MAX_REQUESTS)
    ] = None
    input_len: Annotated[int | None, About("The mean prompt, in tokens of text.", excludes="trace")] = None
    output_len: Annotated[int | None, About("The output, in tokens.", excludes="trace")] = None
    image_tokens: Annotated[
        int, About("The tokens of each request's image, on top of its text.", least=0, excludes="trace")
    ] = 0


_ALLOCATORS = "paged, gcd, max, jenga, vattention, marconi, vllm, static, reserve, ideal, or a plug-in's file"


@dataclass(kw_only=True)
class _OneAllocator(Checked):
    alloc: Annotated[
        str, About(f"{_ALLOCATORS}. With options: jenga:lag=0,evict=marconi.", metavar="NAME")
    ] = "jenga"


@dataclass(kw_only=True)
class _Allocators(Checked):
    alloc: Annotated[
        str | Sequence[str] | None,
        About(f"{_ALLOCATORS}. Repeat it for several; all ten by default.", metavar="NAME", repeats=True),
    ] = None


@dataclass(kw_only=True)
class CapacityOptions(ServerOptions, RequestOptions, _Allocators):
    pass


@dataclass(kw_only=True)
class CheckOptions(_OneAllocator):
    cases: Annotated[int, About("How many random cases to run.", most=10**6)] = 120
    seed: Annotated[int, About("The first case's seed; the others count up.", least=0, most=2**64)] = 0
    progress: Annotated[bool, _PROGRESS] = True


@dataclass(kw_only=True)
class _Contenders(_Allocators):
    baseline: Annotated[
        str | None, About("The allocator that speed-ups are over; the first by default.", metavar="NAME")
    ] = None
    matched: Annotated[bool, About("Give all the same policies, so that only placement differs.")] = False


@dataclass(kw_only=True)
class _Choices(Checked):
    workload: Annotated[
        str | None, About("arxivqa, the default without a trace, or fixed.", metavar="NAME", excludes="trace")
    ] = None
    seed: Annotated[int, About("Seeds the workload and a draft's luck.", least=0, most=2**64)] = 0
    time_scale: Annotated[
        float,
        About("Multiplies a trace's times: 4 is a quarter of the rate.", least=0, most=1e9, needs="trace"),
    ] = 1.0


@dataclass(kw_only=True)
class Options(ServerOptions, RequestOptions, _Choices):
    """All that decides a result but the allocator. `--help` lists the fields of the last base first."""

    long_prefill_token_threshold: Annotated[
        int, About("The longest chunk while other requests are present; 0 for no limit.", least=0)
    ] = 0
    watermark: Annotated[
        float, About("The share of the pool that an admission must leave.", least=0, most=1)
    ] = 0.0
    scheduler_reserve_full_isl: Annotated[
        bool, About("Admit a request only if its whole prompt fits, not just its first chunk.")
    ] = True
    num_speculative_tokens: Annotated[
        int, About("Tokens that the draft proposes in a step.", most=256, needs="speculative_model")
    ] = 3
    acceptance_rate: Annotated[
        float,
        About(
            "The chance that the next draft token is accepted.", least=0, most=1, needs="speculative_model"
        ),
    ] = 0.7
    step_time: Annotated[
        float | None, About("Fixed seconds a step, in place of the timing model.", least=1e-6, most=1e6)
    ] = None


@dataclass(kw_only=True)
class RunOptions(Options, _OneAllocator):
    out: Annotated[
        File | None,
        About("A folder for summary.json, requests.csv and timeline.csv.", metavar="DIR"),
    ] = None
    progress: Annotated[bool, _PROGRESS] = True


@dataclass(kw_only=True)
class CompareOptions(Options, _Contenders):
    out: Annotated[File | None, About("A folder for the tables and a figure.", metavar="DIR")] = None
    progress: Annotated[bool, _PROGRESS] = True


@dataclass(frozen=True)
class Option:
    """One option, for code that treats them all alike."""

    name: str
    types: tuple[Any, ...]
    default: Any
    about: About

    @property
    def flag(self) -> str:
        return _flag(self.name)

    def check(self, value: object) -> object:
        """The value as a plain bool, int, float or str, or an `InputError`."""
        if value is None and self.default is None:
            return None
        if self.about.repeats:
            values = list(value) if isinstance(value, list | tuple) else [value]
            return [self._check_text(each) for each in values] or None
        if bool in self.types:
            if value not in (True, False):
                raise InputError(f"{self.flag} must be True or False, not {value!r}.")
            return bool(value)
        if int in self.types or float in self.types:
            return self._check_number(value)
        return self._check_text(value)

    def _check_text(self, value: object) -> str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise InputError(f"{self.flag} must be a name or a path, not {value!r}.")
        return text

    def _check_number(self, value: Any) -> int | float:
        least, most, whole = self.about.least, self.about.most, int in self.types
        if isinstance(value, str) and str in self.types:
            try:
                value = parse_size(value)
            except InputError as error:
                raise InputError(f"{self.flag}: {error}") from None
        in_range = (
            isinstance(value, Real) and not isinstance(value, bool) and not value < least and value <= most
        )
        if not in_range or (whole and value != math.floor(value)):
            kind = (
                f"a whole number from {least:,} to {most:,}"
                if whole
                else f"a number from {least:g} to {most:g}"
            )
            raise InputError(f"{self.flag} must be {kind}, not {value!r}.")
        return int(value) if whole else float(value)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def describe(options: type[Checked]) -> list[Option]:
    described = []
    for field in fields(options):
        hint, about = get_args(field.type)
        described.append(Option(field.name, get_args(hint) or (hint,), field.default, about))
    return described

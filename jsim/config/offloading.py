"""The options of the offload tier, a second prefix cache in host memory."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BeforeValidator

from jsim.config.limits import MAX_POOL_BYTES
from jsim.config.schema import File, Heading, OptionSet, OrObject, Plugin
from jsim.config.validation import Between, Count, Switch, checked_as, expects
from jsim.units import parse_size

GIB = 1 << 30
_MOST_GIB = MAX_POOL_BYTES // GIB
_SIZE = "kv_offloading_size"


def _in_gib(value: object) -> object:
    """A float holds any whole number of bytes exactly."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return parse_size(value) / GIB


_Gib = Annotated[
    float | str,
    checked_as(Annotated[float, Between(0, _MOST_GIB)]),
    BeforeValidator(_in_gib),
    expects(f"a number of GiB from 0 to {_MOST_GIB:,}, or a size with its unit, such as 512MiB or 100GB"),
]
_BlockSize = Annotated[Count | Literal["large-page"], expects("a number of tokens, or large-page")]


class OffloadingOptions(OptionSet):
    kv_offloading_size: _Gib | None = Heading.OFFLOADING.option(
        "Keep prefixes in so much host (CPU) memory too, for each replica over all its GPUs. A bare number "
        "is GiB, and 0 is none. With --prefill-replicas only those offload.",
        metavar="SIZE",
    )
    kv_offloading_block_size: _BlockSize | None = Heading.OFFLOADING.option(
        "The tokens that the host stores and evicts as one: a multiple of --block-size, which is rounded up "
        "to whole pages, or large-page for as many as fill one of those. By default one page's.",
        metavar="TOKENS",
        needs=_SIZE,
    )
    kv_offloading_policy: OrObject[File, Plugin] = Heading.OFFLOADING.option(
        "What the host evicts first: vLLM's lru or arc, another eviction order, or a plug-in's file.",
        default="lru",
        metavar="NAME",
        needs=_SIZE,
    )
    kv_offloading_prompt_only: Switch = Heading.OFFLOADING.option(
        "Store only prompts, and no output tokens.", default=True, needs=_SIZE
    )
    kv_offloading_bandwidth: Annotated[float, Between(1e-6, 1e9)] | None = Heading.OFFLOADING.option(
        "How fast each GPU copies to or from the host, in place of its profile's rates. Each copy still "
        "takes the profile's fixed time too.",
        metavar="GB_PER_S",
        needs=_SIZE,
    )
    transfer_steps: Count | None = Heading.OFFLOADING.option(
        "Let every load and store end this many steps after the one that it began in, in place of the "
        "predicted time.",
        needs=_SIZE,
        excludes="kv_offloading_bandwidth",
    )

    @property
    def offloading_bytes(self) -> int:
        return round(float(self.kv_offloading_size or 0) * GIB)

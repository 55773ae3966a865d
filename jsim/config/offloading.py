"""The options of the offload tier, a second prefix cache in host memory."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from jsim.config.limits import MAX_TOKENS
from jsim.config.schema import File, Heading, OptionSet, OrObject, Plugin
from jsim.config.validation import Between, Count, Switch

_SIZE = "kv_offloading_size"


class OffloadingOptions(OptionSet):
    kv_offloading_size: Annotated[float | str, BeforeValidator(str)] | None = Heading.OFFLOADING.option(
        "Keep prefixes in so much host memory too, for each replica. A bare number is GiB.", metavar="SIZE"
    )
    kv_offloading_block_size: Annotated[int, Between(most=MAX_TOKENS)] | Literal["large-page"] | None = (
        Heading.OFFLOADING.option(
            "The tokens that are stored and evicted as one. By default a page's.",
            metavar="TOKENS",
            needs=_SIZE,
        )
    )
    kv_offloading_policy: OrObject[File, Plugin] = Heading.OFFLOADING.option(
        "What the host evicts first: lru, arc, or any eviction order.",
        default="lru",
        metavar="NAME",
        needs=_SIZE,
    )
    kv_offloading_prompt_only: Switch = Heading.OFFLOADING.option(
        "Store only prompts, and no output tokens.", default=True, needs=_SIZE
    )
    kv_offloading_bandwidth: Annotated[float, Between(1e-6, 1e9)] | None = Heading.OFFLOADING.option(
        "How fast each GPU copies to or from the host.", metavar="GB_PER_S", needs=_SIZE
    )
    transfer_steps: Count | None = Heading.OFFLOADING.option(
        "Let every copy end this many steps after the one that it began in, in place of the predicted time.",
        needs=_SIZE,
        excludes="kv_offloading_bandwidth",
    )

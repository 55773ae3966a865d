"""The options that say how many replicas there are, and which of them serves a request."""

from typing import Annotated

from jsim.config.limits import MAX_REPLICAS
from jsim.config.model import Gpus
from jsim.config.schema import File, Heading, OptionSet, OrObject, Plugin
from jsim.config.validation import Between

ROUTER = (
    "Which replica serves a request: round-robin, random, least-loaded, session, prefix (llm-d's scoring), "
    "kv-aware (Dynamo's cost), or a plug-in's file. Settings follow a colon: prefix:index=precise."
)


class FleetOptions(OptionSet):
    replicas: Annotated[int, Between(most=MAX_REPLICAS)] = Heading.FLEET.option(
        "How many copies of the server to run. With --prefill-replicas, these are the ones that decode.",
        default=1,
    )
    router: OrObject[File, Plugin] = Heading.FLEET.option(ROUTER, default="round-robin", metavar="NAME")
    prefill_replicas: Annotated[int, Between(0, MAX_REPLICAS)] | None = Heading.FLEET.option(
        "How many more replicas to run that only compute prompts, and send the cache to one that decodes. "
        "--router then chooses among these."
    )
    prefill_tp: Gpus | None = Heading.FLEET.option(
        "The GPUs of each prefill replica. By default --tp.", needs="prefill_replicas"
    )
    decode_router: OrObject[File, Plugin] = Heading.FLEET.option(
        "As --router, for the replicas that decode.",
        default="least-loaded",
        metavar="NAME",
        needs="prefill_replicas",
    )
    link_bandwidth: Annotated[float, Between(1e-6, 1e9)] = Heading.FLEET.option(
        "How fast each GPU sends or receives a cache. The default is that of 400 Gb/s InfiniBand.",
        default=50.0,
        metavar="GB_PER_S",
        needs="prefill_replicas",
    )

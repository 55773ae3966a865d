"""The options of `jsim size`."""

from jsim.config.commands import ALLOCATOR, Options
from jsim.config.experiments import (
    AnswerOptions,
    LatencyTargets,
    SeveralAllocators,
    SeveralRouters,
    WorkerOptions,
)
from jsim.config.fleet import ROUTER
from jsim.config.schema import Axes, Heading


class SizeOptions(LatencyTargets, Options, AnswerOptions, WorkerOptions):
    vary: Axes | None = Heading.OWN.option(
        "A setting in which the candidates differ, with its values: gpu=h100,h200, tp=2,4, "
        "router=round-robin,kv-aware or any other axis of a sweep. Repeat it for every combination.",
        metavar="NAME=V1,V2",
    )
    alloc: SeveralAllocators = Heading.ALLOCATOR.option(
        f"{ALLOCATOR} Repeat it for several candidates. The default is jenga, but vllm with --engine, "
        "--serve or --startup-log."
    )
    router: SeveralRouters = Heading.FLEET.option(  # type: ignore[assignment]
        f"{ROUTER} Repeat it for several candidates.", default="round-robin", metavar="NAME"
    )
    replicas: int = Heading.FLEET.option("This is what jsim size finds, so leave it out.", default=1)

    def _check_needs(self) -> None:
        """An option may need one that is varied, so each candidate's are checked by themselves."""
        self._require_target()

"""The options of `jsim size`."""

from jsim.config.commands import ALLOCATOR, Options
from jsim.config.experiments import SeveralAllocators, SeveralRouters, TargetSeconds, WorkerOptions
from jsim.config.fleet import ROUTER
from jsim.config.schema import Axes, Heading
from jsim.errors import InputError


class SizeOptions(Options, WorkerOptions):
    ttft_p99: TargetSeconds | None = Heading.OWN.option(
        "The time to the first token that 99% of requests must meet.", metavar="SECONDS"
    )
    tpot_p99: TargetSeconds | None = Heading.OWN.option(
        "The time per output token that 99% of requests must meet.", metavar="SECONDS"
    )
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

    @property
    def targets_s(self) -> dict[str, float]:
        """The most seconds at the 99th percentile, by the latency's name in a summary."""
        limits = {"ttft_s": self.ttft_p99, "tpot_s": self.tpot_p99}
        return {name: most for name, most in limits.items() if most}

    def _check_needs(self) -> None:
        """An option may need one that is varied, so each candidate's are checked by themselves."""
        if not self.targets_s:
            raise InputError("give a target: --ttft-p99, --tpot-p99 or both, in seconds.")

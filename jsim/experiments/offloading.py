"""From options to a replica's offload tier and its link to the host."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from jsim.allocators.registry import EVICTION_ORDERS
from jsim.cache.offload.registry import TierPolicySpec
from jsim.config.offloading import OffloadingOptions
from jsim.errors import InputError
from jsim.experiments.server import Server
from jsim.timing.profile import BASES, HOST_LINK, Term
from jsim.units import BYTES_PER_GB, ps_of, round_up

if TYPE_CHECKING:
    from jsim.sim.offloading import Offloading


@dataclass(frozen=True)
class HostTier:
    """What the options ask for, with where its link's figures come from."""

    options: OffloadingOptions
    gpus: int
    policy: TierPolicySpec
    load: Term
    store: Term

    @classmethod
    def of(cls, options: OffloadingOptions, server: Server) -> Self | None:
        """A bad policy or block size is refused even where the size is 0."""
        policy = TierPolicySpec.parse(str(options.kv_offloading_policy), EVICTION_ORDERS)
        _check_block_size(options.kv_offloading_block_size, server.args.block_size)
        if not options.kv_offloading_size:
            return None
        terms = [server.profile.term(name) for name in HOST_LINK]
        if rate := options.kv_offloading_bandwidth:
            terms = [replace(term, curve=replace(term.curve, gb_per_s=rate)) for term in terms]
        return cls(options, server.deployment.parallelism.gpus, policy, *terms)

    @property
    def offloading(self) -> "Offloading":
        from jsim.cache.offload.tier import TierConfig
        from jsim.sim.offloading import Offloading

        options = self.options
        tier = TierConfig(
            size_bytes=options.offloading_bytes,
            gpus=self.gpus,
            block_size=options.kv_offloading_block_size,
            policy=self.policy,
            prompt_only=options.kv_offloading_prompt_only,
        )
        return Offloading(
            tier=tier,
            load_bytes_per_s=self.load.curve.gb_per_s * BYTES_PER_GB,
            store_bytes_per_s=self.store.curve.gb_per_s * BYTES_PER_GB,
            load_copy_ps=ps_of(self.load.curve.copy_us),
            store_copy_ps=ps_of(self.store.curve.copy_us),
            transfer_steps=options.transfer_steps,
        )

    def describe(self) -> dict[str, Any]:
        """For a result. The link is each GPU's own, and None if `transfer_steps` stands in for it."""
        options = self.options
        return {
            "size_bytes": options.offloading_bytes,
            "policy": self.policy.describe(),
            "prompt_only": options.kv_offloading_prompt_only,
            "transfer_steps": options.transfer_steps,
            "link": None if options.transfer_steps else self._describe_link(),
        }

    def _describe_link(self) -> dict[str, Any]:
        """`basis` is of the profile's figures, and so only of the fixed times if the rate was given."""
        return {
            "load_gb_per_s": self.load.curve.gb_per_s,
            "store_gb_per_s": self.store.curve.gb_per_s,
            "load_copy_us": self.load.curve.copy_us,
            "store_copy_us": self.store.curve.copy_us,
            "rate_given": self.options.kv_offloading_bandwidth is not None,
            "basis": max(self.load.basis, self.store.basis, key=BASES.index),
            "source": " ".join(dict.fromkeys((self.load.source, self.store.source))),
        }


def _check_block_size(tokens: int | str | None, block_size: int) -> None:
    if isinstance(tokens, int) and tokens % block_size:
        raise InputError(
            f"--kv-offloading-block-size {tokens} is not a multiple of --block-size, which is {block_size}. "
            f"Try {round_up(tokens, block_size)}."
        )

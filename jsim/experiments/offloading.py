"""From options to a replica's offload tier and its link."""

from jsim.cache.offload.registry import TierPolicySpec
from jsim.cache.offload.tier import TierConfig
from jsim.config.offloading import OffloadingOptions
from jsim.experiments.server import Server
from jsim.sim.offloading import Offloading
from jsim.units import parse_size, ps_of


def offloading_of(options: OffloadingOptions, server: Server) -> Offloading | None:
    if not (size := str(options.kv_offloading_size or "")):
        return None
    tier = TierConfig(
        size_bytes=parse_size(size + "GiB" * size[-1].isdigit()),
        gpus=server.deployment.parallelism.gpus,
        block_size=options.kv_offloading_block_size,
        policy=TierPolicySpec.parse(str(options.kv_offloading_policy)),
        prompt_only=options.kv_offloading_prompt_only,
    )
    rate = (options.kv_offloading_bandwidth or 51.7) * 1e9
    return Offloading(
        tier=tier,
        load_bytes_per_s=rate,
        store_bytes_per_s=rate,
        copy_ps=ps_of(3.3),
        transfer_steps=options.transfer_steps,
    )

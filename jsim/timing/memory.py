"""What vLLM keeps on a GPU besides the KV cache. docs/engine.md explains the sum.

These sizes are read from vLLM's start-up logs:

    non-torch memory        logs of 0.16, 0.17 and 0.19
    communication buffers   logs of two and four H100s; those of the A100 and the RTX A6000 show none
    CUDA graphs             the median of the estimates that 0.19 logs, which range from 0.7 to 2.1 times it
    the sampler             the logged peaks up to 0.28, in bytes for each logit

The activation peak of a vision model under the engine of 2024 is rough. For 128 sequences of
Llama-3.2-11B-Vision on an H100 of 96 GB, a user reported a pool of 5.5 GiB, where this gives 10 to 16 GiB,
depending on the release and the token budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jsim.config.engine_args import EngineArgs
from jsim.models.deployment import Deployment
from jsim.models.parallelism import has_experts
from jsim.timing.activations import activation_peak
from jsim.timing.graphs import graph_bytes
from jsim.timing.profile import Profile

_GIB = 1 << 30

# As logged on H100s. The first two exist before vLLM's first measurement, and so are not subtracted.
_CUDA_CONTEXT_BYTES = _GIB // 2
_NCCL_BYTES = _GIB
_COMMUNICATION_BYTES = int(1.85 * _GIB)

_NVLINK_4_GB_PER_S = 900
"""Only GPUs with this link or a later one have shown buffers for communication."""

# From vLLM's source.
_LEAST_MARGIN_BYTES, _MARGIN_OF_PEAK = _GIB, 0.75


@dataclass(frozen=True)
class Footprint:
    """The terms of the pool's sum, on one GPU."""

    memory_bytes: int
    allowed_bytes: int
    """The share of it that the server may use."""
    weights_bytes: int
    activations_bytes: int
    activations_peak_in: str
    runtime_bytes: int
    """vLLM's "non-torch memory", but for the next."""
    communication_bytes: int
    cuda_graphs_bytes: int
    margin_bytes: int
    """What an extensible cache cannot have of `allowed_bytes`, or leaves free for safety."""

    @property
    def working_bytes(self) -> int:
        """All but the weights."""
        held = self.runtime_bytes + self.communication_bytes + self.cuda_graphs_bytes
        return self.activations_bytes + held + self.margin_bytes

    @property
    def pool_bytes(self) -> int:
        """It may be negative."""
        return self.allowed_bytes - self.weights_bytes - self.working_bytes


def footprint(deployment: Deployment, profile: Profile, args: EngineArgs) -> Footprint:
    allowed, peak = int(profile.memory_bytes * args.gpu_memory_utilization), activation_peak(deployment, args)
    safe = free_at_start(deployment, profile) - max(
        _LEAST_MARGIN_BYTES, int(_MARGIN_OF_PEAK * peak.size_bytes)
    )
    communicates = _has_peers(deployment) and profile.sheet.link_gb_per_s >= _NVLINK_4_GB_PER_S
    counts_graphs = args.release.subtracts_cuda_graphs and not args.enforce_eager
    return Footprint(
        memory_bytes=profile.memory_bytes,
        allowed_bytes=allowed,
        weights_bytes=deployment.weights_bytes,
        activations_bytes=peak.size_bytes,
        activations_peak_in=peak.stage,
        runtime_bytes=int(args.release.non_torch_gib * _GIB),
        communication_bytes=_COMMUNICATION_BYTES if communicates else 0,
        cuda_graphs_bytes=graph_bytes(deployment, args.max_num_seqs) if counts_graphs else 0,
        margin_bytes=max(0, allowed - safe) if args.enable_extensible_kv_cache else 0,
    )


def in_turns(each: Sequence[Footprint]) -> Footprint:
    """Of models that take turns in one process. Only one step runs at a time, so they share its working
    memory; but each keeps its weights and its CUDA graphs."""
    return replace(
        max(each, key=lambda used: used.activations_bytes),
        weights_bytes=sum(used.weights_bytes for used in each),
        cuda_graphs_bytes=sum(used.cuda_graphs_bytes for used in each),
    )


def free_at_start(deployment: Deployment, profile: Profile) -> int:
    """On a GPU that nothing else uses."""
    return profile.memory_bytes - _CUDA_CONTEXT_BYTES - (_NCCL_BYTES if _has_peers(deployment) else 0)


def _has_peers(deployment: Deployment) -> bool:
    """Whether other GPUs have a share of its layers. The ranks of a model without experts are apart."""
    return deployment.gpus > 1 or (deployment.parallelism.data > 1 and has_experts(deployment.whole))

"""Executors that predict a step's duration and run nothing."""

from dataclasses import replace
from functools import cache

from jsim.models.blocks import LatentAttention
from jsim.models.deployment import Deployment
from jsim.models.model import BF16_BYTES, Kind, LayerGroup, Model
from jsim.models.weights import shape_of
from jsim.policies.kinds import policies_for
from jsim.step import Chunk, Decodes, Executor, Kernel, Mapping, Step
from jsim.timing.costs import DenseCost, group_cost
from jsim.timing.profile import MappingTimes, Profile
from jsim.units import PS_PER_S, PS_PER_US

_PAGED = Kernel()


class FixedTime:
    """Every step takes the same time."""

    def __init__(self, seconds: float) -> None:
        self._step_ps = round(seconds * PS_PER_S)

    def execute(self, step: Step) -> int:
        return self._step_ps

    def slowdown_ps(self, decodes: Decodes) -> int:
        return 0


class OperatorTime:
    """A step is the sum of its operators on one GPU, corrected for the engine around them.

    Attention reads what the model's layers need, whatever else the allocator holds. Each term is rounded
    to whole picoseconds by itself, so a decode step's time is exactly linear in the tokens that it reads.
    """

    def __init__(self, model: Model, profile: Profile, gpus: int = 1, kernel: Kernel = _PAGED) -> None:
        self._mapping = profile.mapping
        self._scale = profile.engine.scale
        self._policies = policies_for(model.groups)
        self._costs = [group_cost(group, profile, profile.factors(kernel)) for group in model.groups]
        self._dense = dense = DenseCost(model, profile, gpus)
        self._decode_floor_ps = self._ps(sum(cost.decode_floor_us for cost in self._costs))
        self._sequence_ps = self._ps(sum(cost.sequence_us for cost in self._costs))
        self._read_ps = [self._ps(cost.read_us) for cost in self._costs]
        self._dense_ps = cache(lambda tokens: self._ps(dense.layers_us(tokens)))
        self._head_ps = cache(lambda rows: self._ps(dense.head_us(rows)))
        # A negative offset is not to outweigh the step of a toy model.
        self._offset_ps = max(round(profile.engine.offset_us * PS_PER_US), -self._dense_ps(1) // 2)

    def execute(self, step: Step) -> int:
        decodes = tokens = logits = step.lockstep.size
        total = self._reads_ps(step.lockstep.reads)
        prefills = []
        for chunk in step.chunks:
            request, start, end = chunk
            if chunk.is_decode:
                decodes, tokens, logits = decodes + 1, tokens + end - start, logits + end - start
                total += self._reads_ps([policy.of(request).reads(start, end) for policy in self._policies])
            elif end > request.text_start:
                prefills.append(Chunk(request, max(start, request.text_start), end))
                tokens, logits = tokens + end - prefills[-1].start, logits + 1
        if decodes:
            total += self._decode_floor_ps + decodes * self._sequence_ps
        if prefills:
            pairs = zip(self._costs, self._policies, strict=True)
            total += self._ps(sum(cost.prefill_us(policy, prefills) for cost, policy in pairs))
        if step.images:
            total += self._ps(self._dense.encoder_us([image.tokens for image in step.images]))
        if tokens:
            total += self._offset_ps + self._dense_ps(tokens) + self._head_ps(logits)
        return _stalled(total, step.mapping, self._mapping) if step.mapping else total

    def slowdown_ps(self, decodes: Decodes) -> int:
        return self._reads_ps(decodes.growth)

    def _reads_ps(self, reads: list[int]) -> int:
        return sum(map(int.__mul__, self._read_ps, reads))

    def _ps(self, operators_us: float) -> int:
        return round(operators_us * self._scale * PS_PER_US)


class DraftAndVerify:
    """The draft model takes a forward pass for each token that it proposes; the target checks them in one."""

    def __init__(self, target: Executor, draft: Executor, mapping: MappingTimes) -> None:
        self._mapping = mapping
        self._target = target
        self._draft = draft

    def execute(self, step: Step) -> int:
        mapping, step = step.mapping, replace(step, mapping=None)
        guesses = [chunk._replace(end=chunk.start + 1) for chunk in step.chunks if chunk.is_decode]
        prefills = [chunk for chunk in step.chunks if not chunk.is_decode]
        total = self._target.execute(step) + self._draft.execute(
            replace(step, chunks=guesses + prefills, images=[])
        )
        passes = max((end - request.num_tokens for request, _, end in step.chunks), default=0)
        if passes > 1:
            total += (passes - 1) * self._draft.execute(replace(step, chunks=guesses, images=[]))
        return _stalled(total, mapping, self._mapping) if mapping else total


def _stalled(compute_ps: int, mapping: Mapping, times: MappingTimes) -> int:
    """Background calls really overlap the step before. This one stands in for it."""
    blocking, background = (round(times.time_us(calls) * PS_PER_US) for calls in mapping)
    return blocking + max(compute_ps, background)


def predictor_for(
    deployment: Deployment, profile: Profile, kernel: Kernel = _PAGED
) -> OperatorTime | DraftAndVerify:
    target = OperatorTime(deployment.target, profile, deployment.gpus, kernel)
    if not deployment.draft:
        return target
    return DraftAndVerify(
        target, OperatorTime(deployment.draft, profile, deployment.gpus, kernel), profile.mapping
    )


def estimated_terms(deployment: Deployment) -> list[str]:
    """The parts of a step whose cost is reasoned, not fitted."""
    groups, shapes = deployment.groups, [shape_of(model) for model in deployment.models]
    present = {
        "experts": any(mlp.experts > 1 for shape in shapes for mlp in shape.mlps),
        "quantized weights": any(shape.quantization != "none" for shape in shapes),
        "fp8 KV": any(map(_has_narrow_kv, groups)),
        "latent attention": any(isinstance(group.mixer, LatentAttention) for group in groups),
        "state layers": any(group.kind is Kind.STATE for group in groups),
        "vision encoder": any(shape.encoder for shape in shapes),
        "all-reduce": deployment.gpus > 1,
        "speculative decoding": deployment.draft is not None,
    }
    return [term for term, found in present.items() if found]


def _has_narrow_kv(group: LayerGroup) -> bool:
    return 0 < group.bytes_per_token < getattr(group.mixer, "token_elements", 0) * BF16_BYTES

"""Executors that predict a step's duration and run nothing."""

from functools import cache

from jsim.models.model import Model
from jsim.policies.kinds import policy_for
from jsim.step import Chunk, Decodes, Step
from jsim.timing.profile import Profile
from jsim.units import PS_PER_S, PS_PER_US


class FixedTime:
    """Every step takes the same time."""

    def __init__(self, seconds: float) -> None:
        self._step_ps = round(seconds * PS_PER_S)

    def execute(self, step: Step) -> int:
        return self._step_ps

    def slowdown_ps(self, decodes: Decodes) -> int:
        return 0


class OperatorTime:
    """A step is the sum of its operators, corrected for the engine around them.

    Attention reads what the model's layers need, whatever else the allocator holds. Each term is rounded
    to whole picoseconds by itself, so a decode step's time is exactly linear in the tokens that it reads.
    """

    def __init__(self, model: Model, profile: Profile) -> None:
        assert model.shape is not None
        self._shape = shape = model.shape
        self._profile = profile
        self._layers = model.layers
        self._groups = [(group.layers, policy_for(group)) for group in model.groups]
        self._decode_floor_ps = self._ps(model.layers * profile.decode.floor_us)
        self._sequence_ps = self._ps(model.layers * profile.decode.sequence_us(shape))
        self._read_ps = [self._ps(group.layers * profile.decode.token_us(shape)) for group in model.groups]
        self._dense_ps = cache(self._price_dense)
        self._head_ps = cache(self._price_head)
        # A negative offset is not to outweigh the step of a toy model.
        self._offset_ps = max(round(profile.engine.offset_us * PS_PER_US), -self._dense_ps(1) // 2)

    def execute(self, step: Step) -> int:
        decodes = tokens = step.lockstep.size
        total = self._offset_ps + self._reads_ps(step.lockstep.reads)
        prefills = []
        for chunk in step.chunks:
            _, start, end = chunk
            tokens += end - start
            if chunk.is_decode:
                decodes += 1
                total += self._reads_ps([end - policy.first_needed(start) for _, policy in self._groups])
            else:
                prefills.append(chunk)
        if decodes:
            total += self._decode_floor_ps + decodes * self._sequence_ps
        if prefills:
            total += self._prefill_ps(prefills)
        return total + self._dense_ps(tokens) + self._head_ps(decodes + len(prefills))

    def slowdown_ps(self, decodes: Decodes) -> int:
        return self._reads_ps(decodes.growth)

    def _reads_ps(self, reads: list[int]) -> int:
        return sum(map(int.__mul__, self._read_ps, reads))

    def _prefill_ps(self, chunks: list[Chunk]) -> int:
        total_us = 0.0
        for layers, policy in self._groups:
            sizes = [(end - start, policy.visible_pairs(start, end)) for _, start, end in chunks]
            most_keys = max(end - policy.first_needed(end - 1) for _, _, end in chunks)
            total_us += layers * self._profile.prefill.time_us(self._shape, sizes, most_keys)
        return self._ps(total_us)

    def _price_dense(self, tokens: int) -> int:
        gemms = sum(self._profile.gemm.time_us(tokens, *matrix) for matrix in self._shape.layer_matrices)
        return self._ps(self._layers * (gemms + self._profile.elementwise.time_us(self._shape, tokens)))

    def _price_head(self, sequences: int) -> int:
        shape = self._shape
        return self._ps(self._profile.gemm.time_us(sequences, shape.vocab_size, shape.hidden_size))

    def _ps(self, operators_us: float) -> int:
        return round(operators_us * self._profile.engine.scale * PS_PER_US)

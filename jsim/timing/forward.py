"""The operators of one forward pass of one model, on one GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import mul

from jsim.models.blocks import TokenMixer
from jsim.models.model import Model
from jsim.policies.kinds import policies_for
from jsim.request import Chunk, Request
from jsim.timing.costs import Decoding, Prefill, attention_term, group_cost
from jsim.timing.curves.paging import KernelFactors
from jsim.timing.dense import DenseCost
from jsim.timing.executor import Step
from jsim.timing.profile import Terms
from jsim.units import PS_PER_US

_RECENT = 1024


@dataclass(slots=True)
class Operators:
    tokens: int
    time_ps: int
    """Of all of them, each as if it ran alone."""
    arithmetic_ps: int
    """How long it keeps the tensor cores busy: by images, chunks' attention, and GEMMs beyond one token's."""
    prefill_ps: int
    """The part of their time that the chunks of prompts add."""
    encoder_ps: int


class ForwardPass:
    """Attention reads what the model's layers read, whatever else the allocator holds.

    Each term is rounded to whole picoseconds by itself, so a decode step's time is exactly linear in the
    tokens that it reads.
    """

    def __init__(
        self,
        model: Model,
        first_group: int,
        terms: Terms,
        gpus: int,
        kernels: Sequence[KernelFactors],
        scale: float,
    ) -> None:
        """`kernels` has the factors of all the deployment's layer groups, a draft's after the target's."""
        self._groups = slice(first_group, first_group + len(model.groups))
        self._terms, self._scale = terms, scale
        self._policies = policies_for(model.groups)
        self._costs = [
            group_cost(group, policy, terms, kernel)
            for group, policy, kernel in zip(model.groups, self._policies, kernels[self._groups], strict=True)
        ]
        self._mixed = attention_term("mixed", model.groups)
        self._attention_layers = sum(
            each.layers for each in model.groups if isinstance(each.mixer, TokenMixer)
        )
        self._dense = dense = DenseCost(model, terms, gpus)
        self.blocks, self.expert_layers = dense.blocks, dense.expert_layers
        self._dense_ps, self._gemms_us = cache(self._layers_ps), cache(dense.gemms_us)
        self._head_ps = cache(lambda rows: self._ps(dense.head_us(rows)))
        self._first_chunk = cache(lambda tokens: self._prefills([Chunk(Request(0, tokens), 0, tokens)]))
        self._decode_ps = cache(self._decode_line)
        self._hit_ps = lru_cache(_RECENT)(self._hit_time_ps)

    def operators(self, step: Step) -> Operators:
        decodes = step.decodes.size
        tokens = logits = decodes * (1 + step.decodes.drafted)
        reads, context, prefills = step.decodes.reads[self._groups], step.decodes.tokens, []
        longest = step.decodes.longest
        for chunk in step.chunks:
            request, start, end = chunk
            if chunk.is_decode:
                decodes, tokens, logits = decodes + 1, tokens + end - start, logits + end - start
                context += end
                for group, policy in enumerate(self._policies):
                    reads[group] += policy.of(request).reads(start, end)
                if not longest or (end, longest.request.id) > (longest.end, request.id):
                    longest = chunk
            elif end > request.text_start:
                prefills.append(
                    chunk if start >= request.text_start else chunk._replace(start=request.text_start)
                )
                tokens, logits = tokens + end - prefills[-1].start, logits + 1
        total = arithmetic = saved = reading = prefill_ps = encoder_ps = 0
        if decodes:
            fixed_ps, read_ps, context_ps = self._decode_ps(decodes)
            reading = sum(map(mul, read_ps, reads))
            if step.reread_bytes:
                saved = self._saved_ps(step.reread_bytes, decodes, reading)
            total = fixed_ps + reading - saved + context_ps * context
            if logits > decodes + len(prefills):  # a draft's tokens are checked with one read of the cache
                total = round(total * self._terms["verify"].factor)
        if prefills:
            request, start, end = prefills[0]
            is_plain = len(prefills) == 1 and not (start or request.images)
            costs, prefill_ps, arithmetic = self._first_chunk(end) if is_plain else self._prefills(prefills)
            total += prefill_ps
            if longest:
                from_memory = 1 - saved / reading if saved else 1
                mixing_us = 0.0
                for group, cost in enumerate(self._costs):
                    if tiles := costs[group].tiles:
                        mixing_us += cost.mixing_us(
                            Decoding(decodes, reads[group], longest, from_memory), tiles
                        )
                total = round((total + self._ps(mixing_us)) * self._terms[self._mixed].factor)
        if step.images:
            encoder_us, arithmetic_us = self._dense.images_us([image.tokens for image in step.images])
            encoder_ps = self._ps(encoder_us)
            total, arithmetic = total + encoder_ps, arithmetic + self._ps(arithmetic_us)
        if not tokens:
            return Operators(0, total, 0, 0, encoder_ps)
        dense_ps, gemms_ps = self._dense_ps(tokens)
        if prefills:
            prefill_ps += dense_ps - self._dense_ps(decodes or 1)[0]
        total += dense_ps + self._head_ps(logits)
        return Operators(tokens, total, arithmetic + gemms_ps, prefill_ps, encoder_ps)

    def reading_ps(self, step: Step) -> int:
        """What a step that only has `decodes` takes more than if they had nothing to read."""
        decodes = step.decodes
        _, read_ps, context_ps = self._decode_ps(decodes.size)
        reading = sum(map(mul, read_ps, decodes.reads))
        if step.reread_bytes:
            reading -= self._saved_ps(step.reread_bytes, decodes.size, reading)
        return reading + context_ps * decodes.tokens

    def slowdown_ps(self, step: Step) -> int | None:
        """How much longer each such step takes than the one before.

        None if that varies, because the batch shares more than it reads, as in sparse attention.
        """
        size, reads, growth = step.decodes.size, step.decodes.reads, step.decodes.growth
        _, read_ps, context_ps = self._decode_ps(size)
        if step.reread_bytes and self._hit_ps(step.reread_bytes, size) > sum(map(mul, read_ps, reads)):
            return None
        return sum(map(mul, read_ps, growth)) + context_ps * size

    def _saved_ps(self, reread_bytes: int, decodes: int, reading_ps: int) -> int:
        hit_ps = self._hit_ps(reread_bytes, decodes)
        return round((1 - self._terms.factor("shared_prefix")) * min(hit_ps, reading_ps))

    def _hit_time_ps(self, reread_bytes: int, decodes: int) -> int:
        """What the reads that the L2 cache serves would take without it."""
        hit = self._terms["shared_prefix"].hit_bytes(reread_bytes, (decodes - 1) * self._attention_layers)
        return self._ps(hit / self._terms["decode"].bytes_per_us)

    def _layers_ps(self, tokens: int) -> tuple[int, int]:
        """All but their mixers, and the arithmetic in that."""
        gemms_us = self._gemms_us(tokens)
        return self._ps(gemms_us + self._dense.others_us(tokens)), self._ps(gemms_us - self._gemms_us(1))

    def _prefills(self, chunks: Sequence[Chunk]) -> tuple[list[Prefill], int, int]:
        """Of each layer group, their time together, and the arithmetic in that."""
        costs, time_us, arithmetic_us = [], 0.0, 0.0
        for cost in self._costs:
            costs.append(own := cost.prefill(chunks))
            time_us, arithmetic_us = time_us + own.time_us, arithmetic_us + own.arithmetic_us
        return costs, self._ps(time_us), self._ps(arithmetic_us)

    def _decode_line(self, batch: int) -> tuple[int, list[int], int]:
        fixed_us, read_us, context_us = zip(*(cost.decode_us(batch) for cost in self._costs), strict=True)
        return self._ps(sum(fixed_us)), list(map(self._ps, read_us)), self._ps(sum(context_us))

    def _ps(self, operators_us: float) -> int:
        return round(operators_us * self._scale * PS_PER_US)

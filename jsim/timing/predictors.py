"""Executors that predict a step's duration and run nothing."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

from jsim.allocators.base import Allocator
from jsim.allocators.device import DriverCalls, Kernel
from jsim.errors import InputError
from jsim.models.deployment import Deployment
from jsim.models.model import Kind, Model
from jsim.models.weights import shape_of
from jsim.policies.state import CopiedState
from jsim.request import Chunk
from jsim.timing.costs import group_cost
from jsim.timing.curves.paging import HostTime, KernelFactors
from jsim.timing.engine import EngineCost, Serving
from jsim.timing.executor import Decodes, Parts, Step, Trend
from jsim.timing.forward import ForwardPass
from jsim.timing.front_end import FrontEndCost
from jsim.timing.profile import Profile, Terms
from jsim.units import NEVER, PS_PER_S, ps_of

_PAGED = KernelFactors(1.0, 1.0)
_OUT_OF_RANGE = "by the GPU's profile a step takes no time, or for ever. Check its terms' units."
_NO_GRAPH = (
    "some steps decoded over {0:,} tokens, which is the most that a CUDA graph has, and the GPU waited "
    "for the host to launch their kernels. A lower --max-num-seqs may serve more."
)


@dataclass(slots=True)
class _Line:
    """The time of a step in which so many requests only decode."""

    base_ps: int
    """If they had nothing to read, and the GPU never waited."""
    least_ps: int


class FixedTime:
    """Every step takes the same time, and nothing else takes any."""

    front_end, prices_pages = None, False

    def __init__(self, seconds: float) -> None:
        self._step_ps = round(seconds * PS_PER_S)
        self.warnings: list[str] = []

    def execute(self, step: Step) -> int:
        return self._step_ps

    def trend(self, step: Step) -> Trend:
        return Trend(0)

    def describe(self) -> dict[str, Any]:
        return {"step_times": "fixed"}


class OperatorTime:
    """A step is its forward passes, and what the engine and the allocator add around them.

    A draft takes a pass for each token that it proposes, and the target checks them in one. Tokens that are
    looked up take no time to propose.
    """

    def __init__(
        self, deployment: Deployment, profile: Profile, allocator: Allocator | None, serving: Serving
    ) -> None:
        """With no allocator, the kernel is the paged one, and its pages cost nothing."""
        self._terms = terms = Terms(profile)
        kernel, layout = (allocator.kernel, allocator.layout) if allocator else (Kernel(free_pages=True), ())
        self._layout, self._kernel = kernel.layout, _kernel_factors(kernel, terms)
        is_server = not profile.device  # or else it is the harness's, whose `engine` has all that it adds
        power_limit = terms.factor("power_limit") if is_server else 0
        self._engine = engine = EngineCost(terms, serving, shape_of(deployment.whole).vocab_size, power_limit)
        host = HostTime(0, 0) if kernel.free_pages else terms["host"]
        kernels = [self._kernel] * len(deployment.groups)
        if self._layout != "contiguous" and not kernel.free_pages:
            for group in layout:
                size = terms["page_size"].factors(group.block_size)
                if group.block_tables > 1:
                    size = size.times(terms["slab_tables"])
                for index in group.layer_groups:
                    kernels[index] = self._kernel.times(size)
        firsts = accumulate((len(model.groups) for model in deployment.models), initial=0)
        self._target, *self._drafts = [
            ForwardPass(
                _as_run(model, deployment.target), first, terms, deployment.gpus, kernels, engine.scale
            )
            for model, first in zip(deployment.models, firsts, strict=False)
        ]
        self._draft_states = _DraftStates(deployment, terms, self._kernel, engine.scale)
        self._has_draft_states = bool(deployment.num_speculative_tokens) and deployment.target.has(Kind.STATE)
        self._tables_ps = ps_of(host.table_us * sum(group.block_tables for group in layout))
        self._page_ps = ps_of(host.page_us)
        self.prices_pages = self._page_ps > 0
        self._least_page = profile.term("mapping").curve.page_bytes[0]
        self.warnings: list[str] = []
        self.front_end = None
        if serving.api_servers and is_server:
            self.front_end = FrontEndCost(terms["front_end"], [deployment.whole], serving.api_servers)
        self._is_given = kernel.prefill_factor or kernel.decode_factor
        self._is_plain = all(each == _PAGED for each in kernels) and not (self._tables_ps or self._page_ps)
        self._plain = cache(lambda: OperatorTime(deployment, profile, None, serving))
        self._line, self._num_groups = cache(self._decode_line), len(deployment.groups)
        self._full_batch = allocator.setup.max_num_seqs if allocator else 1
        self._spare, self._draft_passes = cache(self._spare_of), deployment.num_speculative_tokens
        self._parts: dict[Chunk, Parts] = {}
        """Of the steps in flight that prefill, by their last chunks."""

    def execute(self, step: Step) -> int:
        try:
            total = self._decodes_ps(step) or self._any_step_ps(step)
        except OverflowError:
            raise InputError(_OUT_OF_RANGE) from None
        if not total:
            raise InputError(_OUT_OF_RANGE)
        return total

    def _decodes_ps(self, step: Step) -> int | None:
        """Of the most common step: one that only has `decodes`, and in which the GPU waits for nothing."""
        if (
            step.chunks
            or step.mapping
            or step.decodes.drafted
            or step.pages * self._page_ps
            or not step.is_queued
        ):
            return None
        line = self._line(step.decodes.size)
        total = line.base_ps + self._target.reading_ps(step)
        return total if total >= line.least_ps else None

    def _decode_line(self, size: int) -> _Line:
        step = self._unread(size)
        kernels_ps, least_ps = self._engine.pass_ps(self._target, self._target.operators(step))
        gpu_ps, host_ps = self._around_ps(step)
        if self._engine.overlaps:
            return _Line(kernels_ps + gpu_ps, max(least_ps + gpu_ps, host_ps))
        return _Line(kernels_ps + gpu_ps + host_ps, least_ps + gpu_ps + host_ps)

    def _any_step_ps(self, step: Step) -> int:
        total = self._pass_ps(self._target, step)
        for draft in self._drafts:
            total += self._draft_ps(draft, step)
        if self._has_draft_states:
            total += self._draft_states.time_ps(step)
        if step.mapping:
            total = self._stalled(total, step.mapping)
        gpu_ps, host_ps = self._around_ps(step)
        total += gpu_ps
        return max(total, host_ps) if self._engine.overlaps and step.is_queued else total + host_ps

    def trend(self, step: Step) -> Trend:
        slowdown_ps = self._target.slowdown_ps(step)
        if slowdown_ps is None or step.pages * self._page_ps or not step.is_queued:
            return Trend(0, steps=1)
        line = self._line(step.decodes.size)
        if (idle_ps := line.least_ps - line.base_ps - self._target.reading_ps(step)) > 0:
            # until the GPU's reads have grown to fill its gaps
            return Trend(0, idle_ps // slowdown_ps + 1 if slowdown_ps else NEVER)
        return Trend(slowdown_ps)

    def parts(self, step: Step, duration_ps: int) -> Parts | None:
        """Where the allocator costs anything, the step is timed again without it."""
        own = self._parts.pop(step.chunks[-1], None) if step.chunks else None
        if self._is_plain and not step.mapping:
            return own
        plain, unmapped = self._plain(), replace(step, mapping=None)
        own_ps = duration_ps if step.chunks or step.mapping else self.execute(step)
        kernel_share = 1 - plain.execute(unmapped) / own_ps
        return (plain.parts(unmapped, duration_ps) or Parts())._replace(kernel_ps=kernel_share * duration_ps)

    def spare_ps(self, step: Step) -> int:
        """Mostly the reading of the weights, as far as a fuller batch would have shared it."""
        size, chunks = step.decodes.size, step.chunks
        tokens = size * (1 + step.decodes.drafted)
        if chunks:
            tokens += sum([end - start for _, start, end in chunks])
        return self._spare(size + len(chunks), tokens)

    def _spare_of(self, requests: int, tokens: int) -> int:
        spare_ps = _over_its_share(self._unread_ps, tokens, self._full_batch * (1 + self._draft_passes))
        for draft in self._drafts:
            pass_ps = partial(self._draft_unread_ps, draft)
            spare_ps += self._draft_passes * _over_its_share(pass_ps, requests, self._full_batch)
        return spare_ps

    def _unread_ps(self, size: int) -> int:
        """Reading the cache costs a request the same in any batch, so it is left out."""
        line = self._line(size)
        return max(line.base_ps, line.least_ps)

    def _draft_unread_ps(self, draft: ForwardPass, size: int) -> int:
        return max(self._engine.pass_ps(draft, draft.operators(self._unread(size))))

    def _unread(self, size: int) -> Step:
        nothing = [0] * self._num_groups
        return Step(Decodes(size, 0, nothing, nothing), (), ())

    def _pass_ps(self, model: ForwardPass, step: Step) -> int:
        operators, engine = model.operators(step), self._engine
        pass_ps, least_ps = engine.pass_ps(model, operators)
        if least_ps > pass_ps:
            pass_ps = least_ps
            if engine.launches_bound(model, operators) and all(chunk.is_decode for chunk in step.chunks):
                self.warnings = [_NO_GRAPH.format(engine.graph_tokens)]
        if (prompts_ps := operators.prefill_ps + operators.encoder_ps) and model is self._target:
            scale = engine.prefill_scale
            scale *= pass_ps / (operators.time_ps + (scale - 1) * prompts_ps)  # as by the power limit
            self._parts[step.chunks[-1]] = Parts(scale * operators.prefill_ps, scale * operators.encoder_ps)
        return pass_ps

    def _around_ps(self, step: Step) -> tuple[int, int]:
        """Besides the passes: on the GPU, and on the host."""
        sequences = step.decodes.size + len(step.chunks)
        gpu_ps, host_ps = self._engine.around_ps(sequences)
        return gpu_ps, host_ps + sequences * self._tables_ps + step.pages * self._page_ps

    def _draft_ps(self, draft: ForwardPass, step: Step) -> int:
        """It sees no images, and what sharing saves is all counted in the target."""
        guesses, prefills, passes = [], [], step.decodes.drafted if step.decodes.size else 0
        for chunk in step.chunks:
            if chunk.is_decode:
                guesses.append(chunk._replace(end=chunk.start + 1))
                passes = max(passes, chunk.end - chunk.start - 1)
            else:
                prefills.append(chunk)
        decodes = step.decodes.guesses or step.decodes
        total = each_ps = self._pass_ps(draft, Step(decodes, guesses + prefills, ()))
        if passes > 1 and prefills:
            each_ps = self._pass_ps(draft, Step(decodes, guesses, ()))
        return total + max(0, passes - 1) * each_ps

    def _stalled(self, compute_ps: int, mapping: DriverCalls) -> int:
        """Background calls really overlap the step before. This one stands in for it."""
        curve = self._terms["mapping" if mapping.blocking.page_bytes >= self._least_page else "mapping_small"]
        blocking, background = (ps_of(curve.time_us(calls)) for calls in mapping)
        return blocking + max(compute_ps, background)

    def describe(self) -> dict[str, Any]:
        """What a result must say of the times predicted so far."""
        told = self._terms.describe()
        if self._layout != "paged" or self._is_given:
            basis = "given" if self._is_given else self._terms.used[self._layout].basis
            told["kernel"] = {"layout": self._layout, **asdict(self._kernel), "basis": basis}
        return told


class _DraftStates:
    """Writing a state after each draft token. A decode reads one and writes one, so that is half a decode."""

    def __init__(self, deployment: Deployment, terms: Terms, kernel: KernelFactors, scale: float) -> None:
        states = [group for group in deployment.target.groups if group.kind is Kind.STATE]
        costs = [group_cost(group, CopiedState(), terms, kernel) for group in states]
        self._decodes_ps = cache(lambda n: ps_of(scale * sum(cost.decode_us(n).fixed_us for cost in costs)))

    def time_ps(self, step: Step) -> int:
        drafted = [chunk.end - chunk.start - 1 for chunk in step.chunks if chunk.is_decode]
        decodes = step.decodes.size + len(drafted)
        tokens = step.decodes.size * step.decodes.drafted + sum(drafted)
        return (self._decodes_ps(decodes + tokens) - self._decodes_ps(decodes)) // 2 if tokens else 0


def _over_its_share(time_ps: Callable[[int], int], size: int, full: int) -> int:
    """How much longer a batch takes than its share of a full one."""
    return max(0, time_ps(size) - time_ps(full) * size // full) if size < full else 0


def _as_run(model: Model, target: Model) -> Model:
    """A draft that has no head computes with the target's. MTP layers take turns, one for each token."""
    if (shape := shape_of(model)).vocab_size:
        return model
    turns = model.mtp_layers or 1
    mlps = tuple(replace(mlp, layers=mlp.layers // turns) for mlp in shape.mlps)
    return replace(
        model,
        groups=tuple(replace(group, layers=group.layers // turns) for group in model.groups),
        shape=replace(shape, vocab_size=shape_of(target).vocab_size, mlps=mlps),
    )


def _kernel_factors(kernel: Kernel, terms: Terms) -> KernelFactors:
    own = _PAGED if kernel.layout == "paged" else terms[kernel.layout]
    return KernelFactors(kernel.prefill_factor or own.prefill, kernel.decode_factor or own.decode)

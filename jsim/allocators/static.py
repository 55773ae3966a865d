"""A split of the pool between layer groups that is fixed at start-up."""

from bisect import bisect, bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Literal

from jsim.allocators.base import WORTH_TELLING, Allocator, PageGroup, Setup
from jsim.allocators.layouts import page_groups
from jsim.allocators.pool import Pool
from jsim.config.settings import Count, Factor, Shares
from jsim.errors import InputError
from jsim.models.model import WINDOWED, Kind
from jsim.policies.pages import Pages
from jsim.request import Request
from jsim.units import NEVER, format_bytes

_PAPER_WEIGHT = Fraction(1, 2)
_SGLANG_WINDOW_RATIO = 0.8
_SGLANG_STATE_RATIO = 0.9
_SLOT_OPTIONS = ("max_mamba_cache_size", "mamba_slots_per_request")


class Static(Allocator):
    """Each layer group has a partition of pages of its own size, and cannot borrow from another.

    Args:
        split: `paper`, the Jenga paper's baseline: by page size, with windows and states at half weight.
            `sglang`: by the next two ratios. Or shares of the pool in the order of the model's groups: `3:1`.
        models: The served models' shares of the pool, such as `3:1`. By default they are equal. Each is split
            as if its model were alone.
        swa_full_tokens_ratio: SGLang's tokens of window over tokens of full attention.
        mamba_full_memory_ratio: SGLang's bytes of state over bytes of keys and values.
        max_mamba_cache_size: SGLang's number of state slots, in place of that ratio.
        mamba_slots_per_request: At most slots // this many requests run. SGLang's is 1 without its radix
            cache, 3 with it, and 5 with its extra buffer too.
    """

    default_rules: ClassVar[Mapping[str, Any]] = {"keep_embeddings": False}
    fixed_rules = ("keep_embeddings",)  # a partition for them would lie empty under text
    separates_models = True

    def __init__(
        self,
        setup: Setup,
        *,
        split: Literal["paper", "sglang"] | Shares = "paper",
        models: Shares | None = None,
        swa_full_tokens_ratio: Factor = _SGLANG_WINDOW_RATIO,
        mamba_full_memory_ratio: Factor = _SGLANG_STATE_RATIO,
        max_mamba_cache_size: Count | None = None,
        mamba_slots_per_request: Count = 1,
    ) -> None:
        layout, ratios = page_groups(setup), (swa_full_tokens_ratio, mamba_full_memory_ratio)
        kinds = [setup.groups[group.layer_groups[0]].kind for group in layout]
        if split != "sglang" and ratios != (_SGLANG_WINDOW_RATIO, _SGLANG_STATE_RATIO):
            raise InputError("static's two ratios go with split=sglang.")
        if split != "sglang" and (max_mamba_cache_size or mamba_slots_per_request > 1):
            raise InputError("static's state slots go with split=sglang.")
        self._sizes = [group.page_bytes for group in layout]
        self._model_of = [setup.model_of(group.layer_groups[0]) for group in layout]
        self._groups_of = [
            slice(bisect_left(self._model_of, model), bisect(self._model_of, model))
            for model in range(len(setup.models) or 1)
        ]
        if isinstance(split, str):
            counts = []
            for own, size in zip(self._groups_of, _model_bytes(setup, models), strict=True):
                weights = _weights(split, layout[own], kinds[own], ratios)
                states = [number for number, kind in enumerate(kinds[own]) if kind is Kind.STATE]
                fixed = dict.fromkeys(states, max_mamba_cache_size) if max_mamba_cache_size else {}
                counts += _page_counts(size, self._sizes[own], weights, fixed)
        elif models:
            raise InputError("static:split gives every group's share, and so each model's. Take out models.")
        elif len(split) == len(layout):
            counts = _page_counts(setup.pool_bytes, self._sizes, [Fraction(str(each)) for each in split], {})
        else:
            raise InputError(f"static:split needs {len(layout)} shares, one each for: {', '.join(kinds)}.")

        super().__init__(setup, layout, sum(counts))
        self._running: list[set[Request]] = [set() for _ in self._groups_of]
        self._most_running: dict[int, int] = {}
        """For each model whose state slots cap its requests."""
        if Kind.STATE not in kinds:
            self.without_effect |= dict.fromkeys(_SLOT_OPTIONS, "the model has no state layers")
        if not setup.models:
            self.without_effect["models"] = "only one model is served"
        for model, own in enumerate(self._groups_of):
            slots = [count for count, kind in zip(counts[own], kinds[own], strict=True) if kind is Kind.STATE]
            if slots and mamba_slots_per_request > 1:
                self._cap_running(model, min(slots), mamba_slots_per_request)
        self._ids = [range(*bounds) for bounds in pairwise(accumulate(counts, initial=0))]
        self._pools = [Pool(ids, self.keys, self.new_order(ids.stop)) for ids in self._ids]
        self._partition_bytes = [count * size for count, size in zip(counts, self._sizes, strict=True)]
        self._offsets = list(accumulate(self._partition_bytes, initial=0))

    def _cap_running(self, model: int, slots: int, per_request: int) -> None:
        self._most_running[model] = most = slots // per_request
        self.additive = False  # type: ignore[misc]
        if not most:
            raise InputError(
                f"static has {slots:,} state slots, and a request takes {per_request:,}. Raise "
                "mamba_full_memory_ratio or max_mamba_cache_size."
            )
        whose = f" of served model {model + 1}" * bool(self.setup.models)
        self.notes.append(
            f"static has {slots:,} state slots at {per_request:,} a request, so at most {most:,} "
            f"requests{whose} run at once."
        )

    def begin(self, request: Request, hit: Sequence[Pages]) -> None:
        super().begin(request, hit)
        self._running[request.model].add(request)

    def end(self, request: Request, *, finished: bool) -> None:
        super().end(request, finished=finished)
        self._running[request.model].remove(request)

    def fits(self, request: Request, counts: Sequence[int], pins: Sequence[Pages], watermark: float) -> bool:
        model, running = request.model, self._running[request.model]
        has_slots = len(running) < self._most_running.get(model, NEVER) or request in running
        return has_slots and all(
            count + len(cached) + int(watermark * pool.size) * (owner == model) <= pool.available
            for pool, count, cached, owner in zip(self._pools, counts, pins, self._model_of, strict=True)
        )

    def take(self, request: Request, counts: Sequence[int]) -> Sequence[Pages] | None:
        for pool, count in zip(self._pools, counts, strict=True):
            if count > pool.available:
                return None
        return list(map(Pool.take, self._pools, counts))

    def pin(self, pages: Sequence[Pages]) -> None:
        for pool, cached in zip(self._pools, pages, strict=True):
            pool.cached.remove(cached)

    def give_back(self, request: Request, pages: Sequence[Pages]) -> None:
        for pool, released in zip(self._pools, pages, strict=True):
            if len(released):
                pool.give_back(request, released)

    def evict_all(self) -> None:
        self.evict_groups(slice(None))

    def evict_groups(self, groups: slice) -> None:
        for pool in self._pools[groups]:
            pool.evict_all()

    def usage(self) -> tuple[int, ...]:
        """A partition's room is free as far as every other, of any model, has room in proportion. The rest is
        stranded if empty, and if cached is counted in a gauge."""
        level = min([pool.available / pool.size for pool in self._pools if pool.size], default=0)
        for model, most in self._most_running.items():
            level = min(level, 1 - len(self._running[model]) / most)
        held = cached = free = room = 0
        for pool, size in zip(self._pools, self._sizes, strict=True):
            usable = round(level * pool.size)
            held += (pool.size - pool.available) * size
            cached += pool.cached.size * size
            free += min(pool.num_empty, usable) * size
            room += usable * size
        return held, 0, 0, self.setup.pool_bytes - held - cached - free, cached, free, cached + free - room

    def caveats(self, mean_usage: Sequence[float]) -> list[str]:
        share = mean_usage[-1] / self.setup.pool_bytes
        told = (
            f"its waste leaves out {share:.0%} of the pool, which is cached where requests could not use it"
        )
        return [told] if share >= WORTH_TELLING else []

    def address(self, group: int, page: int) -> int:
        return self._offsets[group] + (page - self._ids[group].start) * self._sizes[group]

    def region(self, group: int) -> range | None:
        return range(*self._offsets[group : group + 2])

    def _beside(self, group: int) -> Sequence[PageGroup]:
        return self.layout[self._groups_of[self._model_of[group]]]

    def report(self, mean_usage: Sequence[float]) -> dict[str, Any]:
        return {
            "partition_bytes": self._partition_bytes,
            "cached_out_of_reach": mean_usage[-1] / self.setup.pool_bytes,
        }


def _model_bytes(setup: Setup, shares: Sequence[float] | None) -> list[int]:
    """Each served model's part of the pool."""
    if not setup.models:
        return [setup.pool_bytes]
    weights = [Fraction(str(share)) for share in shares or [1] * len(setup.models)]
    if len(weights) != len(setup.models):
        raise InputError(f"static:models needs {len(setup.models)} shares, one for each --served-model.")
    return [setup.pool_bytes * weight // sum(weights) for weight in weights]


def _weights(
    split: str, layout: Sequence[PageGroup], kinds: Sequence[Kind], ratios: Sequence[float]
) -> list[Fraction]:
    """Of one model's partitions."""
    if split == "sglang":
        return _sglang_weights(layout, kinds, *(Fraction(str(ratio)) for ratio in ratios))
    halved = [_PAPER_WEIGHT if kind in (*WINDOWED, Kind.STATE) else 1 for kind in kinds]
    return [Fraction(group.page_bytes) * each for group, each in zip(layout, halved, strict=True)]


def _page_counts(
    pool_bytes: int, sizes: Sequence[int], weights: Sequence[Fraction], fixed: Mapping[int, int]
) -> list[int]:
    """The partitions whose count is not `fixed` share the rest of the pool by their weights."""
    rest = pool_bytes - sum(count * sizes[number] for number, count in fixed.items())
    if rest < 0:
        raise InputError(
            f"static's state slots take {format_bytes(pool_bytes - rest)}, and the pool has "
            f"{format_bytes(pool_bytes)}. Lower max_mamba_cache_size."
        )
    total = sum(weight for number, weight in enumerate(weights) if number not in fixed)
    return [
        fixed.get(number) or rest * weight // (total * size)
        for number, (weight, size) in enumerate(zip(weights, sizes, strict=True))
    ]


def _sglang_weights(
    layout: Sequence[PageGroup], kinds: Sequence[Kind], window_ratio: Fraction, state_ratio: Fraction
) -> list[Fraction]:
    per_token = [
        Fraction(0 if kind is Kind.STATE else group.page_bytes, group.block_size)
        * (window_ratio if kind in WINDOWED else 1)
        for group, kind in zip(layout, kinds, strict=True)
    ]
    states = [group.page_bytes * (kind is Kind.STATE) for group, kind in zip(layout, kinds, strict=True)]
    per_state_byte = state_ratio * (sum(per_token) or 1) / (sum(states) or 1)
    return [weight or state * per_state_byte for weight, state in zip(per_token, states, strict=True)]

"""From a model's layer groups and the `Rules` to page groups."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from jsim.allocators.base import PageGroup, Setup
from jsim.config.limits import MAX_TOKENS
from jsim.models.model import WINDOWED, Kind, LayerGroup
from jsim.policies.full import FullAttention
from jsim.policies.kinds import policies_for
from jsim.policies.layer import LayerPolicy
from jsim.policies.likely import Likely
from jsim.policies.retention import Retention
from jsim.policies.rolling_state import RollingState
from jsim.policies.state import CopiedState, Copying, make_room_for_drafts
from jsim.policies.trimmed import Trimmed
from jsim.units import NEVER, round_up

_MOST_FOR_A_GUESS = 0.1
"""Of a request's own bytes: what may be kept for a later request that may never come."""
_LITTLE_PADDING = 0.03
_MOST_IN_A_LARGE_PAGE = 32


def page_groups(setup: Setup, block_size: Callable[[LayerGroup], int] | None = None) -> list[PageGroup]:
    """A page group for each layer group, with pages of its own size and the policies of `setup.rules`.

    Args:
        block_size: The tokens in a page of a layer group, if not the fewest blocks of `setup.block_size`.
    """
    if setup.models:
        return joined(setup, [page_groups(own, block_size) for _, own in setup.of_each_model()])
    tokens = {
        index: block_size(group) if block_size else group.block_size(setup.block_size)
        for index, group in enumerate(setup.groups)
        if group.kind is not Kind.STATE
    }
    reusable = [size for index, size in tokens.items() if setup.groups[index].kind is not Kind.EMBEDDING]
    policies = ruled_policies(setup, math.lcm(*reusable) if reusable else setup.block_size)
    layout = []
    for index, (group, policy) in enumerate(zip(setup.groups, policies, strict=True)):
        size = tokens.get(index, policy.retention.alignment)
        if group.kind is not Kind.EMBEDDING or (setup.rules.keep_embeddings and block_size):
            layout.append(PageGroup((index,), policy, size, group.page_bytes(size)))
        elif setup.rules.keep_embeddings:
            # A size of their own would spoil an LCM or a GCD, so embeddings fill some other group's page.
            sizes = [other.page_bytes(other.block_size(size)) for other in setup.groups if other is not group]
            page_bytes = min((each for each in sizes if each >= group.entry_bytes), default=group.entry_bytes)
            size, padding = divmod(page_bytes, group.entry_bytes)
            layout.append(PageGroup((index,), policy, size, page_bytes, padding))
    return layout if block_size else _sparse_together(layout, setup.groups)


def joined(setup: Setup, layouts: Sequence[Sequence[PageGroup]]) -> list[PageGroup]:
    """One layout, of one for each served model."""
    return [
        replace(group, layer_groups=tuple(first + index for index in group.layer_groups))
        for (first, _), layout in zip(setup.of_each_model(), layouts, strict=True)
        for group in layout
    ]


def _sparse_together(layout: list[PageGroup], groups: Sequence[LayerGroup]) -> list[PageGroup]:
    """An indexer gives places in a table, so the layers that read its choice are in the same one."""
    tables: dict[Hashable, PageGroup] = {}
    for own in layout:
        layers = groups[own.layer_groups[0]]
        key = (layers.topk, layers.tensors[0], own.block_size) if layers.topk else own.layer_groups
        if first := tables.get(key):
            members, page_bytes = first.layer_groups + own.layer_groups, first.page_bytes + own.page_bytes
            own = replace(first, layer_groups=members, page_bytes=page_bytes)
        tables[key] = own
    return list(tables.values())


def padded(group: PageGroup, page_bytes: int) -> PageGroup:
    padding_bytes = group.padding_bytes + page_bytes - group.page_bytes
    return replace(group, page_bytes=page_bytes, padding_bytes=padding_bytes)


def padded_to_divide(layout: Sequence[PageGroup]) -> list[PageGroup]:
    """The pages, padded to divide the smallest large page that costs little padding.

    pages of 50 and 33 bytes, two of the larger:   |  50   |  50   |   ->   |  51   |  51   |
                                                   | 33 | 33 | 33 |.        | 34 | 34 | 34 |
    """
    sizes = [group.page_bytes for group in layout]

    def pages(multiple: int) -> list[int]:
        ratios = [multiple * max(sizes) // size for size in sizes]
        large_bytes = round_up(multiple * max(sizes), math.lcm(*ratios))
        return [large_bytes // ratio for ratio in ratios]

    def cost(pages: list[int]) -> float:
        return max(_LITTLE_PADDING, *(page / size - 1 for page, size in zip(pages, sizes, strict=True)))

    best = min(map(pages, range(1, _MOST_IN_A_LARGE_PAGE + 1)), key=cost)
    return list(map(padded, layout, best))


def one_table(setup: Setup) -> list[PageGroup]:
    """Every attention layer keeps every token in one table, and the states are in another."""
    attention, state = (
        _indices(setup, set(Kind) - {Kind.STATE, Kind.EMBEDDING}),
        _indices(setup, {Kind.STATE}),
    )
    token_bytes, state_bytes = (sum(setup.groups[n].entry_bytes for n in each) for each in (attention, state))
    block_size = math.lcm(*(group.block_size(setup.block_size) for group in setup.groups))
    groups = (
        PageGroup(attention, FullAttention(), block_size, block_size * token_bytes),
        PageGroup(state, CopiedState(), 1, state_bytes),
    )
    make_room_for_drafts((group.policy for group in groups), setup.num_speculative_tokens)
    return [group for group in groups if group.layer_groups]


def _indices(setup: Setup, kinds: set[Kind]) -> tuple[int, ...]:
    return tuple(index for index, group in enumerate(setup.groups) if group.kind in kinds)


def ruled_policies(
    setup: Setup, alignment: int, hit_alignment: int = 1, state_block: int = 0
) -> Sequence[LayerPolicy]:
    """The policy of each layer group, given the tokens at which all their pages end together.

    `state_block` is the block size of vLLM's states, if less than that.
    """
    rules, at_ends = setup.rules, setup.rules.checkpoint == "marconi"
    saves = setup.prefix_caching and rules.checkpoint != 0
    if (
        saves
        and isinstance(rules.checkpoint, int)
        and any(group.kind is Kind.STATE for group in setup.groups)
    ):
        alignment = round_up(rules.checkpoint, alignment)
    dense, likely = (
        rules.retention == "all",
        _likely(setup, alignment) if rules.retention == "likely" else None,
    )
    every = NEVER if rules.retention in ("all", "likely", 0) else round_up(int(rules.retention), alignment)

    def state_policy(group: LayerGroup) -> LayerPolicy:
        copying = Copying(
            group.inner_checkpoint, rules.decode_checkpoints, rules.held_checkpoints, rules.working_state
        )
        if likely and rules.checkpoint != "vllm":
            return CopiedState(replace(likely, request_end=at_ends), copying)
        if at_ends:
            return CopiedState(Retention(alignment, every, False, request_end=True), copying)
        retention = Retention(alignment, alignment if dense else every)
        if rules.checkpoint == "vllm":
            longest = min(setup.max_num_batched_tokens, setup.long_prefill_token_threshold or NEVER)
            return RollingState(state_block or alignment, retention, dense, group.inner_checkpoint, longest)
        return CopiedState(retention, copying)

    windows = likely or Retention(alignment, hit_alignment if dense else every, request_end=at_ends)
    trims = rules.trim_prefill and not (setup.prefix_caching or setup.chunked_prefill)
    policies = policies_for(setup.groups, rules.lag, windows, rules.hit_margin * setup.prefix_caching)
    for index, group in enumerate(setup.groups):
        if saves and group.kind is Kind.STATE:
            policies[index] = state_policy(group)
        elif trims and group.kind in WINDOWED:
            policies[index] = Trimmed(policies[index], setup.max_concurrent_batches)
    make_room_for_drafts(policies, setup.num_speculative_tokens)
    return policies


def _likely(setup: Setup, alignment: int) -> Likely:
    reach = setup.rules.lag
    state_bytes = setup.prefix_bytes(0)
    window_bytes = sum(group.page_bytes(reach) for group in setup.groups if group.kind in WINDOWED)
    least_bytes = (state_bytes + window_bytes) / _MOST_FOR_A_GUESS
    return Likely(
        alignment,
        request_end=True,
        reach=reach,
        least_awaited=bisect_left(range(MAX_TOKENS), least_bytes, key=setup.prefix_bytes),
        small_states=state_bytes < setup.prefix_bytes(reach) - state_bytes,
    )


def block_sizes(layout: Sequence[PageGroup]) -> list[int | None]:
    """For a report: the tokens in each group's page, or None for a state."""
    return [None if group.policy.in_place else group.block_size for group in layout]

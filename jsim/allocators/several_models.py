"""Which allocators and policies can serve several models, and why the others cannot."""

from collections.abc import Mapping
from typing import Any

from jsim.allocators.base import Allocator
from jsim.errors import InputError
from jsim.policies.eviction import EvictionOrder

FOR_SEVERAL_MODELS = ("static", "gcd", "max", "jenga", "vattention", "slab", "ideal")
"""The built-in allocators that can. The first is what separate servers amount to."""

_INSTEAD = "Try --alloc static for a fixed split, or jenga, slab, max or vattention for a shared pool."


def require_allocator(name: str, allocator: type[Allocator]) -> None:
    if reason := allocator.one_model_because:
        raise InputError(f"{name} cannot serve several models, as {reason}. {_INSTEAD}")


def require_rules(name: str, rules: Mapping[str, Any], order: type[EvictionOrder]) -> None:
    """`rules` are as options, so their `evict` is the name of the `order`."""
    if order.oracle or order.knows_one_model:
        what = (
            "foresees one model's hits" if order.oracle else "weighs a prefix by one model's FLOPs and bytes"
        )
        raise InputError(
            f"{name}:evict={rules['evict']} cannot serve several models, as it {what}. Try evict=lru or "
            "evict=queue."
        )
    if rules["backdate"] or rules["allocate_first"]:
        raise InputError(
            f"{name} cannot serve several models with backdate or allocate_first, which date pages by one "
            f"model's steps. Give {name} the settings backdate=0,allocate_first=false."
        )


def require_layout(name: str, allocator: Allocator) -> None:
    """A plug-in may have laid out all the groups as if they were one model's."""
    setup = allocator.setup
    owners = [{setup.model_of(index) for index in group.layer_groups} for group in allocator.layout]
    in_order = [min(each) for each in owners]
    if any(len(each) > 1 for each in owners):
        fault = "one of its page groups has layers of two"
    elif in_order != sorted(in_order) or len(set(in_order)) < len(setup.models):
        fault = "its layout does not have each model's page groups in turn"
    else:
        return
    raise InputError(f"{name} cannot serve several models, as {fault}. Use page_groups in it. {_INSTEAD}")

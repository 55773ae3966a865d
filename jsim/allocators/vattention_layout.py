"""How vAttention's virtual buffers grow: by a *row*, one physical page in each."""

from dataclasses import replace

from jsim.allocators.base import PageGroup, Setup
from jsim.allocators.copies import has_keys_and_values
from jsim.allocators.layouts import padded, page_groups
from jsim.models.model import Kind, LayerGroup
from jsim.policies.full import FullAttention
from jsim.units import ceil_div, round_up


def buffers(group: LayerGroup, sliced: bool) -> int:
    """A layer has one for keys and one for values. Slicing puts all layers in the same ones."""
    return (1 + has_keys_and_values(group)) * (1 if sliced or group.kind is Kind.STATE else group.layers)


def row_layout(setup: Setup, page_bytes: int, *, sliced: bool, unmap: bool) -> list[PageGroup]:
    """A page group for each layer group, whose page is a row."""

    def row_bytes(group: LayerGroup) -> int:
        count = buffers(group, sliced)
        return count * round_up(ceil_div(group.entry_bytes, count), page_bytes)

    layout = []
    for rows in page_groups(setup, lambda group: row_bytes(group) // group.entry_bytes):
        group = setup.groups[rows.layer_groups[0]]
        keeps_windows = group.kind in (Kind.SLIDING, Kind.CHUNKED, Kind.BUDGET) and not unmap
        layout.append(
            padded(replace(rows, policy=FullAttention()) if keeps_windows else rows, row_bytes(group))
        )
    return layout

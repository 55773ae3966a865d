"""How many contiguous copies it takes to move pages that a server stores layer by layer.

layer by layer       layer 0 | page 0 | page 1 |    layer 1 | page 0 | page 1 |
cross-layer blocks   page 0 | layer 0 | layer 1 |   page 1 | layer 0 | layer 1 |
"""

from collections.abc import Sequence

from jsim.config.releases import Release
from jsim.models.blocks import Attention
from jsim.models.model import Kind, LayerGroup


def has_keys_and_values(group: LayerGroup) -> bool:
    """As two tensors, which neither a state nor a latent has."""
    return group.kind not in (Kind.STATE, Kind.EMBEDDING) and isinstance(group.mixer, Attention | None)


def copies_by_layer(layers: Sequence[tuple[LayerGroup, int]], num_tables: int, release: Release) -> int:
    """Of a page that has so many layers of each group, on a server with so many block tables a request.

    vLLM's offloading connector gets cross-layer blocks only for a model with one table.
    """
    if num_tables == 1 and release.cross_layer_blocks:
        return 1
    apart = release.copies_keys_and_values_apart
    return sum(count * (len(group.tensors) + apart * has_keys_and_values(group)) for group, count in layers)

"""The policy for each kind of layer."""

from jsim.models.model import Kind, LayerGroup
from jsim.policies.full import FullAttention
from jsim.policies.layer import LayerPolicy
from jsim.policies.sliding import SlidingWindow


def policy_for(group: LayerGroup, lag: int = 0) -> LayerPolicy:
    match group.kind:
        case Kind.FULL:
            return FullAttention()
        case Kind.SLIDING:
            assert group.window is not None
            return SlidingWindow(group.window, lag)

"""The policy for each kind of layer."""

from collections.abc import Sequence

from jsim.models.model import Kind, LayerGroup
from jsim.policies.budget import TokenBudget
from jsim.policies.chunked import ChunkedAttention
from jsim.policies.cross import CrossAttention, TextAttention
from jsim.policies.embedding import VisionEmbedding
from jsim.policies.full import FullAttention
from jsim.policies.layer import LayerPolicy
from jsim.policies.likely import Likely, LikelyChunks, LikelyWindow
from jsim.policies.retention import KEEP_ALL, Retention
from jsim.policies.sliding import SlidingWindow
from jsim.policies.sparse import SparseAttention
from jsim.policies.state import CopiedState


def policies_for(
    groups: Sequence[LayerGroup], lag: int = 0, windows: Retention = KEEP_ALL, hit_margin: int = 0
) -> list[LayerPolicy]:
    """A model's policies, group by group. States have no checkpoints."""
    beside_cross = any(group.kind is Kind.CROSS for group in groups)

    def policy(group: LayerGroup) -> LayerPolicy:
        match group.kind:
            case Kind.FULL if group.topk:
                return SparseAttention(group.topk)
            case Kind.FULL:
                return TextAttention() if beside_cross else FullAttention()
            case Kind.SLIDING if group.window and isinstance(windows, Likely):
                return LikelyWindow(group.window, windows)
            case Kind.CHUNKED if group.window and isinstance(windows, Likely):
                return LikelyChunks(group.window, windows)
            case Kind.SLIDING if group.window:
                return SlidingWindow(group.window, lag, windows, hit_margin)
            case Kind.CHUNKED if group.window:
                return ChunkedAttention(group.window, lag)
            case Kind.BUDGET if group.budget:
                return TokenBudget(group.budget)
            case Kind.CROSS:
                return CrossAttention()
            case Kind.STATE:
                return CopiedState()
            case Kind.EMBEDDING:
                return VisionEmbedding()
        raise AssertionError(f"{group} lacks its window or budget")

    return [policy(group) for group in groups]

"""Marconi's radix tree of cached sequences, and its ranking of them (Pan et al., arXiv 2411.19379, 4.2-4.3).

It holds no pages, so that tuning can replay requests through a copy. Where the paper and its authors'
simulator differ, this follows the simulator: recency is 1 / age, both terms are scaled over the candidates,
and a node's saving is divided by the bytes of its whole prefix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jsim.policies.eviction import EvictionSetup
from jsim.request import Segment, common_prefix

Path = Sequence[Segment]

# The authors' clock ticks three times up to a request's hit, and once more before its insertion.
_TICKS_TO_HIT = 3


@dataclass(slots=True, eq=False)
class Node:
    """An edge of tokens, and the state at its end."""

    path: Path
    """Of some sequence that runs through it."""
    end: int
    row: int = -1
    parent: "Node | None" = None
    children: "dict[int, Node]" = field(default_factory=dict)
    """By the segment of their first token."""
    pins: int = 0

    @property
    def start(self) -> int:
        return self.parent.end if self.parent else 0


class RadixTree:
    def __init__(self, setup: EvictionSetup, alpha: float) -> None:
        self.alpha = alpha
        self.root = Node((), 0)
        self.size_bytes = 0
        self._setup = setup
        self._clock = 0
        self._nodes: list[Node | None] = []
        self._vacant: list[int] = []
        # By row. Only the rows of nodes that may be evicted are `_open`.
        self._stamps, self._efficiency = np.zeros(1), np.zeros(1)
        self._open = np.zeros(1, np.bool_)

    def walk(self, path: Path, length: int) -> tuple[list[Node], int]:
        """The nodes that a sequence enters, and its tokens that are in the tree."""
        nodes, node, common = [], self.root, 0
        while common == node.end < length and (child := node.children.get(_segment_at(path, common))):
            node, common = child, min(child.end, length, common_prefix(path, child.path))
            nodes.append(node)
        return nodes, common

    def visit(self, node: Node | None) -> None:
        """A request begins, with a hit on that node. Its ancestors are not stamped."""
        self._clock += _TICKS_TO_HIT
        if node:
            self._stamps[node.row] = self._clock
        self._clock += 1

    def pin(self, node: Node, change: int) -> None:
        node.pins += change
        if self._nodes[node.row] is node:
            self._rate(node)

    def split(self, node: Node, at: int) -> Node:
        """Cut the edge. Returns its upper part, which is new."""
        assert node.parent is not None
        self._detach(node)
        upper = self.add(node.parent, node.path, at)
        self._attach(node, upper)
        return upper

    def add(self, parent: Node, path: Path, end: int) -> Node:
        if not self._vacant:
            self._vacant.append(len(self._nodes))
            self._nodes.append(None)
            if len(self._nodes) > len(self._open):
                self._stamps, self._efficiency, self._open = map(
                    _doubled, (self._stamps, self._efficiency, self._open)
                )
        node = Node(path, end, self._vacant.pop())
        self._nodes[node.row] = node
        self._stamps[node.row] = self._clock
        self._attach(node, parent)
        return node

    def victim(self) -> Node:
        """Of the nodes with at most one child, that of the lowest recency + alpha * FLOPs saved per byte.

        A pinned node goes only if nothing else is left. The tree must not be empty.
        """
        rows = np.flatnonzero(self._open)
        if not len(rows):
            return next(node for node in self._nodes if node and not node.children)
        score = _scaled(1 / np.maximum(self._clock - self._stamps[rows], 1))
        if self.alpha:
            score += self.alpha * _scaled(self._efficiency[rows])
        node = self._nodes[rows.item(score.argmin())]
        assert node is not None
        return node

    def remove(self, node: Node) -> Node | None:
        """Returns the child, if any, that has taken over the node's tokens."""
        assert node.parent is not None
        heir = next(iter(node.children.values()), None)
        if heir:
            self._detach(heir)
        self._detach(node)
        self._nodes[node.row], self._open[node.row] = None, False
        self._vacant.append(node.row)
        if heir:
            self._stamps[heir.row] = max(self._stamps[heir.row], self._stamps[node.row])
            self._attach(heir, node.parent)
        return heir

    def _attach(self, node: Node, parent: Node) -> None:
        node.parent = parent
        parent.children[_segment_at(node.path, parent.end)] = node
        size, flops = self._setup.prefix_bytes, self._setup.prefill_flops
        self.size_bytes += size(node.end - parent.end)
        self._efficiency[node.row] = (flops(node.end) - flops(parent.end)) / size(node.end)
        self._rate(node)
        self._rate(parent)

    def _detach(self, node: Node) -> None:
        assert node.parent is not None
        del node.parent.children[_segment_at(node.path, node.start)]
        self.size_bytes -= self._setup.prefix_bytes(node.end - node.start)
        self._rate(node.parent)

    def _rate(self, node: Node) -> None:
        if node is not self.root:
            self._open[node.row] = len(node.children) <= 1 and not node.pins


def _segment_at(path: Path, position: int) -> int:
    return next(segment for segment, end in path if end > position)


def _scaled(values: NDArray[np.float64]) -> NDArray[np.float64]:
    least = values.min()
    scaled: NDArray[np.float64] = (values - least) / (values.max() - least or 1)
    return scaled


def _doubled(column: NDArray[np.generic]) -> NDArray:  # type: ignore[type-arg]
    return np.concatenate((column, np.zeros_like(column)))

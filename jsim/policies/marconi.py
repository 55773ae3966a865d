"""Marconi's eviction order: whole nodes of a radix tree, ranked afresh for each victim."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim.policies.eviction import EvictionOrder, EvictionSetup, Lru, longest_first
from jsim.policies.marconi_tuning import Bootstrap
from jsim.policies.pages import NO_PAGES, Keys, Pages, is_state, join, prefix_lengths
from jsim.policies.radix_tree import Node, Path, RadixTree
from jsim.request import Request

_NO_NODE = -1


class FlopAware(EvictionOrder):
    """Marconi's order, which weighs how recently a prefix was used against the FLOPs it saves for each byte.

    Prefixes form a tree, and a page belongs to the node in whose edge it ends.

    Evicting a leaf dooms its pages. Evicting a node with one child dooms its state, and the child takes the
    rest. Doomed pages go first, as does a second copy of a page: the tree holds each prefix once.
    """

    knows_one_model = takes_alpha = True

    def __init__(self, num_pages: int, setup: EvictionSetup) -> None:
        super().__init__(num_pages, setup)
        self._tree = RadixTree(setup, setup.alpha or 0.0)
        self._tuning = Bootstrap(setup) if setup.alpha is None else None
        self._bootstrap = self._tuning  # until it has chosen
        self._doomed = Lru(num_pages, setup)
        self._pinned: dict[Request, Node] = {}
        # A page in a node's list counts only while `_row` points back at that node.
        self._pages: dict[Node, Pages] = {}
        self._row = np.full(num_pages, _NO_NODE, np.int32)
        self._keys: Keys = np.zeros(num_pages, np.int64)

    def begin(self, request: Request) -> None:
        nodes, _ = self._tree.walk(request.path, request.num_computed)
        self._tree.visit(nodes[-1] if nodes else None)
        if nodes:
            self._pinned[request] = nodes[-1]
            self._tree.pin(nodes[-1], 1)
        if self._bootstrap and (alpha := self._bootstrap.begin(request)) is not None:
            self._tree.alpha, self._bootstrap = alpha, None

    def end(self, request: Request, *, finished: bool) -> None:
        if node := self._pinned.pop(request, None):
            self._tree.pin(node, -1)
        if self._bootstrap and finished:
            self._bootstrap.finish(request)

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        if not len(pages):
            return
        self.size += len(pages)
        self._keys[pages] = keys
        lengths = prefix_lengths(keys)
        nodes = self._insert(request.path, int(lengths.max()), set(lengths[is_state(keys)].tolist()))
        if not nodes:  # large pages that became evictable when a small page without a key left them
            self._doomed.push(pages)
        order = np.argsort(lengths, kind="stable")
        pages, stops = pages[order], np.searchsorted(lengths[order], [node.end for node in nodes], "right")
        for node, start, stop in zip(nodes, (0, *stops), stops, strict=False):
            if start < stop:
                self._join(node, pages[start:stop])

    def _insert(self, path: Path, length: int, states: set[int]) -> list[Node]:
        """Put the sequence in the tree, with a node for each state. Returns the nodes along it."""
        tree = self._tree
        nodes, common = tree.walk(path, length)
        cuts = sorted({*states, common} if common < length else states, reverse=True)
        along = [tree.root]
        for node in nodes:
            while cuts and cuts[-1] < node.end and cuts[-1] <= common:
                if (cut := cuts.pop()) > node.start:
                    along.append(self._split(node, cut))
            if node.end <= common or common == length:
                along.append(node)
        for end in sorted({*cuts, length}):
            if end > common:
                along.append(tree.add(along[-1], path, end))
                if self._is_waypoint(along[-2], path, states):
                    self._remove(along.pop(-2))
        return along[1:]

    def _is_waypoint(self, node: Node, path: Path, states: set[int]) -> bool:
        """Whether the node is only where this request had got to when it last freed a window's pages."""
        if node.path != path or node.pins or len(node.children) > 1 or node.end in states:
            return False
        return not is_state(self._keys[self._pages.get(node, NO_PAGES)]).any()

    def _split(self, node: Node, at: int) -> Node:
        pages, upper = self._leave(node), self._tree.split(node, at)
        above = prefix_lengths(self._keys[pages]) <= at
        self._settle(upper, pages[above])
        self._settle(node, pages[~above])
        return upper

    def _join(self, node: Node, pages: Pages) -> None:
        present = self._leave(node)
        if len(present):
            again = np.isin(self._keys[pages], self._keys[present])
            self._doomed.push(pages[again])
            pages = np.concatenate((present, pages[~again]))
        self._settle(node, pages)

    def _settle(self, node: Node, pages: Pages) -> None:
        self._pages[node] = pages
        self._row[pages] = node.row

    def _leave(self, node: Node) -> Pages:
        pages = self._pages.pop(node, NO_PAGES)
        live: Pages = pages[self._row[pages] == node.row]
        self._row[live] = _NO_NODE
        return live

    def remove(self, pages: Pages) -> None:
        self.size -= len(pages)
        self._doomed.remove(pages[self._row[pages] == _NO_NODE])
        self._row[pages] = _NO_NODE

    def pop(self, count: int) -> Pages:
        while self._doomed.size < count:
            self._evict_node()
        self.size -= count
        return self._doomed.pop(count)

    def pop_bytes(self, amount: int, page_bytes: NDArray[np.int64]) -> Pages:
        victims = []
        while amount > 0 and self.size:
            while not self._doomed.size:
                self._evict_node()
            victims.append(self._doomed.pop_bytes(amount, page_bytes).copy())
            amount -= int(page_bytes[victims[-1]].sum())
            self.size -= len(victims[-1])
        return join(victims)

    def _evict_node(self) -> None:
        if self._bootstrap:
            self._bootstrap.evicting()
        self._remove(self._tree.victim())

    def _remove(self, node: Node) -> None:
        pages = self._leave(node)
        states = is_state(self._keys[pages])
        self._doomed.push(pages[states])
        rest = pages[~states]
        if heir := self._tree.remove(node):
            self._settle(heir, np.concatenate((rest, self._leave(heir))))
        else:
            self._doomed.push(rest[longest_first(self._keys[rest])])

    def report(self) -> dict[str, Any]:
        return {"alpha": self._tree.alpha} | (self._tuning.report() if self._tuning else {"tuning": "given"})

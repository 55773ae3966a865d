"""An eviction order as a plug-in: pages of a request that had a hit outlast those of one that had none.

jsim compare --alloc jenga --alloc jenga:evict=examples/keep_hits.py,protected_share=0.8
jsim check --alloc jenga:evict=examples/keep_hits.py
"""

from collections import OrderedDict

import numpy as np

from jsim.plugin import EvictionOrder, EvictionSetup, Keys, Pages, Request


class KeepHits(EvictionOrder):
    """Two queues, each least recently used first. The protected one overflows into the other."""

    def __init__(self, num_pages: int, setup: EvictionSetup, *, protected_share: float = 0.5) -> None:
        super().__init__(num_pages, setup)
        self.protected_share = protected_share
        self.on_trial: OrderedDict[int, None] = OrderedDict()
        self.protected: OrderedDict[int, None] = OrderedDict()

    def add(self, pages: Pages, keys: Keys, request: Request) -> None:
        queue = self.protected if request.cached_tokens else self.on_trial
        queue.update(dict.fromkeys(pages.tolist()))
        self.size += len(pages)
        while len(self.protected) > self.protected_share * self.size:
            self.on_trial[self.protected.popitem(last=False)[0]] = None

    def remove(self, pages: Pages) -> None:
        for page in pages.tolist():
            del (self.protected if page in self.protected else self.on_trial)[page]
        self.size -= len(pages)

    def pop(self, count: int) -> Pages:
        self.size -= count
        victims = [(self.on_trial or self.protected).popitem(last=False)[0] for _ in range(count)]
        return np.array(victims, np.int64)

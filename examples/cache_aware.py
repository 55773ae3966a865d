"""A scheduling policy as a plug-in: the request with the longest cached prefix starts first, as in SGLang.

jsim run --workload arxivqa --num-requests 32 --scheduling-policy examples/cache_aware.py
jsim check --scheduling-policy examples/cache_aware.py
"""

from jsim.plugin import Request, SchedulingPolicy


class LongestPrefixFirst(SchedulingPolicy):
    """A second of waiting counts as so many cached tokens, so that no request without a hit waits for ever.

    With `tokens_per_second=0` it has no such aging, and neither has SGLang's longest prefix match.
    """

    reorders = True

    def __init__(self, *, tokens_per_second: float = 100.0) -> None:
        self.tokens_per_second = tokens_per_second

    def order(self, request: Request) -> float:
        waited_s = self.now_s - request.arrival_s
        return -(self.cached_tokens(request) + self.tokens_per_second * waited_s)

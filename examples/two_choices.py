"""A router as a plug-in: of two replicas drawn at random, take the one with less to prefill.

jsim run --workload arxivqa --num-requests 32 --replicas 4 --router examples/two_choices.py
"""

from jsim.plugin import Request, Router


class TwoChoices(Router):
    """What a replica has cached of this prompt is so much less work for it."""

    def __init__(self, *, choices: int = 2) -> None:
        self.choices = max(1, choices)

    def start(self) -> None:
        self.index = self.replicas.precise_index()
        self.backlog = self.replicas.prefill_tokens(self.index)

    def route(self, request: Request) -> int:
        count = self.replicas.count
        drawn = self.replicas.random.sample(range(count), min(self.choices, count))
        return min(drawn, key=lambda replica: self.backlog[replica] - self.index.hit(request, replica))

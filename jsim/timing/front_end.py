"""What a request costs before the engine sees it."""

from collections.abc import Sequence
from typing import Self

from jsim.models.model import Model
from jsim.models.weights import shape_of
from jsim.request import Request
from jsim.timing.curves.server import FrontEndTime
from jsim.units import ps_of


class FrontEndCost:
    """Of a replica with so many API `servers`, which all its served `models` share."""

    def __init__(self, curve: FrontEndTime, models: Sequence[Model], servers: int) -> None:
        self.servers, self.latency_ps = servers, ps_of(curve.latency_us)
        self._curve, self._models = curve, models
        encoders = (shape_of(model).encoder for model in models)
        self._patches_per_token = [encoder.patches_per_token if encoder else 0 for encoder in encoders]

    @classmethod
    def of_models(cls, costs: Sequence[Self]) -> Self:
        """Given each one's, on the same GPU."""
        return cls(costs[0]._curve, [model for each in costs for model in each._models], costs[0].servers)

    def work_ps(self, request: Request) -> int:
        """The whole prompt is tokenized, whatever the engine will find in its prefix cache."""
        curve, text, patches = self._curve, request.prompt_len, 0
        for start, end, tokens in request.images:
            text, patches = text - (end - start), patches + tokens * self._patches_per_token[request.model]
        return ps_of(curve.request_us + curve.token_us * text + curve.patch_us * patches)

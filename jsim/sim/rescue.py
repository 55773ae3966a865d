"""What an engine does when requests wait, no step runs, and nothing that is under way would change that."""

from collections.abc import Sequence

from jsim.request import Request
from jsim.sim.served_model import ServedModel


class Rescue:
    """For models that share memory."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._models = models
        self._rescued_at: dict[Request, int] = {}
        self.num_cache_resets = self.num_deadlocks = 0

    def is_needed(self) -> bool:
        """To be asked once the models have scheduled."""
        has_requests = False
        for model in self._models:
            scheduler, transfers = model.scheduler, model.scheduler.transfers
            if scheduler.running or model.num_pending or len(transfers.holding) > len(transfers.loaded):
                return False
            if model.has_passed_over_loaded:
                return False
            has_requests |= scheduler.num_requests > 0
        return has_requests

    def rescue(self) -> Request | None:
        """If it is still needed, and no step of theirs is in flight. Returns any request that is dropped."""
        if any(model.num_in_flight for model in self._models) or not self.is_needed():
            return None
        if loaded := [model for model in self._models if model.scheduler.transfers.loaded]:
            self._break_deadlock(loaded[-1], is_last=len(loaded) == 1)
            return None
        heads = [(model, model.scheduler.waiting[0][-1]) for model in self._models if model.scheduler.waiting]
        model, head = min(heads, key=lambda each: each[0].scheduler.rivalry.places[each[1]])
        victim = model.last_victim
        return self._retry(model, victim if victim in model.scheduler.rivalry.places else head)

    def _break_deadlock(self, model: ServedModel, *, is_last: bool) -> None:
        """Loaded requests fill the pool, and the first has no room to go on. vLLM would hang here.

        So the last gives up its pages. One that cannot go on even alone computes its prompt instead.
        """
        self.num_deadlocks += 1
        request = model.scheduler.unpark()
        if model.connector and is_last and not model.scheduler.transfers.loaded:
            model.connector.stop_loading(request)

    def _retry(self, model: ServedModel, request: Request) -> Request | None:
        """It could not run although it had the server to itself.

        Cached pages may be in its way, so it gets one more try on an empty pool, and another without loading
        anything. If neither brings it a single token further it is dropped.
        """
        has_failed = self._rescued_at.get(request) == request.num_tokens
        if has_failed and model.connector and model.connector.may_load(request):
            model.connector.stop_loading(request)
        elif has_failed or model.scheduler.is_too_long(request):
            model.scheduler.remove(request)
            return request
        self._rescued_at[request] = request.num_tokens
        model.cache.reset()
        self.num_cache_resets += 1
        return None

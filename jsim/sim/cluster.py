"""Clients, a router and replicas on one clock. A single server is a cluster of one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress

from jsim.request import Request
from jsim.sim.admission import Refusal
from jsim.sim.client_choice import new_clients
from jsim.sim.clients import Load
from jsim.sim.clock import Clock
from jsim.sim.disaggregation import Disaggregation, Proxy
from jsim.sim.ledger import Accounts, combined
from jsim.sim.meter import Meters
from jsim.sim.record import PrefillRecord, Record, Watcher
from jsim.sim.replica_set import Replicas, ReplicaSet
from jsim.sim.requests import make_requests
from jsim.sim.token_log import pooled
from jsim.sim.working_set import bytes_alone, working_set_bytes
from jsim.traces.trace import Trace
from jsim.units import PS_PER_S


class Cluster:
    """Under `disaggregation` the `replicas` only decode, and requests reach them through a proxy."""

    def __init__(
        self,
        trace: Trace,
        load: Load,
        replicas: Replicas,
        watchers: Sequence[Watcher] = (),
        disaggregation: Disaggregation | None = None,
    ) -> None:
        self.clock = clock = Clock()
        self._load, self._watchers = load, watchers
        if replicas.offloading:
            from jsim.sim.tier_foresight import foresee_tier

            foresee_tier(replicas.caches[0][0], replicas.offloading.tier)
        requests = make_requests(trace, replicas.caches[0])
        self._meters = meters = Meters(clock, warms_up=load.warms_up)
        self.replicas = ReplicaSet(clock, replicas, meters, watchers, self._answer)
        self._proxy = None
        if disaggregation:
            self._proxy = Proxy(clock, self.replicas, disaggregation, meters, watchers, self._answer)
        self._entry = self._proxy or self.replicas
        self._sets = [self.replicas, self._proxy.prefill] if self._proxy else [self.replicas]
        self.engines = [engine for each in self._sets for engine in each.engines]
        self._output_len: list[int] = trace.output_len.tolist()
        self._refusal_of_row = list(map(self._entry.refusal, requests, self._output_len))
        serves_any = not all(self._refusal_of_row)
        self._clients = new_clients(clock, trace, requests, load, self._receive, serves_any=serves_any)
        self._refusals: dict[Request, Refusal] = {}

    def run(self) -> Record:
        self.clock.run()
        return self._record()

    def _receive(self, request: Request) -> None:
        request.arrival_ps, row = self.clock.now, self._clients.rows[request.id]
        self._entry.route(request)
        for watcher in self._watchers:
            watcher.arrived(request)
        if refusal := self._refusal_of_row[row]:
            self._answer(request, refusal)
        else:
            self._entry.send(request, self._output_len[row])
        if self._meters.note(self._clients.measured):
            self._wake_all()

    def _answer(self, request: Request, refusal: Refusal | None) -> None:
        if refusal:
            self._refusals[request] = refusal
        self._clients.answer(request)
        is_reported = request.id in self._clients.reported
        self._entry.close(request, counts=self._is_measured(request) and not refusal)
        for watcher in self._watchers:
            watcher.left(request, self.clock.now, is_reported=is_reported)
        if self._meters.note(self._clients.measured, ended=request):
            self._wake_all()

    def _is_measured(self, request: Request) -> bool:
        return request.arrival_ps >= self._load.warmup_ps and not self._clients.is_warmup(request)

    def _wake_all(self) -> None:
        """The next step of any replica starts a new meter, so none may be skipped."""
        for engine in self.engines:
            engine.wake()

    def _record(self) -> Record:
        clients, engines = self._clients, self.replicas.engines
        for engine in self.engines:
            engine.log.count()
        end_ps = max(engine.log.last_step_ps for engine in self.engines)
        meter = self._meters.close(end_ps)
        outputs = zip(clients.requests, map(self._output_len.__getitem__, clients.rows), strict=True)
        completed = {each: tokens for each, tokens in outputs if each.finish_ps}
        meter.count_requests(completed, self._load)
        model_meters = [replace(meter) for _ in engines[0].models]
        for model, own in enumerate(model_meters):
            own.count_requests(
                {each: tokens for each, tokens in completed.items() if each.model == model}, self._load
            )
        reported = slice(clients.reported.start, clients.reported.stop)
        requests = clients.requests[reported]
        accounts = [engine.log.ledger.close(end_ps) for engine in engines]
        measured = list(map(self._is_measured, requests))
        first_ps = min((each.arrival_ps for each in compress(requests, measured)), default=0)
        front_ends_ps = (front_end.busy_ps for each in self._sets for front_end in each.front_ends)
        tokens = list(zip(*([model.tokens for model in engine.models] for engine in engines), strict=True))
        rescues = [rescue for engine in self.engines for rescue in engine.rescues]
        offloaders = (engine.offloader for engine in self.engines if engine.offloader)
        return Record(
            requests=requests,
            rows=clients.rows[reported],
            replicas=[self.replicas.replica_of[request] for request in requests],
            refusals={n: self._refusals[each] for n, each in enumerate(requests) if each in self._refusals},
            measured=measured,
            warmup_ps=self._load.warmup_ps or first_ps,
            makespan_s=end_ps / PS_PER_S,
            num_steps=sum(engine.log.num_steps for engine in self.engines),
            meter=meter,
            gaps=pooled(list(chain.from_iterable(tokens))),
            model_gaps=list(map(pooled, tokens)) if len(tokens) > 1 else [],
            model_meters=model_meters,
            model_ps=list(map(sum, zip(*(engine.log.model_ps for engine in self.engines), strict=True))),
            front_end_busy=max(front_ends_ps, default=0) / (end_ps or 1),
            clients_ran_out=clients.ran_out,
            num_cache_resets=sum(rescue.num_cache_resets for rescue in rescues),
            num_deadlocks=sum(rescue.num_deadlocks for rescue in rescues),
            tiers=[offloader.log.close(meter.start_ps, meter.end_ps) for offloader in offloaders],
            accounts=combined(accounts),
            replica_accounts=accounts,
            replica_meters=[engine.log.meter for engine in engines],
            working_set_bytes=self._working_set_bytes(accounts),
            prefill=_prefill_record(self._proxy, requests, end_ps) if self._proxy else None,
        )

    def _working_set_bytes(self, accounts: Sequence[Accounts]) -> int:
        """The largest of any replica's, with what its allocator kept out of reach on average."""
        engines, replica_of = self.replicas.engines, self.replicas.replica_of
        allocators = [model.cache.allocator for model in engines[0].models]
        completed: list[list[list[Request]]] = [[[] for _ in allocators] for _ in engines]
        longest: dict[int, Request] = {}
        for request, replica in replica_of.items():
            if request.finish_ps:
                completed[replica][request.model].append(request)
            if self._refusals.get(request) is not Refusal.TOO_LONG:
                longest[request.model] = max(
                    longest.get(request.model, request), request, key=self._final_len
                )
        alone = (
            bytes_alone(allocators[each.model], each, self._final_len(each)) for each in longest.values()
        )
        least = max(alone, default=0)
        return max(
            max(least, working_set_bytes(allocators, requests)) + account.out_of_reach_bytes
            for requests, account in zip(completed, accounts, strict=True)
        )

    def _final_len(self, request: Request) -> int:
        return request.prompt_len + self._output_len[self._clients.rows[request.id]]


def _prefill_record(proxy: Proxy, requests: Sequence[Request], end_ps: int) -> PrefillRecord:
    logs = [engine.log for engine in proxy.prefill.engines]
    return PrefillRecord(
        requests=[proxy.remote_prefills[request] for request in requests],
        meters=[log.meter for log in logs],
        accounts=[log.ledger.close(end_ps) for log in logs],
        pool_bytes=proxy.prefill.engines[0].allocator.setup.pool_bytes,
        link_busy=proxy.link_busy_ps / (end_ps or 1),
    )

"""Clients, a router and replicas on one clock. A single server is a cluster of one."""

from collections.abc import Callable, Sequence
from itertools import compress

from jsim.cache.lookup import History
from jsim.cache.manager import KVCacheManager
from jsim.request import Request
from jsim.sim.admission import AdmissionCheck, Refusal
from jsim.sim.clients import Clients, Load, TraceClients
from jsim.sim.clock import Clock
from jsim.sim.engine import Engine
from jsim.sim.front_end import FrontEnd
from jsim.sim.ledger import Accounts, combined
from jsim.sim.meter import Meters
from jsim.sim.record import Record, Watcher
from jsim.sim.requests import make_requests
from jsim.sim.routers import RoundRobin, Router
from jsim.sim.scheduler import SchedulerConfig
from jsim.sim.steady_clients import SteadyClients
from jsim.sim.token_log import pooled
from jsim.sim.working_set import bytes_alone, working_set_bytes
from jsim.timing.executor import Executor
from jsim.timing.front_end import FrontEndCost
from jsim.traces.trace import Trace
from jsim.units import PS_PER_S


class Cluster:
    """There is a replica for each of the `caches`, which are alike and unused."""

    def __init__(
        self,
        trace: Trace,
        load: Load,
        caches: Sequence[KVCacheManager],
        config: SchedulerConfig,
        executor: Executor,
        watchers: Sequence[Watcher] = (),
        router: Callable[[Sequence[Engine]], Router] = RoundRobin,
        front_end: FrontEndCost | None = None,
    ) -> None:
        self.clock, self._load, self._watchers = Clock(), load, watchers
        history = History() if len(caches) > 1 else None
        for cache in caches:
            cache.history.cluster = history
        requests = make_requests(trace, caches[0])
        check = AdmissionCheck(caches[0], config.enable_chunked_prefill)
        self._output_len: list[int] = trace.output_len.tolist()
        self._refusal_of_row = [
            check.refusal(each, each.prompt_len + self._output_len[each.id]) for each in requests
        ]
        clients = SteadyClients if load.stream and not all(self._refusal_of_row) else TraceClients
        self._clients: Clients = clients(self.clock, trace, requests, load, self._receive)
        self._meters = Meters(self.clock, self._clients, executor, warms_up=load.warms_up)
        self.engines = [
            Engine(self.clock, replica, cache, config, executor, self._meters, watchers, self._answer)
            for replica, cache in enumerate(caches)
        ]
        self._front_ends = [FrontEnd(self.clock, front_end) for _ in caches] if front_end else []
        self.router = router(self.engines)
        self._replicas: dict[Request, int] = {}
        self._refusals: dict[Request, Refusal] = {}

    def run(self) -> Record:
        self.clock.run()
        return self._record()

    def _receive(self, request: Request) -> None:
        request.arrival_ps = self.clock.now
        engine, row = self.router.route(request), self._clients.rows[request.id]
        self._replicas[request] = engine.replica
        for watcher in self._watchers:
            watcher.arrived(request)
        if refusal := self._refusal_of_row[row]:
            self._answer(request, refusal)
        elif self._front_ends:
            self._front_ends[engine.replica].receive(request, self._enqueue)
        else:
            self._enqueue(request)
        if self._meters.note():
            self._wake_all()

    def _enqueue(self, request: Request) -> None:
        self.engines[self._replicas[request]].add(request, self._output_len[self._clients.rows[request.id]])

    def _answer(self, request: Request, refusal: Refusal | None) -> None:
        if refusal:
            self._refusals[request] = refusal
        self._clients.answer(request)
        is_reported = request.id in self._clients.reported
        counts = self._is_measured(request) and not refusal
        self.engines[self._replicas[request]].log.tokens.close(request, counts=counts)
        for watcher in self._watchers:
            watcher.left(request, self.clock.now, is_reported=is_reported)
        if self._meters.note(ended=request):
            self._wake_all()

    def _is_measured(self, request: Request) -> bool:
        return request.arrival_ps >= self._load.warmup_ps and not self._clients.is_warmup(request)

    def _wake_all(self) -> None:
        """The next step of any replica starts a new meter, so none may be skipped."""
        for engine in self.engines:
            engine.wake()

    def _record(self) -> Record:
        clients, engines = self._clients, self.engines
        for engine in engines:
            engine.log.count()
        end_ps = max(engine.log.last_step_ps for engine in engines)
        meter = self._meters.close(end_ps, len(engines))
        outputs = zip(clients.requests, map(self._output_len.__getitem__, clients.rows), strict=True)
        meter.count_requests({each: tokens for each, tokens in outputs if each.finish_ps}, self._load)
        reported = slice(clients.reported.start, clients.reported.stop)
        requests, accounts = (
            clients.requests[reported],
            [engine.log.ledger.close(end_ps) for engine in engines],
        )
        measured = list(map(self._is_measured, requests))
        first_ps = min((each.arrival_ps for each in compress(requests, measured)), default=0)
        return Record(
            requests=requests,
            rows=clients.rows[reported],
            replicas=[self._replicas[request] for request in requests],
            refusals={n: self._refusals[each] for n, each in enumerate(requests) if each in self._refusals},
            measured=measured,
            warmup_ps=self._load.warmup_ps or first_ps,
            makespan_s=end_ps / PS_PER_S,
            num_steps=sum(engine.log.num_steps for engine in engines),
            meter=meter,
            gaps=pooled([engine.log.tokens for engine in engines]),
            front_end_busy=max((each.busy_ps for each in self._front_ends), default=0) / (end_ps or 1),
            clients_ran_out=clients.ran_out,
            num_cache_resets=sum(engine.scheduler.num_cache_resets for engine in engines),
            accounts=combined(accounts),
            replica_accounts=accounts,
            working_set_bytes=self._working_set_bytes(accounts),
        )

    def _working_set_bytes(self, accounts: Sequence[Accounts]) -> int:
        """The largest of any replica's, with what its allocator kept out of reach on average."""
        completed: list[list[Request]] = [[] for _ in self.engines]
        for request, replica in self._replicas.items():
            if request.finish_ps:
                completed[replica].append(request)
        admissible = (each for each in self._replicas if self._refusals.get(each) is not Refusal.TOO_LONG)
        longest = max(admissible, key=self._final_len, default=None)
        alone = (
            bytes_alone(self.engines[0].cache.allocator, longest, self._final_len(longest)) if longest else 0
        )
        return max(
            max(alone, working_set_bytes(engine.cache.allocator, requests)) + account.out_of_reach_bytes
            for engine, requests, account in zip(self.engines, completed, accounts, strict=True)
        )

    def _final_len(self, request: Request) -> int:
        return request.prompt_len + self._output_len[self._clients.rows[request.id]]

"""One clock: the order within an instant, replicas, and what fast-forward lets a router see."""

from dataclasses import replace

import pytest

import jsim
from jsim.config.commands import Options
from jsim.experiments.scenario import prepare
from jsim.sim.invariants.case import Case, Row, full
from jsim.sim.invariants.check import starts
from jsim.sim.invariants.random_cases import FAMILIES, random_case, unit_for
from jsim.sim.invariants.stepper import VaryingTime
from jsim.sim.record import Watcher
from jsim.sim.routers.base import Router
from jsim.sim.scheduling_policies import Priority
from jsim.timing.predictors import FixedTime
from jsim.traces.trace import NO_PARENT
from jsim.units import PS_PER_S

pytestmark = pytest.mark.slow


class Diary(Watcher):
    def __init__(self):
        self.entries, self.spans = [], []

    def arrived(self, request):
        self.entries.append(f"{request.arrival_s:g}: {request.id} arrives")

    def ran(self, span):
        self.spans.append(span)

    def left(self, request, now_ps, *, is_reported):
        self.entries.append(f"{now_ps / PS_PER_S:g}: {request.id} leaves")


class EveryStep:
    """No `Predictor`, so nothing is skipped."""

    def __init__(self, executor):
        self.execute = executor.execute


def diary_of(rows, replicas=1, **limits):
    diary = Diary()
    record = (
        Case(rows, (full(),), 10**4, limits=limits, replicas=replicas).build(FixedTime(1), diary)[0].run()
    )
    return diary, record


def test_at_one_instant_steps_end_by_replica_then_requests_arrive_and_then_engines_schedule():
    """Request 2's alarm is the oldest of the events at 3, and replica 1's is older than replica 0's."""
    rows = [Row(0, 1, 3), Row(0, 1, 3), Row(3, 1, 1), Row(0, 1, 1, parent=0), Row(2, 1, 1)]
    diary, record = diary_of(rows, replicas=2)
    at_three = [entry[3:] for entry in diary.entries if entry.startswith("3:")]
    assert at_three == ["0 leaves", "4 leaves", "1 leaves", "2 arrives", "3 arrives"]
    assert record.ttft_s[2:4] == [1, 1]


def test_a_client_that_is_freed_as_a_request_falls_due_has_not_run_out():
    assert not diary_of([Row(0, 1, 2), Row(2, 1, 1)], max_concurrency=1)[1].clients_ran_out


@pytest.mark.parametrize("limits", [{}, {"max_concurrent_batches": 2}, {"policy": Priority}], ids=str)
def test_a_long_decode_is_a_few_events_whatever_arrives_at_another_replica(limits):
    rows = [Row(0, 1, 1000), *(Row(n + 0.5, 20_000, 1) if n % 2 else Row(n + 0.5, 1, 1) for n in range(200))]
    diary, record = diary_of(rows, replicas=2, **limits)  # replica 0's later requests are all rejected
    own = [span.steps for span in diary.spans if span.replica == 0]
    assert (sum(own), record.e2e_s[0]) == (1000, 1000)
    assert len(own) <= 4


@pytest.mark.parametrize("family", FAMILIES)
def test_replicas_in_turn_equal_separate_servers(family):
    for seed in range(8):
        case = random_case(seed, "jenga:lag=1,checkpoint=4", family)
        rows = sorted((row._replace(parent=NO_PARENT) for row in case.rows), key=lambda row: row.arrival_s)
        case = replace(case, rows=rows, limits=case.limits | {"max_concurrency": None, "acceptance_rate": 1})
        whole = replace(case, replicas=3).build(VaryingTime(case.groups))[0].run()
        assert whole.replicas == [n % 3 for n in range(len(rows))]
        for replica in range(min(3, len(rows))):
            alone = replace(case, rows=rows[replica::3]).build(VaryingTime(case.groups))[0].run()
            assert repr((whole.e2e_s[replica::3], whole.cached_tokens[replica::3])) == repr(
                (alone.e2e_s, alone.cached_tokens)
            )


class Emptiest(Router):
    """Goes by all that it can see, and keeps what it saw."""

    def start(self):
        self.index, self.read_metrics, self.seen = self.replicas.precise_index(), self.replicas.metrics(0), []
        self.books = self.replicas.requests_in_flight(), self.replicas.prefill_tokens(self.index)

    def route(self, request):
        figures = -self.index.hits(request), *self.read_metrics(), *self.books
        loads = list(zip(*(each.tolist() for each in figures), strict=True))
        self.seen.append(loads)
        return loads.index(min(loads))


@pytest.mark.parametrize("alloc", ["jenga:lag=1,checkpoint=4", "vllm", "vattention:unmap=true,lag=0"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_router_sees_the_same_with_fast_forward_as_without(alloc, family):
    for seed in range(8):
        case = replace(random_case(seed, alloc, family, unit_for(alloc)), replicas=2, router=Emptiest)
        if starts(case):
            timing = VaryingTime(case.groups)
            fast, slow = (case.build(executor)[0] for executor in (timing, EveryStep(timing)))
            assert repr(fast.run().requests) == repr(slow.run().requests)
            assert fast.replicas.router.seen == slow.replicas.router.seen


@pytest.mark.parametrize(
    "load", [{"request_rate": 6}, {"max_concurrency": 9, "warmup": 20, "async_scheduling": True}], ids=str
)
def test_fast_forward_changes_nothing_that_is_measured_on_replicas(load, monkeypatch):
    options = {"workload": "sharegpt", "output_len": 30, "num_requests": 60, "step_time": 0.02, "replicas": 3}
    fast = jsim.run(**options, **load)
    monkeypatch.setattr("jsim.sim.served_model.Predictor", ())  # no executor is one
    slow = jsim.run(**options, **load)
    assert fast.requests.equals(slow.requests)
    for field in ("steps", "measured_s", "requests_per_s", "mean_decode_batch", "limited_by", "memory"):
        assert fast.summary[field] == pytest.approx(slow.summary[field])


def test_the_summary_is_of_the_whole_and_of_each_replica(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("time_s,input_len,output_len\n0,160,1\n0,480,3\n")
    server = {"step_time": 1, "kv_cache_memory_bytes": "1GiB", "async_scheduling": False}
    result = jsim.run(trace=trace, replicas=3, **server, out=tmp_path / "out")
    summary, token = result.summary, 128 / 2**20
    assert [each["completed"] for each in summary["replicas"]] == [1, 1, 0]
    needed = [each["memory"] and each["memory"]["needed"] for each in summary["replicas"]]
    assert needed == pytest.approx([160 * token, 481 * token, None])
    assert summary["memory"]["needed"] == pytest.approx((160 + 3 * 481) / 4 * token)
    assert (summary["steps"], summary["requests_per_s"]) == (4, pytest.approx(2 / 3))
    assert result.timeline["busy"] @ result.timeline["duration_s"] == pytest.approx(4 / 3)
    assert jsim.load(tmp_path / "out").requests["replica"].tolist() == [0, 1]


def test_requests_in_prefill_on_many_replicas_are_no_overload():
    def run(rate):
        shape = {"input_len": 100, "output_len": 1, "max_num_seqs": 1, "kv_cache_memory_bytes": "1GiB"}
        return jsim.run(
            workload="fixed", num_requests=400, replicas=64, step_time=1, request_rate=rate, **shape
        )

    assert (light := run(40).summary)["ttft_s"]["p99"] < 1.5
    assert not light["overloaded"]
    assert run(640).summary["overloaded"]


def test_hits_and_their_losses_sum_to_the_same_on_any_number_of_replicas():
    def run(replicas):
        options = {"num_requests": 24, "input_len": 2000, "max_num_seqs": 1, "request_rate": 0.01}
        summary = jsim.run(workload="arxivqa", replicas=replicas, **options).summary
        return summary["prefix_hit_rate"], summary["lost_hits"]

    (hits, lost), (fewer_hits, more_lost) = run(1), run(4)
    assert lost["other_replica"] == 0 < more_lost["other_replica"]
    assert fewer_hits + sum(more_lost.values()) == pytest.approx(hits + sum(lost.values()))


def test_each_replica_has_the_default_load_of_one_server():
    scenario = prepare(Options(workload="sharegpt", replicas=3))
    assert (len(scenario.source.trace), scenario.load.max_concurrency) == (3 * 2500, 3 * 128)
    assert len(prepare(Options(workload="fixed", replicas=3, num_requests=10)).source.trace) == 10

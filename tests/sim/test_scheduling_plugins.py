"""A user's scheduling policy: from a file or a decorator, with options, in a sweep and through the suite."""

import hashlib

import pytest

import jsim
import jsim.plugin
from jsim.sim.scheduling_policies import SCHEDULING_POLICIES
from tests import ROOT

EXAMPLE = ROOT / "examples/shortest_first.py"


@pytest.fixture
def queue(tmp_path):
    """Three requests at once, of which one runs at a time, for a second."""
    (trace := tmp_path / "queue.csv").write_text("input_len,output_len,priority\n300,1,1\n200,1,0\n100,1,2\n")
    return {"trace": trace, "max_num_seqs": 1, "step_time": 1}


@pytest.mark.parametrize(
    ("policy", "finishes"),
    [
        ("fcfs", [1, 2, 3]),
        ("priority", [2, 1, 3]),
        (EXAMPLE, [3, 2, 1]),
        (f"{EXAMPLE}:seconds_per_token=0", [1, 2, 3]),
    ],
    ids=["fcfs", "priority", "file", "option"],
)
def test_a_policy_orders_a_traces_requests(queue, policy, finishes):
    assert jsim.run(**queue, scheduling_policy=policy).requests["e2e_s"].tolist() == finishes


def test_a_result_says_which_version_of_the_file_ran(queue):
    told = jsim.run(**queue, scheduling_policy=EXAMPLE).summary["scheduling_policy"]
    assert told["options"] == {"seconds_per_token": 0.001}
    assert list(told["sha256"].values()) == [hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()]


def test_a_decorator_names_a_policy(queue, monkeypatch):
    monkeypatch.setattr(SCHEDULING_POLICIES, "_classes", dict(SCHEDULING_POLICIES._classes))

    @jsim.plugin.register("latest")
    class Latest(jsim.plugin.SchedulingPolicy):
        def order(self, request):
            return -request.arrival_order

    assert jsim.run(**queue, scheduling_policy="latest").requests["e2e_s"].tolist() == [3, 2, 1]


def test_a_sweeps_workers_run_a_policy_from_a_file(queue):
    queue["max_num_batched_tokens"] = 100
    sweep = jsim.sweep(
        **queue, alloc="jenga", vary={"scheduling_policy": ["fcfs", str(EXAMPLE)]}, seeds=1, jobs=2
    )
    assert [each["e2e_s"]["mean"] for each in sweep.summaries] == pytest.approx([14 / 3, 10 / 3])


@pytest.mark.slow
def test_the_example_passes_the_suite_and_a_policy_that_changes_a_request_does_not(tmp_path):
    assert jsim.check_allocator(scheduling_policy=EXAMPLE, cases=12)["passed"]
    meddling = EXAMPLE.read_text().replace(
        "return request.arrival_s", "request.num_tokens += 1\n        return 0"
    )
    (path := tmp_path / "meddling.py").write_text(meddling)
    assert not jsim.check_allocator(scheduling_policy=path, cases=2)["passed"]


def test_priority_without_priorities_is_said_to_have_no_effect():
    warnings = jsim.run(workload="fixed", num_requests=2, scheduling_policy="priority").summary["warnings"]
    assert any(each.startswith("--scheduling-policy has no effect") for each in warnings)


def test_prefill_first_is_a_policy_and_so_excludes_another(queue):
    assert jsim.run(**queue, prefill_first=True).summary["scheduling_policy"]["name"] == "prefill-first"
    with pytest.raises(jsim.InputError, match="cannot be used with --scheduling-policy"):
        jsim.run(**queue, prefill_first=True, scheduling_policy="priority")


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("def order(self, request): return request.output_len", "not told a request's output_len"),
        ("def admits(self, request, running): pass", "admits must return True or False, not None"),
        ("def victim(self, running): pass", "victim must return a running request, not None"),
        ("def victim(self, running): return list(running)[-1]", "preempt one another for ever"),
        ("def __init__(self, weight): pass", "options must be keyword-only"),
    ],
)
def test_a_slip_in_a_policy_is_named(tmp_path, member, message):
    file = tmp_path / "mine.py"
    file.write_text(
        f"from jsim.plugin import SchedulingPolicy\nclass Mine(SchedulingPolicy):\n    {member}\n"
    )
    requests = {"workload": "fixed", "num_requests": 4, "input_len": 6000, "output_len": 10}
    crowded = {
        "kv_cache_memory_bytes": "1GiB",
        "max_model_len": 8000,
        "scheduler_reserve_full_isl": False,
        "enable_prefix_caching": False,
        "long_prefill_token_threshold": 512,
    }
    with pytest.raises(jsim.InputError, match=f"mine.py.*{message}"):
        jsim.run(**requests, **crowded, scheduling_policy=file)

import json

import numpy as np
import pandas as pd
import pytest

import jsim
from jsim import InputError
from jsim.plugin import SchedulingPolicy

SERVER = {"step_time": 0.1, "async_scheduling": False, "model": "llama-3.1-8b", "max_model_len": 1024}
SERVER |= {"kv_cache_memory_bytes": "1GiB", "alloc": "paged"}
COLUMNS = ["arrival_s", "ttft_s", "e2e_s"]


def requests_of(trace, **options):
    requests = jsim.run(trace=trace, **SERVER | options).requests
    return requests.assign(end_s=requests["arrival_s"] + requests["e2e_s"])


def table(times_s, sessions, output_len=10):
    return pd.DataFrame(
        {"arrival_s": times_s, "input_len": 8, "output_len": output_len, "session_id": sessions}
    )


def call(t, blocks, first=0):
    ids = list(range(first, first + blocks))
    return {"t": t, "in": 16 * blocks, "out": 2, "api_time": 1, "hash_ids": ids}


@pytest.fixture
def weka(tmp_path):
    def weka(*requests, **more):
        (tmp_path / "weka.json").write_text(json.dumps({"block_size": 16, "requests": requests} | more))
        return tmp_path / "weka.json"

    return weka


def test_a_turn_goes_at_its_time_or_when_the_reply_before_it_ends():
    requests = requests_of(table([5, 0.2, 0, 0.3, 0.4], ["a", "a", "a", "a", "b"]))
    assert requests["arrival_s"].tolist() == pytest.approx([5, 1, 0, 2, 0.4])


@pytest.mark.parametrize(
    "load",
    [{}, {"time_scale": 2}, {"request_rate": 0.5, "burstiness": 99}, {"max_concurrency": 2}, {"warmup": 3}],
    ids=str,
)
def test_a_session_column_changes_nothing_on_a_fast_server(load):
    trace = table(np.arange(12) // 2 * 2.0, [0, 1, 2] * 4, output_len=2)
    with_it, without = (requests_of(each, **load) for each in (trace, trace.drop(columns="session_id")))
    assert with_it[COLUMNS].equals(without[COLUMNS])


def test_a_session_of_one_turn_is_named_too():
    seen = []

    class Watching(SchedulingPolicy):
        def order(self, request):
            seen.append((request.conversation, request.turn))
            return 0

        def victim(self, running):
            return running[-1]

    requests_of(table([0, 1], ["a", "b"]), scheduling_policy=Watching)
    assert seen == [(0, 0), (1, 0)]


def test_an_agent_goes_on_when_its_sub_agents_have_ended(weka):
    agents = [{"t": 1, "type": "subagent", "requests": [call(0, 1, 50) | {"out": out}]} for out in (50, 30)]
    trace = weka(call(0, 2), *agents, call(4, 3))
    assert requests_of(trace)["arrival_s"].tolist() == pytest.approx([0, 1, 1, 6])
    turns = requests_of(trace, sessions=1, warmup=0)["arrival_s"][:5]
    assert turns.tolist() == pytest.approx([0, 0.2, 0.2, 7.2, 7.4])


@pytest.mark.parametrize("alloc", ["paged", "jenga:evict=belady"])
@pytest.mark.parametrize(("system_tokens", "first_hit"), [(0, 0), (32, 32)])
def test_copies_hit_their_own_histories_and_the_system_prompt(weka, system_tokens, first_hit, alloc):
    trace = weka(call(0, 4), call(3, 6), call(6, 8), system_tokens=system_tokens)
    requests = requests_of(trace, sessions=5, alloc=alloc)
    hits = set(zip(requests["input_len"], requests["cached_tokens"], strict=True))
    assert hits == {(64, first_hit), (96, 64), (128, 96)}


def test_copies_share_a_prefix_only_as_far_as_two_conversations_do():
    ids = [[1, 2, 3], [1, 2, 3, 4], [1, 5, 6, 7, 8]]
    trace = table([0, 2, 1], ["a", "a", "b"], 2).assign(hash_ids=ids, input_len=[48, 64, 80])
    requests = requests_of(trace, trace_block_size=16, sessions=4)
    assert set(zip(requests["input_len"], requests["cached_tokens"], strict=True)) == {
        (48, 16),
        (64, 48),
        (80, 16),
    }


def test_the_rate_is_that_of_the_long_run_despite_a_rare_long_pause(weka):
    times_s = [*range(0, 30, 2), 2000]
    summary = jsim.run(trace=weka(*(call(t, 1) for t in times_s)), sessions=12, **SERVER).summary
    assert summary["requests_per_s"] == pytest.approx(12 * 16 / (2000 - 15 + 16 * 0.2), rel=0.05)
    assert (summary["completed"], summary["source"]["clients"], summary["overloaded"]) == (368, 12, False)
    assert any("pauses of over 10 minutes" in each for each in summary["warnings"])


def test_no_more_and_no_fewer_are_under_way():
    requests = requests_of(table(np.zeros(9), np.arange(9) // 2, np.arange(1, 10)), sessions=3, replicas=2)
    arrivals_s = requests["arrival_s"].to_numpy()[9:, None] + 1e-6
    under_way = (requests["arrival_s"].to_numpy() < arrivals_s) & (arrivals_s < requests["end_s"].to_numpy())
    assert set(under_way.sum(axis=1)[:-3]) == {3}


def test_a_saved_stream_of_sessions_repeats_its_run(tmp_path):
    chat = {"workload": "sharegpt", "num_requests": 12, "input_len": 8, "output_len": 3, "sessions": 2}
    jsim.write_trace(**chat, out=tmp_path / "chat.jsonl")
    assert requests_of(tmp_path / "chat.jsonl")[COLUMNS].equals(requests_of(None, **chat)[COLUMNS])
    with pytest.raises(InputError, match="saved with --sessions"):
        requests_of(tmp_path / "chat.jsonl", max_concurrency=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trace_columns": "session=none"}, "needs conversations.* session_id"),
        ({"request_rate": 1}, "--request-rate"),
        ({"max_concurrency": 1}, "--max-concurrency"),
        ({"sessions": 10**6}, "50,000"),
    ],
)
def test_what_sessions_cannot_go_with(options, message):
    with pytest.raises(InputError, match=message):
        requests_of(table([0, 1], "a"), **{"sessions": 2} | options)


@pytest.mark.parametrize(
    ("options", "turns_behind", "overloaded"),
    [
        ({"time_scale": 4}, False, False),
        ({}, True, False),  # a reply takes 1 s on any server, and its next turn is due after half that
        ({"replicas": 30}, True, False),
        ({"time_scale": 4, "max_num_seqs": 1}, True, True),
    ],
)
def test_turns_that_fall_behind_are_an_overload_if_the_server_has_no_room(options, turns_behind, overloaded):
    summary = jsim.run(trace=table(np.arange(60) / 8, np.arange(60) % 4), **SERVER | options).summary
    assert (summary["turns_behind"], summary["overloaded"]) == (turns_behind, overloaded)
    assert any("were sent late" in line for line in summary["warnings"]) is turns_behind


def test_a_summary_counts_the_sessions_and_a_search_takes_none():
    assert jsim.run(trace=table([0, 1], "a"), sessions=2, **SERVER).summary["source"]["sessions"] == 2
    with pytest.raises(InputError, match="--sessions"):
        jsim.search(trace=table([0, 1], "a"), sessions=2, ttft_p99=1)

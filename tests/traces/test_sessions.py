import json

import numpy as np
import pandas as pd
import pytest

import jsim
from jsim import InputError
from jsim.traces.coarse_clock import coarse_clock
from jsim.traces.columns import Hints
from jsim.traces.own_format import write_own
from jsim.traces.reader import read_trace
from jsim.traces.trace import Trace

HEADER = "arrival_s,input_len,output_len,session_id\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **hints):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "t").write_text(text)
        return read_trace(tmp_path / "t", Hints(**hints))

    return read


def ties(source):
    trace = source.trace
    return trace.parent.tolist(), (trace.think_ns / 1e9).tolist(), dict(trace.joins)


def call(t, **more):
    return {"t": t, "in": 4, "out": 1, "api_time": 1, "hash_ids": [1, 2]} | more


def weka(*requests, **more):
    return [{"block_size": 2, "requests": list(requests)} | more]


def agent(t, *requests, **more):
    return {"t": t, "type": "subagent", "requests": list(requests)} | more


@pytest.mark.parametrize("name", ["session_id", "Session ID", "conversationId", "metadata.session_id"])
def test_turns_follow_their_times_in_whatever_order_the_rows_are(read, name):
    source = read(
        HEADER.replace("session_id", name) + "9,1,1,7\n0,1,1,7.0\n1,1,1,\n2,1,1,\n4,1,1, 7\n3,1,1,07\n"
    )
    assert ties(source) == ([4, -1, -1, -1, 1, -1], [5, 0, 0, 0, 4, 0], {})
    assert (source.trace.arrival_ns // 10**9).tolist() == [9, 0, 1, 2, 4, 3]
    assert f"4 sessions by {name}" in source.reading


def test_a_column_can_be_named_or_left_out(read):
    content = "arrival_s,input_len,output_len,session_id,user,took\n0,1,1,a,x,1\n5,1,1,b,x,1\n6,1,1,a,y,1\n"
    assert not read(content, columns="session=none").trace.has_sessions
    named = read(content, columns="session=user,duration=took")
    assert (ties(named), named.pauses_include_replies) == (([-1, 0, -1], [0, 4, 0], {}), False)
    assert read(content).pauses_include_replies


def test_burstgpts_pauses_leave_out_the_elapsed_time(read):
    header = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    rows = "5,a,4,M,1,1,2,Conversation log\n6,,1,M,1,1,2,API log\n45,a,2,M,1,1,2,Conversation log\n"
    assert ties(read(header + rows)) == ([-1, -1, 0], [0, 0, 36], {})


def test_the_times_are_no_durations_and_an_object_is_no_id(read):
    rows = [{"elapsed_s": t, "input_len": 1, "output_len": 1, "session": {"id": 1}} for t in (2, 7)]
    assert ties(read(rows, columns="time=elapsed_s")) == ([-1, 0], [0, 5], {})
    assert not read([rows[0] | {"session": {"a": 1}}], columns="time=elapsed_s").trace.has_sessions


def test_a_turns_number_orders_those_on_one_tick(read):
    assert ties(read(HEADER[:-1] + ",turn\n0,1,1,a,2\n0,1,1,a,1\n"))[0] == [1, -1]


def test_a_failed_turn_and_a_cut_leave_the_rest_in_line(read):
    content = HEADER + "0,1,1,a\n1,1,0,a\n5,1,1,a\n3,1,1,a\n"
    assert ties(read(content))[0] == [-1, 2, 0]
    assert ties(read(content, limit=2))[0] == [-1, 0]


def test_aiperfs_later_turns_have_a_timestamp_or_a_delay(read):
    row = {"input_length": 5, "output_length": 1, "hash_ids": [1]}
    turns = [{"timestamp": 1000}, {"delay": 250}, {"timestamp": 9000, "delay": 500}, {}]
    source = read([row | {"session_id": [7, "7"][n % 2]} | turn for n, turn in enumerate(turns)])
    assert ties(source) == ([-1, 0, 1, 2], [0, 0.25, 0.5, 0], {})
    assert source.trace.arrival_ns.tolist() == [0, -1, 8 * 10**9, -1]
    untimed = [{"session_id": "a", "input_length": 5, "output_length": 1} | each for each in ({}, turns[1])]
    assert ties(read(untimed)) == ([-1, 0], [0, 0.25], {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "0,1,1,a\n,1,1,b\n", "line 3: arrival_s is missing"),
        (HEADER + "0,1,1,1.23457E+18\n", "line 2: .* was rounded"),
        (HEADER[:-1] + ",delay\n0,1,1,a,\n,1,1,a,-3\n", "line 3: delay, '-3', must be a length of time"),
        ("input_len,output_len,session_id,delay\n1,1,a,\n1,1,a,3\n", "line 3: .* no stated unit"),
    ],
)
def test_what_cannot_be_a_session(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_session_goes_on_in_the_next_file(tmp_path):
    for day in (1, 2):
        (tmp_path / f"{day}.csv").write_text(f"{HEADER}{day},1,1,a\n")
    assert ties(read_trace(tmp_path, Hints()))[0] == [-1, 0]


def test_a_dataframe_with_blanks_and_timedeltas():
    frame = pd.DataFrame({"input_len": 5, "output_len": 1, "session_id": [1, None, 1]})
    stats = jsim.trace_stats(trace=frame.assign(delay=pd.to_timedelta([None, None, "3s"])))
    assert (stats["sessions"], stats["turns"]["max"], stats["pause_s"]["max"]) == (2, 2, 3)


def test_bailians_turns_name_their_parents(read):
    chats = [(1, -1, 1), (2, 1, 0), (3, 2, 1), (4, 1, 1), (5, 99, 1)]
    row = {"input_length": 5, "hash_ids": [1]}
    rows = [
        row | {"chat_id": chat, "parent_chat_id": parent, "timestamp": chat + 0.5, "output_length": output}
        for chat, parent, output in chats
    ]
    assert ties(read(rows)) == ([-1, 0, 0, -1], [0, 2, 3, 0], {})


def test_wekas_agent_waits_for_the_sub_agents_that_had_ended(read):
    agents = agent(2, call(0), call(3)), agent(2, call(0)), agent(2, call(0), call(20))
    source = read(weka(call(0), *agents, call(8), call(30)))
    joins = {6: (3, 2), 7: (5,)}
    assert ties(source) == ([-1, 0, 1, 0, 0, 4, 0, 6], [0, 1, 2, 1, 1, 19, 2, 7], joins)


@pytest.mark.parametrize(("t", "start_s"), [(11.5, 1.5), (1.5, 1.5), (30, 30)])
def test_a_sub_agents_time_may_be_its_end(read, t, start_s):
    assert read(weka(call(0), agent(t, call(0), duration_ms=10_000))).trace.span_s == start_s


@pytest.mark.parametrize(
    "content",
    [
        weka(call(0), agent(2, call(0)), agent(2, call(1)), call(8), tool_tokens=2, system_tokens=1),
        HEADER + "9,1,1,a\n0,1,1,a\n,1,1,a\n",
        HEADER + "0,1,1,a\n",
        "input_len,output_len,session_id,turn,delay_s\n1,1,a,2,5\n1,1,a,1,\n",
        "input_len,output_len,session_id\n1,1,a\n1,1,a\n",
    ],
)
def test_jsims_format_keeps_all_of_it(read, tmp_path, content):
    def whole(source):
        trace, (parents, thinks, joins) = source.trace, ties(source)
        marks = trace.has_sessions, trace.system_len, source.timed, source.pauses_include_replies
        return parents, thinks, {row: list(joins[row]) for row in joins}, trace.arrival_ns.tolist(), marks

    write_own(source := read(content), tmp_path / "own.jsonl")
    assert whole(read_trace(tmp_path / "own.jsonl", Hints())) == whole(source)
    assert read_trace(tmp_path / "own.jsonl", Hints(limit=1)).trace.parent.tolist() == [-1]


@pytest.mark.parametrize(
    ("afters", "message"),
    [([2, 1], "wait for one another"), ([5], "comes after 5"), ([None, [0, 1]], "different conversations")],
)
def test_turns_that_could_never_go(read, afters, message):
    row = {"arrival_ns": 0, "input_len": 1, "output_len": 1}
    with pytest.raises(InputError, match=message):
        read([{"jsim_trace": 2}, row, *(row | ({"after": each} if each else {}) for each in afters)])


def arrivals_s(shape, rate=4):
    return np.cumsum(np.random.default_rng(0).gamma(shape, 1 / shape / rate, 20_000))


def clock_of(times_s):
    return coarse_clock(
        Trace.of(np.rint(times_s * 1e9).astype(np.int64), *np.ones((2, len(times_s)), np.int64))
    )


@pytest.mark.parametrize(("tick_s", "jitter_s"), [(1, 0), (3, 0.001), (60, 0)])
@pytest.mark.parametrize("shape", [1, 0.25])
def test_a_coarse_clock_hides_no_burstiness_and_adds_none(tick_s, jitter_s, shape):
    times_s = arrivals_s(shape, rate=min(4, 60 / tick_s)) // tick_s * tick_s
    clock = clock_of(times_s - jitter_s * (times_s % 7 < 3))
    assert (clock.tick_s, 1 / clock.dispersion) == (pytest.approx(tick_s), pytest.approx(shape, rel=0.25))


def test_fine_clocks_are_not_flagged():
    for times_s in (
        arrivals_s(0.02),
        arrivals_s(1, rate=3000).round(3),
        arrivals_s(1, rate=0.02).round(),
        arrivals_s(1).round(3).repeat(8),
        np.arange(100.0),
    ):
        assert clock_of(times_s) is None


def test_ticks_crowd_a_router_that_goes_by_reports_unless_they_are_spread():
    trace = pd.DataFrame({"arrival_s": np.arange(60) // 6 * 3, "input_len": 100, "output_len": 5})
    fleet = {"replicas": 2, "router": "least-loaded:load=reported", "kv_cache_memory_bytes": "1GiB"}
    at_once, spread = (
        jsim.run(trace=trace, step_time=0.1, spread_ticks=each, **fleet) for each in (False, True)
    )
    assert [any("ticks of 3" in line for line in run.summary["warnings"]) for run in (at_once, spread)] == [
        1,
        0,
    ]
    times_s = spread.requests["arrival_s"]
    assert times_s.is_monotonic_increasing
    assert times_s.is_unique
    assert (times_s - trace["arrival_s"]).abs().max() < 3

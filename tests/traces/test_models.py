"""Requests that name their model, in traces and in workloads."""

import json

import numpy as np
import pandas as pd
import pytest

import jsim
from jsim.config.requests import SourceOptions
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.served import Served, find
from jsim.experiments.sources import Requests
from jsim.models.catalog import load_model
from jsim.traces.columns import Hints
from jsim.traces.own_format import write_own
from jsim.traces.reader import read_trace
from jsim.traces.stats import describe_trace, ideal_hit_tokens

BURSTGPT = """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,GPT-4,400,20,420,API log
6,Other,300,0,300,API log
7,ChatGPT,100,10,110,API log
9,ChatGPT ,200,30,230,API log
"""


def serving(*names, max_model_len=32768):
    """Each is `ALIAS=MODEL`, or a model."""
    return [
        Served(name.partition("=")[0], load_model(name.rpartition("=")[2]), max_model_len) for name in names
    ]


def named(*names):
    return [Served(name, load_model("llama-3.2-1b"), 1000) for name in names]


def load(served, input_cache=None, **options):
    return Requests(SourceOptions(**options), input_cache).load(served)


def models_of(trace):
    return [trace.model_of(row) for row in range(len(trace))]


def lines(path, *records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


@pytest.fixture
def burstgpt(tmp_path):
    (path := tmp_path / "burst.csv").write_text(BURSTGPT)
    return path


@pytest.fixture
def same_ids(tmp_path):
    row = {"input_length": 1024, "output_length": 1, "hash_ids": [1, 2]}
    rows = (row | {"timestamp": 1000 * n, "model": model} for n, model in enumerate("abab"))
    return lines(tmp_path / "ids.jsonl", *rows)


def test_rows_count_in_the_served_models_by_their_aliases(burstgpt):
    source = load(serving("chatgpt=llama-3.2-1b", "gpt 4=gemma-2-2b"), trace=burstgpt)
    assert source.trace.model.tolist() == [1, 0, 0]  # a failed row's model need not be served
    assert source.trace.model_names == ["chatgpt", "gpt 4"]
    assert not any("GPT" in note for note in source.notes)


def test_one_model_takes_all_rows_and_their_prefixes(same_ids):
    source = load(serving("llama-3.2-1b"), trace=same_ids)
    assert not source.trace.model.any()
    assert ideal_hit_tokens(source.trace) == 3 * 1024
    assert "names the models a and b, and all of its requests go to llama-3.2-1b" in source.notes[0]


def test_two_models_share_no_prefix(same_ids):
    assert ideal_hit_tokens(load(named("a", "b"), trace=same_ids).trace) == 2 * 1024
    models = describe_trace(read_trace(same_ids, Hints()))["models"]
    totals = {"requests": 2, "input_tokens": 2048, "output_tokens": 2, "ideal_hit_tokens": 1024}
    assert models == [{"name": "a"} | totals, {"name": "b"} | totals]


def test_a_cached_trace_is_sent_to_each_run_s_own_models(same_ids):
    cache = InputCache()
    for names, numbers in ("ab", [0, 1, 0, 1]), ("c", [0] * 4), ("ba", [1, 0, 1, 0]):
        source = load(named(*names), cache, trace=same_ids)
        assert source.trace.model.tolist() == numbers
        assert len(source.notes) == (names == "c")


@pytest.mark.parametrize(
    ("name", "served", "number"),
    [
        ("Gemma 3 12B", ["x", "gemma-3-12b"], 1),
        ("google/gemma-3-12b", ["x", "gemma-3-12b"], 1),
        ("mine", ["x", "/models/Mine/config.json"], 1),
        ("mine", ["C:\\models\\mine.toml", "x"], 0),
        ("org/mine", ["other/mine", "/models/org/mine/"], 1),
        ("GPT-4", ["gpt-4", "GPT-4"], 1),
        ("mine", ["org/mine", "mine"], 1),
        ("org/mine", ["other/mine", "x"], None),
        ("gemma-31b", ["gemma-3-1b", "x"], None),
        ("qwen-15b", ["qwen-1.5b", "x"], None),
        ("gpt-4", ["gpt-4o", "x"], None),
        ("/", ["x", "y"], None),
    ],
)
def test_names_match_as_they_are_typed(name, served, number):
    assert find(name, named(*served)) == number


def test_an_aliased_model_keeps_its_own_name_while_that_is_clear():
    assert find("gemma-2-2b", serving("a=llama-3.2-1b", "b=gemma-2-2b")) == 1
    with pytest.raises(InputError, match=r"llama-3.2-1b may be a or b"):
        find("llama-3.2-1b", named("a", "b"))


def test_a_name_that_is_not_served_is_refused(burstgpt):
    with pytest.raises(InputError) as refusal:
        load(named("ChatGPT", "mine"), trace=burstgpt)
    for part in ("names ChatGPT and GPT-4", "are ChatGPT and mine", "--served-model GPT-4=MODEL"):
        assert part in str(refusal.value)


def test_a_request_that_names_no_model_is_refused(tmp_path, burstgpt):
    with pytest.raises(InputError, match=r"does not say which model.*a and b.*--trace-columns model="):
        load(named("a", "b"), trace=burstgpt, trace_columns="model=none")
    row = {"input_len": 5, "output_len": 1}
    with pytest.raises(InputError, match="missing in 1 of the 2 requests"):
        load(named("a", "b"), trace=lines(tmp_path / "t.jsonl", row, row | {"model": "a"}))
    with pytest.raises(InputError, match=r"fixed does not say which model.*a and b"):
        load(named("a", "b"), workload="mmlupro:model=a+fixed")


def test_an_idle_model_and_names_that_fall_together_are_told(tmp_path):
    rows = ({"input_len": 5, "output_len": 1, "model": name} for name in ("one/a", "two/a"))
    notes = load(named("a", "b"), trace=lines(tmp_path / "t.jsonl", *rows)).notes
    assert notes[:2] == [
        "the requests that name one/a and two/a all go to a.",
        "no request names b, whose weights take memory all the same.",
    ]


def test_any_column_can_hold_the_models_and_the_format_stays(burstgpt):
    source = read_trace(burstgpt, Hints(columns="model=Log Type"))
    assert (source.details["format"], source.trace.model_names) == ("burstgpt", ("API log",))


def test_a_usage_record_has_its_model_inside(tmp_path):
    record = {"message": {"model": "a", "usage": {"input_tokens": 5, "output_tokens": 1}}}
    assert models_of(read_trace(lines(tmp_path / "t.jsonl", record), Hints()).trace) == ["a"]


def test_a_dataframe_names_models():
    frame = pd.DataFrame({"input_len": 5, "output_len": 1, "model": pd.Categorical([None, "a", "a"])})
    models = jsim.trace_stats(trace=frame)["models"]
    assert [(each["name"], each["requests"]) for each in models] == [("a", 2), (None, 1)]


def test_the_own_format_keeps_the_names(tmp_path, burstgpt):
    write_own(read_trace(burstgpt, Hints()), path := tmp_path / "own.jsonl")
    assert models_of(read_trace(path, Hints()).trace) == ["GPT-4", "ChatGPT", "ChatGPT"]
    lines(path, {"jsim_trace": 2}, {"input_len": 5, "output_len": 1, "model": 4})
    with pytest.raises(InputError, match="line 2: model must be a name"):
        read_trace(path, Hints())


def test_each_part_of_a_mix_is_drawn_for_its_own_model():
    served = [*serving("llama-3.2-1b", max_model_len=600), *serving("llama-3.2-11b-vision", "gemma-3-12b")]
    workload = "mmmupro:model=gemma-3-12b+mmmupro:model=meta/Llama-3.2-11B-Vision+fixed:model=llama-3.2-1b"
    source = load(served, workload=workload, num_requests=30)
    trace = source.trace
    assert np.bincount(trace.model).tolist() == [10, 10, 10]
    assert set(trace.input_len[trace.model == 0] + trace.output_len[trace.model == 0]) == {600}
    assert source.notes[0].startswith("for llama-3.2-1b, requests were cut")
    for number in (1, 2):
        alone = load(served[number : number + 1], workload="mmmupro", num_requests=50).trace
        assert {trace.images[row] for row in np.flatnonzero(trace.model == number)} <= set(alone.images)


def test_only_the_models_that_get_images_need_a_vision_tower(tmp_path):
    row = {"input_len": 50, "output_len": 1}
    path = lines(
        tmp_path / "t.jsonl", {"jsim_trace": 2}, row | {"model": "a"}, row | {"model": "b", "images": [9]}
    )
    assert len(load(serving("a=llama-3.2-1b", "b=gemma-3-12b"), trace=path).trace) == 2
    with pytest.raises(InputError, match=r"llama-3.2-1b is read without a vision tower.*--served-model"):
        load(serving("b=llama-3.2-1b", "a=gemma-3-12b"), trace=path)


def test_a_workload_s_model_is_the_default_and_must_be_served():
    options = {"workload": "fixed:model=gemma-2-2b", "num_requests": 2}
    assert jsim.run(**options).summary["config"]["model"] == "gemma-2-2b"
    with pytest.raises(InputError, match=r"names the model gemma-2-2b.*only llama-3.2-1b.*--served-model"):
        jsim.run(**options, model="llama-3.2-1b")
    with pytest.raises(InputError, match="name after model="):
        jsim.run(workload="fixed:model=")


def test_a_saved_mix_is_the_mix(tmp_path):
    options = {"workload": "sharegpt:model=gemma-2-2b+mmmupro:model=gemma-3-12b", "num_requests": 40}
    jsim.write_trace(**options, out=(path := tmp_path / "mix.jsonl"))
    served = [
        Served(each.name, each, each.max_model_len) for each in map(load_model, ("gemma-3-12b", "gemma-2-2b"))
    ]
    drawn, saved = load(served, **options).trace, load(served, trace=path).trace
    assert (models_of(saved), saved.input_len.tolist()) == (models_of(drawn), drawn.input_len.tolist())
    assert ideal_hit_tokens(saved) == ideal_hit_tokens(drawn) > 0


def test_load_shifts_from_one_model_to_another():
    workload = "fixed:model=a,final_weight=0+fixed:model=b,weight=0,final_weight=1"
    trace = load(named("a", "b"), workload=workload, num_requests=2000, request_rate=5).trace
    shares = trace.model[trace.arrival_order()].reshape(4, -1).mean(axis=1)
    assert shares == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.05)


@pytest.mark.parametrize(("chat", "is_told"), [("sharegpt:turns=3", True), ("sharegpt:recipe=vllm", False)])
def test_a_shift_that_a_stream_evens_out_is_told(chat, is_told):
    notes = load(serving("llama-3.2-1b"), workload=f"{chat},final_weight=0+fixed", num_requests=40).notes
    assert any("evens out" in note for note in notes) == is_told


def test_a_described_part_that_names_no_model_is_drawn_for_its_default():
    stats = jsim.trace_stats(workload="fixed:model=ministral-8b+mmmupro", num_requests=4)
    assert {each["name"] for each in stats["models"]} == {"ministral-8b", None}
    assert stats["images"] == 2


@pytest.mark.parametrize("load", [{}, {"sessions": 3}])
def test_a_replay_keeps_each_turn_s_model_and_its_hits_to_that_model(tmp_path, load):
    row = {"output_length": 1, "hash_ids": [1, 2], "session_id": "s"}
    turns = enumerate([("a", 1000), ("b", 1010), ("a", 1020)])
    path = lines(
        tmp_path / "t.jsonl",
        *(row | {"timestamp": 1000 * n, "model": model, "input_length": size} for n, (model, size) in turns),
    )
    rows = jsim.run(trace=path, served_model=["b=llama-3.2-1b", "a=llama-3.2-1b"], **load).requests
    assert set(zip(rows["input_len"], rows["model"], rows["cached_tokens"] > 0, strict=True)) == {
        (1000, "a", False),
        (1010, "b", False),
        (1020, "a", True),
    }

"""The synthetic workloads, their mixes, and when requests are sent."""

import csv
from collections import Counter

import numpy as np
import pytest

import jsim
from jsim.config.requests import SourceOptions
from jsim.experiments.served import Served
from jsim.experiments.sources import Requests
from jsim.models.catalog import load_model
from jsim.models.images import IMAGE_RULES, image_rule, qwen_vl
from jsim.sim.invariants.case import Case, Row, full
from jsim.timing.predictors import FixedTime
from jsim.traces.trace import NO_PARENT, Trace
from jsim.workloads.catalog import WORKLOADS
from jsim.workloads.fixed import Fixed
from jsim.workloads.mix import Part, mix
from jsim.workloads.workload import Recipe

LARGE = 40_000


def draw(workload, model=None, max_model_len=None, **options):
    requests = Requests(SourceOptions(workload=workload, **options))
    model = load_model(model or requests.default_model)
    return requests.load([Served(model.name, model, max_model_len or model.max_model_len)])


def near(value):
    return pytest.approx(value, rel=0.05)


def test_arxivqa_defaults():
    source = draw("arxivqa")
    trace = source.trace
    documents = Counter(segments[0] for segments in trace.segments)
    assert (len(documents), set(documents.values())) == (16, {4})
    assert all(55_000 <= length <= 129_000 for _, length in documents)
    assert trace.input_len.mean() == pytest.approx(92_000, rel=0.01)
    assert (set(trace.output_len), set(trace.arrival_ns)) == ({150}, {0})
    assert not source.notes


def test_arxivqas_settings():
    trace = draw("arxivqa:documents=3,questions=5,question_len=20,shortest=100,longest=100").trace
    assert (len(trace), set(trace.input_len), len({each[0] for each in trace.segments})) == (15, {120}, 3)
    trace = draw("arxivqa", num_requests=201, input_len=5000, output_len=9).trace
    assert (len(trace), set(trace.output_len), trace.input_len.mean()) == (201, {9}, near(5000))


def test_sharegpt_has_the_published_means_and_a_turn_carries_its_history():
    trace = draw("sharegpt", num_requests=LARGE).trace
    later = trace.parent != NO_PARENT
    history = np.where(later, (trace.input_len + trace.output_len)[trace.parent], 0)
    assert (trace.input_len - history).min() > 0
    assert ((trace.input_len - history).mean(), trace.output_len.mean()) == (near(80), near(295))
    assert (len(trace) / (~later).sum(), trace.think_ns[later].mean()) == (near(8.2), near(10e9))
    stats = jsim.trace_stats(workload="sharegpt", num_requests=LARGE)
    assert stats["ideal_hit_tokens"] == history.sum()


def test_a_turn_arrives_a_think_time_after_the_reply_and_hits_it():
    trace = draw("sharegpt", num_requests=60).trace
    got = jsim.run(workload="sharegpt", num_requests=60, alloc="ideal").requests
    later = np.flatnonzero(trace.parent != NO_PARENT)
    turn, before = got.iloc[later], got.iloc[trace.parent[later]]
    waits = turn["arrival_s"].to_numpy() - (before["arrival_s"] + before["e2e_s"]).to_numpy()
    assert waits == pytest.approx(trace.think_ns[later] / 1e9)
    assert turn["cached_tokens"].tolist() == (before["input_len"] + before["output_len"] - 1).tolist()


def test_vllms_recipe():
    trace = draw("sharegpt:recipe=vllm", num_requests=LARGE).trace
    assert (trace.input_len.mean(), trace.output_len.mean()) == (near(215), near(198))
    assert (trace.input_len.min(), trace.input_len.max(), trace.output_len.min()) == (4, 1024, 4)
    assert (trace.input_len + trace.output_len).max() <= 2048
    assert (set(trace.parent), any(trace.segments)) == ({NO_PARENT}, False)


def test_mmmupro_has_the_published_means_and_follows_the_models_rule():
    trace = draw("mmmupro").trace
    images = np.array([sum(each) for each in trace.images])
    assert (len(trace), images.mean(), set(trace.input_len - images)) == (2000, near(6193), {43})
    assert (set(trace.output_len), jsim.trace_stats(workload="mmmupro")["images"]) == ({200}, 2000)
    assert set(draw("mmmupro:images=2", "gemma-3-12b").trace.images) == {(256, 256)}
    assert set(draw("mmmupro:images=2", "llava-onevision-7b").trace.images) == {(730, 730)}
    assert set(draw("mmmupro", "internvl2-8b", image_tokens=99).trace.images) == {(99,)}


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize(
    "options", [{"workload": "mmmupro"}, {"workload": "fixed", "image_tokens": 9}], ids=str
)
def test_the_image_share_is_exact(options, share):
    trace = draw(**options, model="llama-3.2-11b-vision", image_share=share, num_requests=200).trace
    assert (len(trace), sum(map(bool, trace.images))) == (200, 200 * share)


def test_a_repeated_image_is_hit():
    options = {"workload": "mmmupro:repeat=0.5", "num_requests": 40}
    ceiling = jsim.trace_stats(**options)["ideal_hit_rate"]
    assert (
        jsim.run(**options).summary["prefix_hit_rate"]
        == pytest.approx(ceiling)
        == pytest.approx(0.5, abs=0.05)
    )


def test_image_tokens_are_those_of_transformers(reference_data):
    rules = {
        "llama32_vision": IMAGE_RULES["mllama"].tokens,
        "llama4_with_markers": IMAGE_RULES["llama4"].tokens,
        "llava_onevision_single": IMAGE_RULES["llava_onevision"].tokens,
        "qwen25_vl_max12845056": IMAGE_RULES["qwen2_vl"].tokens,
        "qwen2_vl_class_default_max1003520": lambda *image: qwen_vl(*image, side=28, least=4, most=1280),
    }
    rows = list(csv.DictReader((reference_data / "traces/checks/image_tokens.csv").read_text().splitlines()))
    for column, rule in rules.items():
        assert [rule(int(row["width"]), int(row["height"]), 1) for row in rows] == [
            int(row[column]) for row in rows
        ]
    assert {int(row["gemma3"]) for row in rows} == {image_rule(load_model("gemma-3-12b").image_tokens).tokens}


def test_mmlupro():
    trace = draw("mmlupro", num_requests=LARGE).trace
    assert {each[0] for each in trace.segments} == {(subject, 980) for subject in range(14)}
    assert (trace.input_len.mean(), trace.output_len.mean()) == (near(1174), near(146))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_says_that_it_is_synthetic(name):
    assert jsim.trace_stats(workload=name, num_requests=5)["source"]["stand_in"]


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("arxivqa", [4477245, 7500, 3296670]),
        ("sharegpt", [279040, 14601, 275464]),
        ("sharegpt:recipe=vllm", [10723, 9773, 0]),
        ("mmmupro:repeat=0.5", [319148, 10000, 152095]),
        ("mmlupro", [58627, 7517, 35280]),
        ("sharegpt:weight=9+arxivqa", [601851, 13891, 443649]),
    ],
)
def test_a_seed_gives_the_requests_that_it_gave_in_the_first_release(name, tokens):
    def drawn(seed):
        stats = jsim.trace_stats(workload=name, num_requests=50, seed=seed)
        return [stats[key] for key in ("input_tokens", "output_tokens", "ideal_hit_tokens")]

    assert drawn(7) == tokens != drawn(8)


def test_the_seed_decides_the_arrivals():
    first, again, other = (draw("fixed", seed=seed, request_rate=1, num_requests=5) for seed in (0, 0, 1))
    assert (
        first.trace.arrival_ns.tolist() == again.trace.arrival_ns.tolist() != other.trace.arrival_ns.tolist()
    )


@pytest.mark.parametrize("name", ["arxivqa", "sharegpt", "sharegpt:recipe=vllm", "mmlupro", "fixed"])
def test_lengths_are_brought_within_a_shorter_limit_with_a_note(name):
    source = draw(name, max_model_len=900)
    assert 850 < (source.trace.input_len + source.trace.output_len).max() <= 900
    assert "to fit the model" in source.notes[0]


def test_a_mix_has_its_weights_and_a_turn_follows_its_parent():
    source = draw("mmlupro:weight=3+arxivqa+sharegpt:weight=4", num_requests=800)
    assert [(part["name"], part["requests"]) for part in source.details["parts"]] == [
        ("mmlupro", 300),
        ("arxivqa", 100),
        ("sharegpt", 400),
    ]
    assert (source.trace.parent < np.arange(800)).all()


def test_a_mixs_parts_share_nothing():
    """Each part computes the examples of its 14 subjects for itself."""
    stats = jsim.trace_stats(workload="mmlupro+mmlupro", num_requests=2000)
    assert stats["ideal_hit_tokens"] == (2000 - 2 * 14) * 980


def test_a_mix_keeps_each_requests_priority():
    class Ranked(Fixed):
        def make(self, recipe):
            return self.source(Trace.of([0, 0], [5, 6], [1, 1], priority=[-5, -6]), [])

    recipe = Recipe(model=load_model("llama-3.1-8b"), max_model_len=4096, num_requests=4)
    trace = mix([Part(Fixed(), 1, 1), Part(Ranked(), 1, 1)], [recipe] * 2).trace
    assert dict(zip(trace.input_len, trace.priority, strict=True)) == {1024: 0, 5: -5, 6: -6}


def test_a_mix_shifts_over_time():
    trace = draw("fixed:weight=1,final_weight=0+arxivqa:weight=0,final_weight=1", num_requests=4000).trace
    long = (trace.input_len > 1024).reshape(4, -1).mean(axis=1)
    assert long == pytest.approx([0.125, 0.375, 0.625, 0.875], abs=0.04)


@pytest.mark.parametrize("burstiness", [0.25, 1, 4])
def test_gaps_have_the_rate_and_the_burstiness(burstiness):
    stats = jsim.trace_stats(workload="fixed", num_requests=LARGE, request_rate=7, burstiness=burstiness)
    assert (stats["requests_per_s"], stats["burstiness"]) == (near(7), near(burstiness))


def test_the_rate_of_a_chat_counts_its_later_turns():
    stats = jsim.trace_stats(workload="sharegpt", num_requests=LARGE, request_rate=7)
    assert (stats["requests_per_s"], stats["conversations_per_s"]) == (None, near(7 / 8.2))


def closed_loop(rows, clients):
    limits = {"max_concurrency": clients, "max_model_len": 50}
    return Case(rows, (full(),), 100, limits=limits).build(FixedTime(1))[0].run()


def test_in_a_closed_loop_a_request_is_sent_when_one_ends_or_is_rejected():
    record = closed_loop([Row(0, 1, 3), Row(0, 1, 5), *[Row(0, 99, 1)] * 2000, Row(0, 1, 4), Row(0, 1, 1)], 2)
    assert (record.arrival_s[-2:], record.ttft_s[-2:], record.makespan_s) == ([3, 5], [1, 1], 7)


def test_a_client_keeps_to_its_conversation():
    record = closed_loop([Row(0, 1, 2), Row(0, 1, 1), Row(10, 1, 1, parent=0)], 1)
    assert record.arrival_s == [0, 13, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workload": "sharegtp"}, "Did you mean 'sharegpt'"),
        ({"workload": "sharegpt+"}, "unknown workload ''"),
        ({"workload": "sharegpt:think=1"}, "Did you mean 'think_time'"),
        ({"workload": "sharegpt:recipe=vllm,turns=3"}, "single turns"),
        ({"workload": "arxivqa:documents=0"}, "documents must be a whole number from 1"),
        ({"workload": "mmmupro:repeat=2"}, "from 0 to 1"),
        ({"workload": "fixed:weight=0+arxivqa:weight=0"}, "every weight"),
        ({"workload": "sharegpt", "image_share": 0.5}, "has no images"),
        ({"workload": "mmmupro", "model": "llama-3.1-8b"}, "without a vision tower"),
        ({"workload": "mmmupro", "model": "internvl2-8b"}, "Give --image-tokens"),
        ({"workload": "mmlupro", "output_len": 10**6}, "no room for a prompt"),
        ({"workload": "arxivqa:shortest=9,longest=8"}, "shortest, 9, exceeds its longest, 8"),
        ({"workload": "mmmupro:images=10000"}, "10,000 images, and the limit is 4,096"),
        ({"burstiness": 2}, "goes with --request-rate"),
    ],
    ids=str,
)
def test_a_bad_workload_is_refused(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(**options)

"""The highest rate that meets latency targets."""

import json

import pytest
from click.testing import CliRunner

import jsim
from jsim.cli import app

CASE = {"workload": "fixed", "model": "gemma-2-9b", "num_requests": 300, "output_len": 16, "window": 128}


def test_the_rate_meets_the_targets_and_one_a_little_higher_does_not():
    search = jsim.search(ttft_p99=0.4, tpot_p99=0.05, alloc=["paged", "jenga"], burstiness=0.5, **CASE)
    for answer in search.summaries:
        rate = answer["request_rate"]
        above = min(probe["request_rate"] for probe in answer["probes"] if probe["request_rate"] > rate)
        at, over = (
            jsim.run(request_rate=each, alloc=answer["alloc"], burstiness=0.5, **CASE).summary
            for each in (rate, above)
        )
        assert above <= 1.01 * rate
        assert at == answer["summary"]
        assert at["ttft_s"]["p99"] <= 0.4
        assert at["tpot_s"]["p99"] <= 0.05
        assert over["ttft_s"]["p99"] > 0.4 or over["tpot_s"]["p99"] > 0.05
    table = search.table
    assert table["speedup"].tolist() == (table["request_rate"] / table["request_rate"][0]).tolist()
    assert "the highest rate with p99 TTFT 400.0 ms and TPOT 50.0 ms" in str(search)


def test_a_run_too_short_to_build_a_queue_is_pointed_out(caplog):
    jsim.search(ttft_p99=0.6, alloc="jenga", **CASE)
    assert "too short to show that this rate can last" in caplog.text


def test_an_allocator_that_cannot_serve_is_a_row():
    flags = "--workload fixed --num-requests 200 --output-len 8 --ttft-p99 0.3 --jobs 1"
    flags += " --kv-cache-memory-bytes 2GiB"
    result = CliRunner().invoke(app, ["search", *flags.split(), "--alloc=reserve", "--alloc=paged", "--json"])
    reserve, paged = json.loads(result.stdout)
    assert reserve["error"].startswith("reserve needs")
    assert (paged["speedup"], paged["missed_above"]) == (None, ["ttft_s"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a target"),
        ({"ttft_p99": 1, "request_rate": 3}, "sets the load"),
        ({"ttft_p99": 1000}, "even when all requests come at once"),
        ({"ttft_p99": 8}, "too short to show"),
        ({"tpot_p99": 1e-4}, "no rate meets the targets"),
    ],
)
def test_a_search_with_no_answer_says_why(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.search(alloc="jenga", **CASE, **options)

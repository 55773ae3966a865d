"""A server without a queue is limited by its arrivals only as far as it had time to spare."""

import pytest

import jsim

SERVER = {"workload": "fixed", "model": "llama-3.1-8b", "input_len": 200, "output_len": 100}


@pytest.mark.parametrize(
    ("load", "limit"),
    [
        ({"num_requests": 20, "request_rate": 1}, "arrivals"),
        ({"num_requests": 20, "max_concurrency": 2}, "arrivals"),
        ({"num_requests": 100, "request_rate": 150}, "gpu"),
        ({"num_requests": 20, "max_concurrency": 4, "max_num_seqs": 4}, "gpu"),
        ({"num_requests": 20}, "gpu"),
    ],
)
def test_the_largest_share_names_the_limit(load, limit):
    assert jsim.run(**SERVER, **load).summary["limited_by"][limit] > 0.75

"""`paged` against vLLM 0.35.0 without its hybrid manager."""

import pytest

from tests.goldens import check_requests, check_steps, paged_goldens

GOLDENS = paged_goldens()
each_golden = pytest.mark.parametrize("golden", GOLDENS, ids=lambda golden: golden["name"])


def test_all_seven_are_found():
    assert len(GOLDENS) == 7


@each_golden
def test_every_step_matches(golden):
    check_steps(golden)


@each_golden
def test_every_request_matches_on_the_fast_path(golden):
    check_requests(golden)

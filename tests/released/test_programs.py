"""A program that follows the release's docs, or reads its files, gets the release's answer."""

import json

import pytest

from tests.released.answers import ANSWERS, answer_of, differences
from tests.released.programs import PROGRAMS

RELEASED = json.loads(ANSWERS.read_text())
TOLD_OF = {
    "run_with pool": {"kv_pool_bytes", "waste"},  # which counts what is left over after the last page
    "capacity": {"max_model_len", "max_num_batched_tokens"},
    "model deepseek-v3.toml": {"weights_bytes"},
    **{f"trace {name}": {"later_turns", "conversations_per_s"} for name in ("bailian.jsonl", "weka.json")},
}
"""The fields whose change CHANGELOG.md tells of: a pool worked out, defaults filled in, 16-bit routers, and
turns that wait for replies."""


@pytest.mark.usefixtures("the_releases_server")
@pytest.mark.parametrize("name", sorted(RELEASED.keys() | PROGRAMS.keys()))
def test_a_program_gets_the_answer_that_the_release_gave(name, tmp_path):
    changed, told = differences(RELEASED[name], answer_of(name, tmp_path)), TOLD_OF.get(name, ())
    assert {path: each for path, each in changed.items() if path.rpartition("/")[2] not in told} == {}


def test_an_answer_may_gain_a_field_and_may_not_lose_or_change_one():
    released = {"kept": 1.0, "changed": [1.0], "lost": None, "warnings": ["In these words."]}
    present = {"kept": 1.0, "changed": [1.001], "added": 2, "warnings": []}
    assert differences(released, present).keys() == {"/changed/0", "/lost"}

"""`jenga:rules=artifact` against runs of its authors' code, and each of its settings by itself."""

import gzip
import json
import tomllib

import pytest

from jsim.models.model import Kind, LayerGroup
from jsim.sim.invariants.case import Case, Row
from jsim.sim.scheduling_policies import PrefillFirst
from jsim.timing.predictors import FixedTime
from tests import DATA

RECORDED = sorted((DATA / "jenga").glob("*.json.gz"))


def to_case(recorded, alloc):
    flags = {name[2:]: value for name, _, value in (each.partition("=") for each in recorded["jsim_args"])}
    model = tomllib.loads(recorded["model_toml"])
    rows = []
    for each in recorded["requests"]:
        images = (each["image_tokens"],) if "image_tokens" in each else ()
        length, ids = each["input_length"] + sum(images), () if images else each["hash_ids"]
        rows.append(Row(each["arrival_step"], length, each["output_length"], ids, images))
    return Case(
        rows,
        tuple(LayerGroup(**group | {"kind": Kind(group["kind"])}) for group in model["groups"]),
        int(flags["kv-cache-memory-bytes"]),
        alloc,
        int(flags["block-size"]),
        int(flags.get("trace-block-size", 512)),
        "enable-prefix-caching" in flags,
        {
            "max_model_len": model["max_model_len"],
            "max_num_seqs": int(flags["max-num-seqs"]),
            "max_num_batched_tokens": int(flags["max-num-batched-tokens"]),
            "watermark": float(flags["watermark"]),
            "enable_chunked_prefill": False,
            "count_hits": False,
            "policy": PrefillFirst,
        },
    )


def errors(recorded, alloc):
    """In steps, as a share of the recorded ones; and in hits, as a share of the prompts' tokens."""
    cluster, _ = to_case(recorded, alloc).build(FixedTime(1))
    record, expected = cluster.run(), recorded["expected"]
    assert not record.refusals
    prompt_tokens = sum(each["input_length"] for each in recorded["requests"])
    return (
        cluster.engines[0].num_steps / expected["num_steps"] - 1,
        (sum(record.cached_tokens) - expected["cached_tokens"]) / prompt_tokens,
    )


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_run_is_met(path):
    steps, hits = errors(json.loads(gzip.decompress(path.read_bytes())), "jenga:rules=artifact")
    assert abs(steps) < 0.04
    assert abs(hits) < 0.05

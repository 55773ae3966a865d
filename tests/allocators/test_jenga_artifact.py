"""`jenga:rules=artifact` against runs of its authors' code, and each of its settings by itself."""

import gzip
import json
import tomllib

import pytest

import jsim
from jsim.models.model import Kind, LayerGroup
from jsim.sim.invariants.case import Case, Row, cross, full, sliding, state
from jsim.sim.invariants.content_audit import ContentAudit
from jsim.sim.invariants.ledger_audit import LedgerAudit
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
        record.num_steps / expected["num_steps"] - 1,
        (sum(record.cached_tokens) - expected["cached_tokens"]) / prompt_tokens,
    )


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_run_is_met(path):
    steps, hits = errors(json.loads(gzip.decompress(path.read_bytes())), "jenga:rules=artifact")
    assert abs(steps) < 0.04
    assert abs(hits) < 0.05


UNCHUNKED = {"enable_chunked_prefill": False}


class Audit(ContentAudit):
    """Notes the pages that are held in each step, as (group, the tokens up to the page's end)."""

    def __init__(self, case):
        super().__init__(case)
        self.pages = []

    def inspect(self, step):
        super().inspect(step)
        self.pages.append({(each.group, each.end): each.page for each in self.held()})


def audited(rows, groups, pool_bytes, alloc, **settings):
    audit = Audit(Case(rows, groups, pool_bytes, alloc, **settings))
    return audit, audit.run()


@pytest.mark.parametrize("alloc", ["jenga", "vllm", "static", "gcd"])
def test_a_trimmed_prefill_takes_only_its_last_window(alloc):
    def window_pages(trim, **settings):
        text = f"{alloc}:lag=0,trim_prefill={trim}"
        audit, _ = audited([Row(0, 20, 2)], (sliding(4), full()), 200, text, **settings)
        number = next(n for n, group in enumerate(audit.allocator.layout) if group.layer_groups == (0,))
        return sorted(end for group, end in audit.pages[0] if group == number)

    assert window_pages("true", prefix_caching=False, limits=UNCHUNKED) == [17, 18, 19, 20]
    assert len(window_pages("false", prefix_caching=False, limits=UNCHUNKED)) == 20
    assert len(window_pages("true", prefix_caching=True, limits=UNCHUNKED)) == 20
    assert len(window_pages("true", prefix_caching=False)) == 20


def test_trimming_lets_in_a_longer_prompt_and_wastes_nothing():
    def audit(trim):
        alloc = f"jenga:lag=0,trim_prefill={trim}"
        return LedgerAudit(Case([Row(0, 20, 1)], (sliding(4), full()), 26, alloc, 1, 1, False, UNCHUNKED))

    assert audit("false").run().refusals
    means = audit("true").run().accounts.mean_bytes
    assert (means["needed"], means["dead"]) == (24, 0)


@pytest.mark.parametrize(("margin", "hit"), [(0, 12), (1, 0)])
def test_a_hit_needs_its_margin_cached_too(margin, hit):
    """The second request evicts the window pages that the first left behind."""
    rows = [Row(0, 12, 2, range(12)), Row(20, 5, 1), Row(50, 13, 1, range(13))]
    _, record = audited(rows, (sliding(4), full()), 27, f"jenga:lag=0,hit_margin={margin}")
    assert record.cached_tokens[2] == hit


def checkpoints(settings, step, output_len=8):
    audit, _ = audited([Row(0, 13, output_len)], (state(1, True),), 64, f"jenga:checkpoint=4,{settings}")
    return sorted(end for _, end in audit.pages[step] if end)


def test_the_latest_checkpoints_are_held_to_the_end():
    assert checkpoints("held_checkpoints=0", 1) == []
    assert checkpoints("held_checkpoints=2", 1) == [8, 12]
    assert checkpoints("held_checkpoints=2", -1) == [12, 16, 20]
    assert checkpoints("held_checkpoints=2,decode_checkpoints=false", -1) == [8, 12]


@pytest.mark.parametrize(("working_state", "large_pages"), [("first", 2), ("last", 1)])
def test_checkpoints_fill_a_large_page_only_if_the_working_state_comes_last(working_state, large_pages):
    alloc = f"jenga:checkpoint=4,working_state={working_state}"
    audit, _ = audited([Row(0, 9, 1)], (state(1, True), full(2)), 64, alloc)
    saved = [audit.pages[0][0, end] for end in (4, 8)]
    assert len({audit.allocator.address(0, page) // 2 for page in saved}) == large_pages


@pytest.mark.parametrize(("backdate", "hit"), [(0, 1), (200, 4)])
def test_pages_that_were_left_behind_go_before_older_ones(backdate, hit):
    rows = [Row(0, 4, 1, "abcd"), Row(10, 12, 2), Row(20, 3, 1), Row(30, 5, 1, "abcde")]
    _, record = audited(rows, (sliding(4),), 17, f"jenga:lag=0,backdate={backdate}")
    assert record.cached_tokens[3] == hit


@pytest.mark.parametrize(("allocate_first", "hit"), [("false", 12), ("true", 0)])
def test_early_misses_evict_what_would_have_been_hit(allocate_first, hit):
    """Once the window's first pages are gone, the oldest in the pool are its last."""
    rows = [Row(0, 12, 2, range(12)), Row(20, 5, 1), Row(50, 13, 1, range(13))]
    _, record = audited(rows, (sliding(4), full()), 27, f"jenga:lag=0,allocate_first={allocate_first}")
    assert record.cached_tokens[2] == hit


@pytest.mark.parametrize(
    ("counted", "first_step"), [("true", [(0, 0, 20)]), ("false", [(0, 0, 24), (1, 0, 24)])]
)
def test_images_may_cost_no_token_budget(counted, first_step):
    rows, alloc = [Row(0, 24, 1, images=(20,))] * 2, f"paged:count_image_tokens={counted}"
    audit, _ = audited(rows, (full(), cross()), 400, alloc, limits={"max_num_batched_tokens": 8})
    assert audit.batches[0] == first_step


def test_only_a_setting_that_is_named_is_told_to_have_no_effect():
    def warnings(alloc):
        return jsim.run(model="gemma-2-2b", workload="fixed", num_requests=1, alloc=alloc).summary["warnings"]

    assert not [each for each in warnings("jenga:rules=artifact") if "no effect" in each]
    told = warnings("jenga:trim_prefill=true,held_checkpoints=2,backdate=9")
    assert [each.split()[0] for each in told] == ["jenga:trim_prefill", "jenga:held_checkpoints"]

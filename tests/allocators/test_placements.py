"""`gcd`, `max`, `static`, `reserve` and `ideal`, and the policies that allocators share."""

from dataclasses import replace

import pytest

import jsim
from jsim.allocators.base import USAGE, Setup
from jsim.allocators.extents import Buddies, FreeRanges
from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.request import Request
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.sim.ledger import WASTE
from jsim.timing.predictors import FixedTime


def build(alloc, groups, pool_bytes, **settings):
    setup = Setup(groups=groups, pool_bytes=pool_bytes, **{"block_size": 1} | settings)
    return AllocatorSpec.parse(alloc).build(setup)


def run(alloc, rows, groups, pool_bytes=1000, **settings):
    return Case(rows, groups, pool_bytes, alloc, **settings).build(FixedTime(1))[0].run()


def test_a_gcd_entry_spans_pages_wherever_they_are_free():
    gcd, request = build("gcd", (full(2), full(3)), 6), Request(0, 1)
    small = gcd.take(request, [3, 0])[0].copy()
    assert [gcd.address(0, page) for page in small] == [0, 2, 4]
    gcd.give_back(request, [small[::2], small[:0]])
    (large,) = gcd.take(request, [0, 1])[1]
    assert gcd.extents(1, large) == [(4, 2), (0, 1)]
    assert gcd.report([]) == {"page_bytes": 1, "pages_per_entry": [2, 3]}


def test_gcds_kernel_is_unpriced_unless_a_factor_is_given():
    options = {"num_requests": 4, "input_len": 20_000, "output_len": 400}
    jenga, gcd, slow = jsim.compare(**options, alloc=["jenga", "gcd", "gcd:decode_factor=2"]).summaries
    assert (gcd["hardware"]["kernel"]["basis"], gcd["speedup"]) == ("unpriced", 1)
    assert slow["ttft_s"]["mean"] == pytest.approx(jenga["ttft_s"]["mean"], rel=0.02)
    assert slow["tpot_s"]["mean"] > 1.1 * jenga["tpot_s"]["mean"]
    assert "the memory layout of gcd" in " ".join(str(jsim.run(**options, alloc="gcd")).split())


def test_max_pads_a_page_or_fills_it():
    def pages(alloc):
        layout = build(alloc, (full(2), state(27)), 1000, block_size=4).layout
        return layout[0].block_size, [(group.page_bytes, group.padding_bytes) for group in layout]

    assert pages("max") == (4, [(27, 19), (27, 0)])
    assert pages("max:fill=true") == (12, [(27, 3), (27, 0)])


@pytest.mark.parametrize(
    ("settings", "groups", "partitions"),
    [
        ("split=paper", (full(1), sliding(9, 4)), [1900, 3800]),
        ("split=3:1", (full(1), sliding(9, 1)), [4275, 1425]),
        ("split=sglang", (full(1), sliding(9, 5)), [1140, 4560]),  # at 1 to 5, windows take 80%
        ("split=sglang,swa_full_tokens_ratio=0.1", (full(1), sliding(9, 5)), [3800, 1900]),
        ("split=sglang", (full(1), state(10)), [3000, 2700]),  # states take 47%
    ],
)
def test_statics_splits(settings, groups, partitions):
    assert build(f"static:{settings}", groups, 5700).report([0])["partition_bytes"] == partitions


def test_static_tells_of_cached_bytes_that_requests_could_not_use():
    options = {"num_requests": 16, "input_len": 9000, "window": 512, "kv_cache_memory_bytes": "2GiB"}
    result = jsim.run(**options, alloc="static:split=1:4")
    assert result.summary["allocator"]["cached_out_of_reach"] > 0.2
    assert "its waste leaves out" in " ".join(str(result).split())


def test_a_full_partition_strands_the_others():
    static = build("static:split=1:1", (full(), full()), 20)
    static.take(Request(0, 1), [10, 2])
    assert static.take(Request(1, 1), [1, 0]) is None
    assert dict(zip(USAGE, static.usage(), strict=False))["stranded"] == 8


@pytest.mark.parametrize("buddy", ["false", "true"])
def test_paper_orca_fits_7_requests_of_opt_13b(tmp_path, buddy):
    """800 KB a token, 12 GB in all, and 2,048 tokens reserved each (arXiv 2309.06180, figure 13)."""
    model = tmp_path / "opt-13b.toml"
    model.write_text(
        'max_model_len = 2048\n[[groups]]\nkind = "full"\nlayers = 40\nbytes_per_token = 20480\n'
    )
    options = {"model": model, "kv_cache_memory_bytes": "12GiB", "alloc": f"reserve:buddy={buddy}"}
    options |= {"input_len": 161, "output_len": 338}
    assert jsim.capacity(**options).summaries[0]["requests"] == 7
    result = jsim.run(**options, workload="fixed", num_requests=70, step_time=1)
    assert (result.summary["mean_decode_batch"], result.summary["preemptions"]) == (7, 0)


@pytest.mark.parametrize(
    ("settings", "reserved", "padding"),
    [
        ("length=max", 100, 0),
        ("length=pow2", 41, 0),
        ("length=known", 34, 0),
        ("length=known,buddy=true", 34, 30),
    ],
)
def test_what_reserve_sets_aside(settings, reserved, padding):
    """The last output token needs no room."""
    record = run(f"reserve:{settings}", [Row(0, 10, 25)], (full(),), limits={"max_model_len": 100})
    mean = record.accounts.mean_bytes
    assert (mean["needed"] + mean["reserved"], mean["padding"]) == pytest.approx((reserved, padding))


def test_a_reservation_needs_one_gap_and_not_just_the_bytes():
    rows = [Row(0, 10, 1), Row(0, 2, 9), Row(0, 10, 1), Row(0, 15, 1)]
    record = run("reserve:length=known", rows, (full(),), pool_bytes=30)
    assert record.ttft_s == [1, 1, 1, 10]


def test_reserve_says_so_when_the_longest_request_has_no_room():
    with pytest.raises(jsim.InputError, match="Lower --max-model-len"):
        jsim.run(alloc="reserve", kv_cache_memory_bytes="1GiB")


def test_free_ranges_merge_and_buddies_split_the_smallest_block():
    ranges = FreeRanges(9)
    for start in (0, 3, 6):
        ranges.take(range(start, start + 3))
    for start in (0, 6, 3):
        ranges.put(range(start, start + 3))
    assert ranges.gaps == [range(9)]
    assert [Buddies(14).find(size) for size in (1, 4, 8, 16)] == [12, 8, 0, None]


@pytest.mark.parametrize(
    "model", ["gemma-2-9b", "llama-3.2-11b-vision", "gemma-3-12b", "pyramidkv-8b", "qwen3.5-27b"]
)
def test_ideal_wastes_nothing(model):
    images = {"image_tokens": 999} if "vision" in model or "gemma-3" in model else {}
    options = {"workload": "fixed", "num_requests": 3, "input_len": 5003, "output_len": 9, **images}
    memory = jsim.run(**options, model=model, alloc="ideal", kv_cache_memory_bytes="8GB").summary["memory"]
    assert [memory[state] for state in WASTE] == [0] * len(WASTE)


@pytest.mark.parametrize("alloc", ["gcd", "max", "jenga", "marconi", "vllm", "static", "ideal"])
@pytest.mark.parametrize("groups", [(full(), sliding(2)), (full(), state(1, True))], ids=["window", "state"])
def test_retention_means_the_same_everywhere(alloc, groups):
    """The second request shares 11 tokens with the first, and the third shares them with both."""
    rows = [Row(10 * n, 30, 1, "s" * 11 + 19 * rest) for n, rest in enumerate("abc")]

    def hits(retention):
        return run(f"{alloc}:lag=0,checkpoint=1,retention={retention}", rows, groups).cached_tokens[1:]

    assert [hits(retention) for retention in ("all", 4, 0)] == [[11, 11], [8, 11], [0, 11]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vllm:retention=some", "a whole number from 0 to .* or all"),
        ("jenga:checkpoint=-1", "or marconi or vllm"),
        ("jenga:evict=marconni", "Did you mean 'marconi'"),
        ("jenga:alpha=1", "goes with evict=marconi"),
        ("marconi:alpha=nan", "or tuned"),
        ("jenga:lag=1,lag=2", "given twice"),
        ("paged:lag=0", "unknown paged option"),
        ("vattention:page=100KB", "a power of two"),
        ("gcd:decode_factor=0", "from 0.001"),
        ("static:split=1:0", "shares above 0"),
        ("static:split=1:2:3", "needs 2 shares, one each for: full, sliding"),
        ("static:swa_full_tokens_ratio=0.5", "go with split=sglang"),
    ],
)
def test_a_bad_setting_is_refused(text, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.run(alloc=text, num_requests=1)


@pytest.mark.parametrize("name", ALLOCATORS.built_in)
def test_a_spec_with_every_option_set_can_be_written_and_read_back(name):
    spec = AllocatorSpec.parse(name)
    spelt = replace(spec, given={k: v for k, v in spec.options.items() if v is not None})
    assert AllocatorSpec.parse(spelt.text).options == spec.options

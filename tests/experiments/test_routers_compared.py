"""Comparisons and sweeps in which routers contend."""

import pytest

import jsim
from jsim import plots
from jsim.plugin import Router

SMALL = {"workload": "fixed", "num_requests": 12, "input_len": 100, "output_len": 5, "step_time": 0.01}
FLEET = SMALL | {"replicas": 3, "max_num_seqs": 1}
SWEEP = FLEET | {"jobs": 1}


class First(Router):
    def route(self, request):
        return 0


def row_of(view, name):
    return next(line.split() for line in str(view).splitlines() if line.split()[:1] == [name])


def test_routers_run_under_one_allocator_and_the_folder_opens(tmp_path):
    comparison = jsim.compare(**FLEET, router=[First, "round-robin"], baseline="round-robin")
    assert comparison.table[["alloc", "router", "speedup", "imbalance"]].values.tolist() == [
        ["jenga", "First", pytest.approx(1 / 3), 3],
        ["jenga", "round-robin", 1, 1],
    ]
    assert row_of(comparison, "First")[2] == "0.33x"
    comparison.save(tmp_path)
    again = jsim.load(tmp_path)
    assert again.summaries == comparison.summaries
    assert again.results["First"].requests["replica"].tolist() == [0] * 12
    ours = plots.relabelled(again, {"First": "Ours"})
    assert plots.table(ours, "speedup", over="Ours").data["speedup"].tolist() == pytest.approx([1, 3])
    assert plots.data_of(plots.load_spread(ours))["share"].tolist() == [3, 0, 0, 1, 1, 1]


def test_where_the_load_sets_the_throughput_the_table_begins_with_latency():
    comparison = jsim.compare(**FLEET, request_rate=1, router=["round-robin", "least-loaded"])
    assert row_of(comparison, "round-robin")[2:4] == ["ms", "baseline"]
    assert "speed-up" not in str(comparison)


def test_routers_are_crossed_with_allocators():
    comparison = jsim.compare(**FLEET, router=["round-robin", "random"], alloc=["max", "gcd"], baseline="gcd")
    assert list(comparison.results) == [
        f"{a} + {r}" for a in ("max", "gcd") for r in ("round-robin", "random")
    ]
    assert comparison.baseline == "gcd + round-robin"


def test_one_router_leaves_a_comparison_one_of_allocators():
    comparison = jsim.compare(**FLEET, router=["least-loaded"], alloc="max")
    assert "name" not in comparison.summaries[0]
    assert comparison.results["max"].summary["config"]["router"] == "least-loaded"


def test_a_comma_before_a_setting_does_not_end_a_router():
    sweep = jsim.sweep(**SWEEP, vary="router=kv-aware:scale=2,events=false,session")
    assert sweep.results[["alloc", "router"]].values.tolist() == [
        ["jenga", "kv-aware:scale=2,events=false"],
        ["jenga", "session"],
    ]


def test_a_routers_setting_is_an_axis_that_other_routers_sit_out(tmp_path):
    sweep = jsim.sweep(**SWEEP, router=["session", "kv-aware"], vary="kv-aware:scale=0,2", out=tmp_path / "a")
    assert sweep.manifest["runs"] == 3
    routers = [each["fleet"]["router"] for each in sweep.summaries]
    assert [each["options"].get("scale") for each in routers] == [None, 0, None, 2]
    again = jsim.sweep(file=tmp_path / "a/sweep.toml", out=tmp_path / "b", jobs=1)
    assert again.results.equals(sweep.results)


def test_a_sweeps_routers_take_the_allocators_place():
    sweep = jsim.sweep(**SWEEP, router=[First, "round-robin"], baseline="round-robin")
    assert sweep.ratios()[["router", "ratio"]].values.tolist() == [["First", pytest.approx(1 / 3)]]
    assert row_of(sweep, "round-robin")[1] == "baseline"
    table = plots.table(sweep.by_router(), "imbalance", where={"router": "First"})
    assert table.markdown.splitlines()[::2] == ["| router | imbalance (busiest / mean) |", "| First | 3.00 |"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": ["random", "prefix"], "vary": "router=session"}, "both given and varied"),
        ({"vary": "prefix:index=precise"}, "Give --router prefix too"),
        ({"router": "prefix", "vary": "prefix:indx=precise"}, "index"),
        ({"router": "prefix:index=precise", "vary": "prefix:index=precise"}, "two places"),
        ({"router": "prefix", "vary": "prefix:kv_weight=1,1.0"}, "a value twice"),
        ({"router": ["random", "prefix"], "baseline": "session"}, "Add --router session"),
        ({"router": []}, "at least one router"),
    ],
)
def test_a_bad_axis_is_refused(options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.sweep(**SWEEP, **options)

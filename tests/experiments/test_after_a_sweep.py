"""What is asked of a sweep that has ended: other ratios, another baseline, more seeds."""

import numpy as np
import pytest
from scipy import stats

import jsim
from jsim.experiments.sweep import folder
from jsim.experiments.sweep import run as sweeping

SMALL = {"num_requests": 4, "input_len": 2000, "output_len": 4, "kv_cache_memory_bytes": "1GiB", "jobs": 1}
PAIR = {"alloc": ["paged", "jenga:label=Ours"], **SMALL}


@pytest.fixture
def made(monkeypatch):
    """The seed of each run that is made."""
    seeds, contend = [], sweeping.contend
    monkeypatch.setattr(
        sweeping, "contend", lambda *a, **k: seeds.append(a[0].config["seed"]) or contend(*a, **k)
    )
    return seeds


def files(path):
    return {each.name: each.read_bytes() for each in path.iterdir() if not each.name.startswith(".")}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    jsim.sweep(seeds=3, out=(out := tmp_path_factory.mktemp("fresh")), **PAIR)
    return out


def test_a_ratio_is_paired_by_seed_on_any_metric_and_over_any_allocator(fresh):
    sweep = jsim.load(fresh)
    by_alloc = sweep.results.pivot(index="seed", columns="alloc", values="ttft_s_p99")
    logs = np.log(by_alloc["paged"] / by_alloc["jenga:label=Ours"])
    (row,) = sweep.ratios("ttft_s_p99", over="Ours").itertuples()
    assert (row.alloc, row.seeds) == ("paged", 3)
    ends = stats.ttest_1samp(logs, 0).confidence_interval()
    assert [row.ratio, row.ratio_low, row.ratio_high] == pytest.approx(np.exp([logs.mean(), *ends]))
    assert sweep.ratios().set_index("label")["ratio_low"]["Ours"] == sweep.speedups["speedup_low"][1]
    assert sweep.ratios("rejected")["ratio"].isna().all(), "0 over 0"
    assert "label=" not in str(sweep).split("\n\n")[1]
    with pytest.raises(jsim.InputError, match="Did you mean 'ttft_s_p99'"):
        sweep.ratios("ttft_p99")
    with pytest.raises(jsim.InputError, match="Choices: Ours, paged"):
        sweep.ratios(over="vllm")


def test_seeds_are_added_and_never_lost(fresh, tmp_path, made):
    first = jsim.sweep(seeds=2, out=tmp_path, **PAIR)
    jsim.sweep(seeds=3, out=tmp_path, **PAIR)
    assert files(tmp_path) == files(fresh)
    assert jsim.sweep(seeds=2, out=tmp_path, **PAIR).summaries == first.summaries
    assert files(tmp_path) == files(fresh)
    assert made == [0, 0, 1, 1, 2, 2]


def test_a_kill_while_seeds_are_added_loses_no_run(fresh, tmp_path, monkeypatch, made):
    jsim.sweep(out=tmp_path, **PAIR)
    with monkeypatch.context() as patch:  # nothing is written after the first new line of the journal
        patch.setattr(folder.SweepFolder, "write_tables", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            jsim.sweep(seeds=1000, out=tmp_path, **PAIR)
    assert len(jsim.load(tmp_path).results) == 3
    jsim.sweep(file=tmp_path / "sweep.toml", seeds=3, jobs=1)
    assert files(tmp_path) == files(fresh)
    assert made == [0, 0, 1, 1, 2, 2]


def test_another_baseline_makes_no_run_and_an_edited_file_is_kept(tmp_path, made):
    first = jsim.sweep(out=tmp_path, **PAIR)
    (recipe := tmp_path / "sweep.toml").write_text(edited := recipe.read_text() + "# for figure 3\n")
    other = jsim.sweep(file=recipe, baseline="jenga")
    assert other.speedups["speedup"].tolist() == pytest.approx([1 / first.speedups["speedup"][1], 1])
    assert (len(made), recipe.read_text()) == (2, edited)


def test_a_bound_is_marked_and_a_light_load_shows_latencies():
    sweep = jsim.sweep(**PAIR | {"workload": "fixed"}, request_rate=0.1)
    assert sweep.speedups["speedup_bound"].fillna("").tolist() == ["", "upper"]
    assert "\N{LESS-THAN OR EQUAL TO}1.00x" in str(sweep)
    assert "p99 TTFT" in str(sweep)


@pytest.mark.parametrize(
    "vary",
    [
        {"rules": ["paper", "artifact"]},
        {"case": [{"name": "paper"}, {"name": "code", "jenga:rules": "artifact"}]},
    ],
)
def test_a_set_of_rules_is_varied_as_any_setting_is(vary):
    sweep = jsim.sweep(alloc="jenga", vary=vary, window=256, **SMALL)
    alone = jsim.sweep(alloc=["jenga", "jenga:rules=artifact"], window=256, **SMALL)
    paper, artifact = ([each["allocator"]["options"], each["waste"]] for each in alone.summaries)
    assert [[each["allocator"]["options"], each["waste"]] for each in sweep.summaries] == [paper, artifact]
    assert paper[1] != artifact[1]

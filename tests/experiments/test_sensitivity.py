"""The range of a study's figures over the settings that they should not depend on."""

import pandas as pd
import pytest

import jsim

STUDY = """
question = "Does Jenga gain?"
alloc = ["paged", "jenga:label=Jenga"]
seeds = 2
workload = "arxivqa:questions=2"
num_requests = 8
input_len = 3000
window = 256
kv_cache_memory_bytes = "1GiB"
{extra}
[sensitivity]
{changes}

[[measures]]
what = "gain"
alloc = "Jenga"
least = 1.05

[[panels]]
kind = "ranges"
measure = "gain"
"""
STATED = {"num_requests": 8, "input_len": 3000, "window": 256, "kv_cache_memory_bytes": "1GiB"}


@pytest.fixture
def study(tmp_path):
    def run(changes, extra="", **options):
        (path := tmp_path / "mine.toml").write_text(STUDY.format(changes=changes, extra=extra))
        return jsim.study(name=path, jobs=1, **options)

    return run


def speedup(workload="arxivqa:questions=2", jenga="jenga", **changed):
    sweep = jsim.sweep(alloc=["paged", jenga], seeds=2, workload=workload, jobs=1, **STATED | changed)
    return sweep.speedups["speedup"].iloc[-1]


def test_each_change_is_made_by_itself_and_overrides_what_the_study_states(study, tmp_path):
    changes = "window = [32768]\narxivqa.questions = [4]\nlag = [0]\n"
    changes += 'case = [{ name = "both", window = 64, kv_cache_scale = 2 }]'
    result = study(changes, out=tmp_path / "out")
    expected = {
        "as stated": speedup(),
        "window=32768": speedup(window=32768),
        "arxivqa:questions=4": speedup("arxivqa:questions=4"),
        "lag=0": speedup(jenga="jenga:lag=0"),
        "both": speedup(window=64, kv_cache_scale=2),
    }
    drawn = pd.read_csv(tmp_path / "out" / "figure.csv")
    assert dict(zip(drawn["change"], drawn["requests_per_s_ratio"], strict=True)) == pytest.approx(expected)

    (row,) = result.summary["table"]
    assert (row["simulated"], row["verdict"], row["bound"]) == (
        pytest.approx(expected["as stated"]),
        "met",
        "upper",
    )
    for end, pick in (("range_low", min), ("range_high", max)):
        assert row[f"{end}_under"] == pick(expected, key=expected.get)
        assert row[end] == pytest.approx(pick(expected.values()))
    met = sum(figure >= 1.05 for figure in list(expected.values())[1:])
    assert 0 < met < 4
    assert row["range_verdict"] == f"met under {met} of 4"
    assert row["range_low_under"] in str(result)


def test_a_change_that_leaves_no_figure_is_named_and_counts_as_missed(study):
    (row,) = study("kv_cache_scale = [0.001]").summary["table"]
    assert (row["no_figure_under"], row["range_verdict"]) == ("kv_cache_scale=0.001", "met under 0 of 1")
    assert row["range_low"] == row["range_high"] == row["simulated"]


def test_a_change_repeats_no_run_that_it_does_not_touch(study):
    cases = 'vary.case = [{ name = "documents" }, { name = "plain", workload = "fixed" }]'
    result = study("arxivqa.questions = [4]\nlag = [0]\nwindow = [256]", cases)
    stated, questions, lag = 2 * 2, 2, 2
    assert result.sweep.manifest["runs"] == 2 * (stated + questions + lag)


def test_more_seeds_from_a_sweep_leave_no_table_of_fewer(study, tmp_path):
    study("", out=(out := tmp_path / "out"))
    (out / "notes.md").write_text("Mine.")
    jsim.sweep(file=out / "sweep.toml", seeds=3, jobs=1)
    assert not any((out / name).exists() for name in ("study.json", "table.csv", "figure.pdf"))
    assert (out / "notes.md").read_text() == "Mine."


@pytest.mark.parametrize(
    ("changes", "extra", "message"),
    [
        ("windw = [4]", "", "(?s)sensitivity.*window"),
        ("window = []", "", "window"),
        ("window = [4, 4]", "", "window=4"),
        ("sharegpt.turns = [2]", "", "setting of sharegpt"),
        ("block_size = [32]", "vary.block_size = [8, 16]", "block_size is both varied"),
        ("", 'vary.sensitivity = [{ name = "x" }]', "a table of its own"),
    ],
)
def test_a_bad_change_is_refused(study, changes, extra, message):
    with pytest.raises(jsim.InputError, match=message):
        study(changes, extra)

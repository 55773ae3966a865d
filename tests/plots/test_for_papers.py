"""Labels, legends, paired ratios, tables and the notes for a caption."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jsim
from jsim import plots
from jsim.plots import canvas
from jsim.plots.choice import for_runs, for_sweep
from jsim.plots.style import allocator_styles
from jsim.report.captions import notes_on_runs, seed_notes
from jsim.report.notes import set_by_load

SMALL = {"num_requests": 8, "input_len": 1500, "output_len": 8, "max_model_len": 4000}
SMALL |= {"kv_cache_memory_bytes": "400MiB"}
OURS = "jenga:lag=0,label=Ours, <no lag>"


@pytest.fixture(scope="module")
def sweep():
    vary = {"window": [4096, 128], "request_rate": [0.1, 300]}
    return jsim.sweep(alloc=["paged", "vllm", OURS], vary=vary, seeds=3, jobs=1, **SMALL)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_label_names_its_allocator_everywhere_and_can_be_given_afterwards(sweep):
    renamed = plots.relabelled(sweep, ["paged=Paged (share_kv=on)", "jenga:lag=0=Mine"])
    ax = plots.metric_lines(renamed, where={"alloc": ["Mine", "vllm"]})
    assert (legend_of(ax), ax.get_ylabel()) == (["Mine", "vllm"], "speed-up over Paged\n(share_kv=on)")
    assert "label=" not in " ".join([*plots.notes_of(ax), plots.table(renamed).markdown])
    assert legend_of(plots.metric_lines(sweep, where={"alloc": "Ours, <no lag>"})) == ["Ours, <no lag>"]


def test_a_colour_follows_the_name_and_is_never_used_twice():
    assert allocator_styles([OURS])[OURS] == allocator_styles(["jenga"])["jenga"]
    many = ["jenga", *(f"jenga:lag={n}" for n in range(9)), *(f"mine{n}.py" for n in range(8))]
    assert len({style.colour for style in allocator_styles(many).values()}) == len(many)


def test_a_ratio_is_paired_by_seed_over_any_allocator(sweep):
    where = {"request_rate": 300, "alloc": ["paged"]}
    runs = sweep.results.query("request_rate == 300 and window == 128").pivot(index="seed", columns="alloc")
    logs = np.log(runs["e2e_s_mean", "paged"] / runs["e2e_s_mean", OURS]).astype(float)
    expected = np.exp([logs.mean(), *stats.t.interval(0.95, 2, logs.mean(), stats.sem(logs))])
    options = {"metric": "e2e_s_mean", "over": "Ours, <no lag>", "where": where}
    for draw in (plots.metric_lines, plots.speedup_bars, plots.heat_map):
        row = plots.data_of(draw(sweep, **options)).set_index("window").loc[128]
        assert [row[f"e2e_s_mean_ratio{end}"] for end in ("", "_low", "_high")] == pytest.approx(expected)
    assert "{:.2f}\N{MULTIPLICATION SIGN} [{:.2f}, {:.2f}]".format(*expected) in plots.table(
        sweep, "e2e_s_mean", over=OURS, where=where
    ).markdown.replace("\\", "")


def test_hidden_axes_are_held_where_the_allocators_differ_and_the_figure_says_so(sweep):
    ax = plots.metric_lines(sweep, "waste", "request_rate")
    assert set(plots.data_of(ax)["window"]) == {128}
    assert ax.get_legend().get_title().get_text() == "window (tokens): 128 (largest gap)"
    plots.place_legend(ax, "none")
    assert (ax.get_legend(), ax.get_title()) == (None, "window (tokens): 128 (largest gap)")


def test_of_lines_that_coincide_the_lower_is_wider(sweep):
    ax = plots.metric_lines(sweep, "requests_per_s", "window", where={"request_rate": 0.1})
    widths = [line.get_linewidth() for line in ax.lines]
    assert widths[0] > widths[1] > widths[2]


def test_panels_share_one_legend_and_maps_one_scale_around_1(sweep):
    *curves, one, other = canvas.new_panels([False] * 4)
    plots.metric_lines(sweep, ax=curves[0])
    plots.ledger_bars(sweep, ax=curves[1])
    for ax, alloc in ((one, "vllm"), (other, OURS)):
        plots.heat_map(sweep, where={"alloc": alloc}, ax=ax)
    figure = canvas.whole_figure(one)
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()][:4] == [
        "paged",
        "vllm",
        "Ours, <no lag>",
        "needed",
    ]
    assert not any(ax.get_legend() for ax in figure.axes)
    scale = one.collections[0].norm
    assert (other.collections[0].norm, len(figure.axes)) == (scale, 5)
    assert scale(1.0) == pytest.approx(0.5)


def test_many_long_names_are_rows_of_dots():
    models = ["ministral-8b", "gemma-2-2b", "gemma-2-9b", "llama-3.1-8b", "character-1b", "ministral-1b"]
    sweep = jsim.sweep(workload="fixed", alloc="paged", vary={"model": models}, jobs=1, **SMALL)
    ax = plots.metric_lines(sweep, "requests_per_s")
    assert [label.get_text() for label in ax.get_yticklabels()] == models
    assert {line.get_linestyle() for line in ax.lines} == {"None"}


def test_a_table_has_words_units_and_bounds_in_every_form(sweep, tmp_path):
    table = plots.table(sweep, ["speedup", "ttft_s_p99"], "window")
    table.save(*(tmp_path / f"t.{ending}" for ending in ("csv", "tex", "md")))
    cells = pd.read_csv(tmp_path / "t.csv", index_col=["metric", "allocator"])
    assert list(cells) == ["window (tokens): 128", "window (tokens): 4K"]
    assert cells.index.unique("metric").tolist() == ["speed-up over paged", "p99 TTFT (s)"]
    bounded = cells["window (tokens): 128"].str.startswith("\N{LESS-THAN OR EQUAL TO}")
    assert cells.index[bounded].tolist() == [("speed-up over paged", "Ours, <no lag>")]
    assert r"\multicolumn{2}{c}{window (tokens)}" in table.latex
    assert table.latex.isascii()
    assert "&lt;no lag&gt;" in table._repr_html_()
    assert any("upper bound" in note for note in table.notes)


def test_where_the_load_sets_the_throughput_latency_is_drawn(sweep):
    assert {point["request_rate"] for point in set_by_load(sweep.summaries)} == {0.1}
    assert "sets the throughput at window 4,096, request_rate 0.1" in " ".join(str(sweep).split())
    light, heavy = (for_sweep(sweep, None, {"request_rate": rate}).figures for rate in (0.1, 300))
    assert light.keys() - heavy.keys() == {"ttft_s_p99-by-window", "tpot_s_p99-by-window"}


def test_notes_tell_runs_apart_by_any_setting():
    def notes(**options):
        return set(for_runs(jsim.run(**SMALL | options)).notes)

    usual = notes()
    for options, told in (
        ({"workload": "arxivqa:documents=1"}, "documents=1;"),
        ({"watermark": 0.05}, "--watermark 0.05"),
        ({"alloc": "jenga:lag=7"}, "lag=7"),
        ({"max_concurrency": 2}, "2 clients"),
        ({"max_model_len": 60000}, "Warning: "),
    ):
        assert told in " ".join(notes(**options) - usual)


def test_notes_name_an_oracle_and_a_tuning_that_never_ran(sweep):
    run = deepcopy(sweep.summaries[0])
    del run["baseline"], run["speedup"]
    run["allocator"]["oracle"] = True
    run["allocator"]["eviction"] = {"alpha": 0, "tuning": "never ran"}
    notes = " ".join(notes_on_runs([run]))
    assert "an oracle" in notes
    assert "tuning never ran" in notes


def test_notes_count_only_the_seeds_that_ran_and_differ(sweep):
    _, *runs = sweep.summaries
    first, *_, last = seed_notes(3, runs)
    assert first.startswith("Figures are means of 3 seeds")
    assert last.startswith("Only 2 of the 3 seeds")
    assert last.endswith("paged at window 4,096, request_rate 0.1.")
    assert "In effect one seed" in next(seed_notes(3, [runs[0] | {"seed": seed} for seed in range(3)]))


def test_an_axis_is_named_in_a_figure_as_it_was_in_the_sweep():
    grid = jsim.sweep(alloc="vllm", workload="fixed", num_requests=2, vary="tp=1,2", jobs=1)
    table = plots.table(grid, "requests_per_s", where={"tp": 2})
    assert table.data["tensor_parallel_size"].tolist() == [2]

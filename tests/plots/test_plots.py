"""Figures, their data and their tables."""

import os
import re
import shutil
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import jsim
from jsim import plots
from jsim.allocators.registry import ALLOCATORS
from jsim.plots.choice import for_runs, for_sweep
from jsim.plots.style import allocator_styles

SMALL = {"num_requests": 8, "input_len": 3000, "kv_cache_memory_bytes": "1GiB", "max_model_len": 8000}
AWKWARD = "_$\\frac{a}$ & 100% #1 [x]~^<b>|`*"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    vary = {"window": [256, 1024, 4096], "request_rate": [1, 30]}
    jsim.sweep(
        alloc=["paged", "jenga", "jenga:lag=0"], vary=vary, seeds=3, jobs=1, out=root / "sweep", **SMALL
    )
    jsim.compare(window=512, out=root / "comparison", **SMALL)
    jsim.run(window=512, out=root / "run", **SMALL)
    return root


def texts_of(ax):
    """Each visible text with its box, in points."""
    renderer = FigureCanvasAgg(ax.figure).get_renderer()
    drawn, draw = {}, Text.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", lambda text, on: drawn.update({text: None}) or draw(text, on))
        ax.figure.canvas.draw()
    return [
        (text, text.get_window_extent(renderer)) for text in drawn if text.get_visible() and text.get_text()
    ]


@pytest.mark.parametrize("kind", ["sweep", "comparison", "run"])
def test_in_one_column_no_text_is_cut_off_or_overlaps_another(folders, kind):
    source = jsim.load(folders / kind)
    choice = for_sweep(source, None, None) if kind == "sweep" else for_runs(source)
    for name, draw in choice.figures.items():
        ax = draw(ax=plots.new_axes(1))
        texts, page = texts_of(ax), ax.figure.bbox.padded(1)
        assert ax.get_xlabel(), name
        assert all(page.contains(*box.min) and page.contains(*box.max) for _, box in texts), name
        for (one, box), (other, other_box) in combinations(texts, 2):
            assert not box.padded(-0.5).overlaps(other_box), (name, one, other)


def test_plot_writes_each_figure_in_each_form_with_its_data(folders, tmp_path):
    paths = jsim.plot(folder=folders / "sweep", metric="waste", where="alloc=jenga", out=tmp_path)
    stems = ("waste-by-window", "waste-by-request_rate", "waste-map-jenga")
    pictures = {
        f"{stem}-{n}col.{ending}" for stem in stems for n in (1, 2) for ending in ("pdf", "svg", "png")
    }
    tables = product(("table", "table-by-window", "table-by-request_rate"), ("csv", "md", "tex"))
    others = {*(f"{stem}.csv" for stem in stems), *map(".".join, tables), "notes.md"}
    assert {path.name for path in paths if path.exists()} == pictures | others

    pdf = (tmp_path / "waste-by-window-1col.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.33 * 72)
    assert "are simulated" in (tmp_path / "notes.md").read_text()

    drawn = pd.read_csv(tmp_path / "waste-by-window.csv")
    (rate,) = set(drawn["request_rate"])
    rows = jsim.load(folders / "sweep").results.query(f"alloc == 'jenga' and request_rate == {rate}")
    assert drawn["waste"].tolist() == pytest.approx(rows.groupby("window")["waste"].mean().tolist())

    before = {path: path.read_bytes() for path in paths}
    jsim.plot(folder=folders / "sweep", metric="waste", where="alloc=jenga", out=tmp_path)
    assert {path: path.read_bytes() for path in paths} == before


def test_functions_draw_on_the_callers_axes_and_say_what_they_hold_fixed(folders):
    sweep, figure = jsim.load(folders / "sweep"), Figure(figsize=(9, 4))
    left, right = figure.subplots(1, 2)
    assert plots.metric_lines(sweep, "requests_per_s", where={"request_rate": 30}, ax=left) is left
    assert left.get_legend().get_title().get_text() == "request rate (requests/s): 30"
    assert (
        left.lines[1].get_ydata().tolist()
        == plots.data_of(left).query("alloc == 'jenga'")["requests_per_s"].tolist()
    )
    assert plots.heat_map(sweep, ax=right) is right
    assert tuple(figure.get_size_inches()) == (9, 4)


def test_the_last_bars_are_the_geometric_mean_of_the_others(folders):
    data = plots.data_of(plots.speedup_bars(jsim.load(folders / "sweep"), where={"request-rate": "30"}))
    *points, overall = data.query("alloc == 'jenga'").to_dict("records")
    assert overall["window"] == "geometric mean"
    assert overall["speedup"] == pytest.approx(stats.gmean([each["speedup"] for each in points]))
    assert overall["speedup_low"] < overall["speedup"] < overall["speedup_high"]


def test_an_allocator_looks_the_same_in_any_company_and_unlike_any_other():
    names = [*ALLOCATORS.built_in, "jenga:lag=0", "jenga:lag=64", "mine.py"]
    together = allocator_styles(names)
    assert all(allocator_styles([name])[name] == together[name] for name in ALLOCATORS.built_in)
    assert allocator_styles(reversed(names)) == together
    assert len({str(each.marker) for each in together.values()}) == len(names)
    assert len({each.hatch for each in together.values()}) == len(names)


def test_a_users_text_stays_text(tmp_path, monkeypatch):
    model = Path("jsim/models/presets/gemma-2-2b.toml").read_text()
    plugin = Path("examples/partitions.py").read_text()
    monkeypatch.chdir(tmp_path)
    Path(f"{AWKWARD}.toml").write_text(model)
    Path(alloc := f"={AWKWARD}.py").write_text(plugin)
    vary = {"model": [f"{AWKWARD}.toml", "gemma-2-9b"], "block_size": [16, 32]}
    sweep = jsim.sweep(alloc=["paged", alloc], vary=vary, jobs=1, out="sweep", **SMALL)
    jsim.compare(alloc=["paged", alloc], out="comparison", **SMALL)
    assert len(jsim.load("comparison").results[alloc].requests) == 8

    shown = "".join(
        text.get_text() for text, _ in texts_of(plots.metric_lines(sweep, ax=Figure().subplots()))
    )
    assert re.sub(r"\s", "", shown).count(AWKWARD.replace(" ", "")) == 2
    paths = [
        path for each in ("sweep", "comparison") for path in jsim.plot(folder=each, format="svg", columns=2)
    ]
    assert all(re.fullmatch(r"[\w-]+\.\w+", path.name) for path in paths)
    assert pd.read_csv("sweep/figures/table.csv")["alloc"][1] == f"'{alloc}"
    rows = Path("sweep/figures/table.md").read_text().split("\n\n")[0].splitlines()
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1
    latex = Path("sweep/figures/table.tex").read_text()
    assert r"\_\$\textbackslash{}frac\{a\}\$ \& 100\% \#1 {[}x{]}" in latex
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}"
            f"\n{latex}"
            r"\end{document}"
        )
        assert (
            subprocess.run(
                ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True
            ).returncode
            == 0
        )


@pytest.mark.skipif(sys.platform != "linux", reason="only there can a file's name be any bytes")
def test_names_of_files_that_are_not_utf_8_reach_tables_and_figures(tmp_path, caplog):
    caplog.set_level("ERROR", "jsim")  # xdist cannot report a warning that holds such a name
    stem = os.fsdecode(bytes(tmp_path) + "/café".encode("latin-1"))
    model = shutil.copy("jsim/models/presets/gemma-2-2b.toml", f"{stem}.toml")
    allocs = ["paged", shutil.copy("examples/partitions.py", f"{stem}.py")]
    vary = {"model": [model, "gemma-2-2b"]}
    sweep = jsim.sweep(alloc=allocs, vary=vary, jobs=1, out=tmp_path / "sweep", **SMALL)
    jsim.compare(alloc=allocs, out=tmp_path / "comparison", **SMALL)

    assert set(sweep.results["model"]) == set(vary["model"])
    assert list(jsim.load(tmp_path / "comparison").table["alloc"]) == ["paged", "../caf\udce9.py"]
    assert list(jsim.capacity(model=model, alloc=allocs, input_len=100).table["alloc"]) == allocs
    for each in ("sweep", "comparison"):
        jsim.plot(folder=tmp_path / each, format="svg", columns=2)
        assert r"caf\udce9.py" in (tmp_path / each / "figures/table.csv").read_text()


@pytest.mark.usefixtures("unrendered")
def test_no_picture_is_left_beside_other_data_than_its_own(folders, tmp_path):
    for rate, ending in ((1, "png"), (30, "svg")):
        where = [f"request_rate={rate}"]
        jsim.plot(
            folder=folders / "sweep", metric="waste", where=where, format=ending, columns=1, out=tmp_path
        )
    assert [path.name for path in tmp_path.glob("*col.*")] == ["waste-by-window-1col.svg"]


def test_figures_keep_to_what_ran():
    vary = {"model": ["llama-3.1-70b", "llama-3.1-8b"], "request_rate": [9, 1]}
    sweep = jsim.sweep(
        workload="fixed", num_requests=4, output_len=1, alloc=["paged", "jenga"], vary=vary, jobs=1
    )
    figures = for_sweep(sweep, None, None).figures
    assert "tpot_s_p99-by-request_rate" not in figures
    data = plots.data_of(figures["ttft_s_p99-by-request_rate"]())
    assert (set(data["model"]), data["request_rate"].tolist()) == ({"llama-3.1-8b"}, [1, 1, 9, 9])
    with pytest.raises(jsim.InputError, match="no allocator and point to draw"):
        plots.metric_lines(sweep, where={"model": "llama-3.1-70b"})


def test_a_cdf_stops_short_by_the_requests_that_were_rejected():
    result = jsim.run(alloc="paged", **SMALL | {"kv_cache_memory_bytes": "450MiB"})
    assert plots.data_of(plots.latency_cdf(result))["share"].max() == result.summary["completed"] / 8 < 1


def test_plot_replaces_only_its_own_files(folders, tmp_path):
    (tmp_path / "table.md").write_text("mine")
    with pytest.raises(jsim.InputError, match="did not write it"):
        jsim.plot(folder=folders / "run", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("sweep", {"metric": "wast"}, "Did you mean 'waste'"),
        ("sweep", {"where": "window=7"}, "unknown value of window"),
        ("sweep", {"where": "size=7"}, "unknown axis"),
        ("sweep", {"format": "eps"}, "unknown format"),
        ("sweep", {"over": "pagd"}, "Did you mean 'paged'"),
        ("sweep", {"legend": "left"}, "unknown place for a legend"),
        ("sweep", {"label": "jenga"}, "ALLOC=TEXT"),
        ("sweep", {"label": "jenga=Ours, lag=0"}, "Leave out the comma"),
        ("run", {"where": "window=7"}, "goes with a sweep"),
        ("run", {"over": "paged"}, "holds one run"),
        ("comparison", {"metric": "wast"}, "Did you mean 'waste'"),
        ("", {}, "is no --out of"),
        ("nowhere", {}, "there is no folder"),
    ],
)
def test_bad_input_gets_a_message(folders, kind, options, message):
    with pytest.raises(jsim.InputError, match=message):
        jsim.plot(folder=folders / kind, **options)


def test_the_map_of_large_pages_agrees_with_the_allocators_own_count(monkeypatch):
    usages, page_map = [], jsim.experiments.run.page_map
    monkeypatch.setattr(
        jsim.experiments.run,
        "page_map",
        lambda caches, at: (
            usages.append(next(iter(caches.values())).allocator.usage()) or page_map(caches, at)
        ),
    )
    for model in ("ministral-8b", "jamba-1.5-mini"):
        result = jsim.run(
            workload="sharegpt:think_time=0",
            num_requests=60,
            model=model,
            tensor_parallel_size=2,
            kv_cache_memory_bytes="2GiB",
        )
        pages = result.pages.query("small_pages > 0")
        sizes = result.summary["allocator"]["large_page_bytes"] // pages["small_pages"]
        held, _, _, _, cached, *_ = usages.pop()
        assert [(sizes * pages[state]).sum() for state in ("held", "cached")] == [held, cached]
    assert jsim.run(alloc="paged", **SMALL).pages.empty


def test_a_comparisons_figure_has_each_allocators_throughput_hits_and_ledger(folders):
    comparison = jsim.load(folders / "comparison")
    table = comparison.table.query("error.isna()")
    speed, hits, ledger = comparison.figure().axes
    assert [label.get_text() for label in speed.get_yticklabels()] == comparison.table["alloc"].tolist()
    for ax, metric in ((speed, "requests_per_s"), (hits, "prefix_hit_rate"), (ledger, "memory_needed")):
        widths = [ax.patches[row].get_width() for row in table.index]
        assert widths == pytest.approx(table[metric].tolist())


@pytest.mark.parametrize("draw", [plots.ledger_over_time, plots.batch_over_time, plots.page_map])
def test_a_figure_of_one_replica_among_several_says_so(folders, draw):
    def heading(result):
        return draw(result).get_legend().get_title().get_text().replace("\n", " ")

    assert "of 3 replicas" in heading(jsim.run(replicas=3, **SMALL))
    assert "replica" not in heading(jsim.load(folders / "run"))

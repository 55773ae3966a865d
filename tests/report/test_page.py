"""The page of `jsim report`: what it says, that its command repeats it, and whose file it is."""

import base64
import json
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import jsim
from jsim import InputError
from jsim.cli import app
from jsim.plots.style import STATE_FILLS
from jsim.report import markup
from jsim.report.page.answers import comparison_answer, run_answer
from jsim.report.page.command import Command
from jsim.report.page.sizing_answers import size_answer
from jsim.report.page.sweep_answers import sweep_answer
from tests import DATA, ROOT

SERVER = {"model": "llama-3.2-1b", "kv_cache_memory_bytes": 1 << 26}
SMALL = SERVER | {"workload": "fixed", "input_len": 64, "output_len": 4, "num_requests": 6}
PACED = SMALL | {"step_time": 0.01, "max_num_seqs": 2, "num_requests": 40}
TRACE = "it's <b>{{x}} $x$ 日本.csv"


class Read(HTMLParser):
    """A page's tags, and the text of each section."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self._within = [], {}, "head"
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._within = dict(attributes).get("id", "command" if tag == "code" else self._within)

    def handle_endtag(self, tag):
        self._within = "repeat" if tag == "code" else self._within

    def handle_data(self, data):
        self.text[self._within] = self.text.get(self._within, "") + data


def page(folder="out"):
    return Read(jsim.write_report(folder=folder))


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    (home := tmp_path / "alice").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    Path(TRACE).write_text("arrival_s,input_len,output_len\n0,50,3\n1,90,4\n2,3000,4\n")


@pytest.fixture(autouse=True)
def _without_figures(request, monkeypatch):
    """They take most of the time."""
    monkeypatch.setattr("jsim.api.comparisons._draw", lambda _, stem: _touch(stem, ".png", ".pdf"))
    if "figure" not in request.node.name:
        for name in ("for_runs", "for_sweep", "for_answer", "pictures_of"):
            monkeypatch.setattr(f"jsim.api.pages.{name}", lambda *_: [])


def _touch(stem, *endings):
    for ending in endings:
        stem.with_suffix(ending).touch()


REPEATED = {
    "run": (
        jsim.run,
        {
            "trace": TRACE,
            "serve": "vllm serve llama-3.2-1b --max-model-len 2k --kv-cache-memory-bytes 1G --max-num-seqs 1",
        },
    ),
    "allocators": (
        jsim.compare,
        SMALL | {"alloc": ["paged", "mine.py:label=a b"], "baseline": "a b", "matched": True},
    ),
    "routers": (jsim.compare, SMALL | {"replicas": 2, "router": ["random", "prefix"], "baseline": "prefix"}),
    "sweep": (
        jsim.sweep,
        SMALL | {"alloc": "paged", "vary": {"goodput": ["ttft:5 tpot:9", None]}, "seeds": 2},
    ),
    "sweep of files": (jsim.sweep, {"model": "llama-3.2-1b", "alloc": "paged", "vary": {"trace": [TRACE]}}),
    "size": (jsim.size, PACED | {"request_rate": 70, "ttft_p99": 0.1, "vary": ["block_size=16,32"]}),
    "search": (jsim.search, PACED | {"ttft_p99": 0.1, "alloc": "paged"}),
    "capacity": (jsim.capacity, {"input_len": 1000, "alloc": "paged", "enable_prefix_caching": False}),
}


@pytest.mark.parametrize("kind", REPEATED)
def test_the_command_gives_the_same_numbers_and_names_no_home(kind, tmp_path, monkeypatch):
    call, options = REPEATED[kind]
    shutil.copy(DATA / "format-1/examples/partitions.py", "mine.py")
    workers = {"jobs": 1} if call in (jsim.sweep, jsim.size, jsim.search) else {}
    call(**options, **workers, out=(out := tmp_path / "elsewhere"))
    words = shlex.split(page(out).text["command"])
    assert "alice" not in (out / "report.html").read_text()
    monkeypatch.chdir(out)
    more = ["--jobs", "1"] * bool(workers) + ["--out", "again"] * ("--out" not in words)
    assert CliRunner().invoke(app, [*words[1:], *more], catch_exceptions=False).exit_code == 0
    first, second = (
        pd.read_csv(folder / ("requests.csv" if kind == "run" else "results.csv")).select_dtypes("number")
        for folder in (out, out / "again")
    )
    assert first.size
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_the_command_has_only_what_is_needed():
    jsim.run(**SMALL, block_size=16, max_num_seqs=3, async_scheduling=False, out="out")
    assert page().text["command"] == (
        "jsim run --alloc jenga --workload fixed --num-requests 6 --input-len 64 --output-len 4 "
        "--model llama-3.2-1b --kv-cache-memory-bytes 67108864 --max-num-seqs 3 --no-async-scheduling"
    )


def test_a_shell_reads_back_what_cannot_be_shown():
    (phrase,) = Command([name := "a\u200cb\n'c"], {}, []).phrases
    assert phrase.isprintable()
    printed = subprocess.run(["bash", "-c", phrase.replace("jsim", "printf %s")], capture_output=True)
    assert printed.stdout.decode() == name


def test_it_says_what_is_not_at_hand():
    jsim.run(**SERVER, trace=pd.read_csv(TRACE), out="object")
    assert "came from Python" in page("object").text["repeat"]
    jsim.run(**SERVER, trace=TRACE, out="out")
    assert "there was no" not in page().text["repeat"]
    Path(TRACE).unlink()
    assert f"there was no ../{TRACE}" in page().text["repeat"]


def test_names_stay_text_and_nothing_is_fetched():
    labels = ["<script>alert(1)</script>", "</style>{{x}} $x$ [bold] 日本語"]
    model = jsim.run(**SMALL).summary["model"] | {"name": "<img src=x>"}
    allocs = [f"paged:label={labels[0]}", f"jenga:label={labels[1]}"]
    comparison = jsim.compare(trace=TRACE, model=model, kv_cache_scale=0.01, alloc=allocs, out="out")
    read = page()
    assert all(each in read.text["results"] for each in (*labels, TRACE, "<img src=x>"))
    assert {tag for tag, _ in read.tags}.isdisjoint({"script", "img", "b", "link", "a"})
    assert any("default-src 'none'" in own.get("content", "") for _, own in read.tags)
    assert [*read.text] == ["head", "answer", "results", "trust", "settings", "repeat", "command"]
    assert "<script" not in comparison._repr_html_()
    assert "<table>" in comparison._repr_html_()


def test_figures_are_embedded_with_their_captions(monkeypatch):
    monkeypatch.setattr("jsim.plots.pictures._MOST", 1)
    for name, start in (("plain", b"\x89PNG"), ("日本語", b"<?xml")):
        jsim.capacity(input_len=1000, alloc=f"paged:label={name}", out="out")
        read = page()
        (image,) = [own for tag, own in read.tags if tag == "img"]
        assert base64.b64decode(image["src"].partition(";base64,")[2]).startswith(start)
        assert "requests that fit" in image["alt"]
        assert "How many requests fit" in read.text["figures"]


def test_the_ledger_has_the_colours_that_the_plots_have():
    for state, look in STATE_FILLS.items():
        assert f".{state} {{ background: {look['facecolor']}" in markup.styles()


def test_an_overloaded_run_promises_no_latency():
    kept_up, behind = (run_answer(jsim.run(**PACED, request_rate=rate).summary)[0] for rate in (5, 500))
    assert "first token within" in kept_up
    assert "does not keep up" in behind
    assert "first token" not in behind


def test_a_speed_up_comes_with_its_bound_and_the_hit_rates():
    tight = SMALL | {
        "model": "ministral-8b",
        "window": 32,
        "input_len": 400,
        "kv_cache_memory_bytes": "100MiB",
    }
    rows = jsim.compare(**tight, alloc=["paged", "jenga", "ideal"], max_model_len=512).summaries
    said, *limits = comparison_answer(rows)
    assert said.startswith(f"jenga serves at most {rows[1]['speedup']:.2f} times")
    assert "0.0% prefix hits against 0.0%" in said
    assert "ideal is there as a yardstick. No real server can be built so." in limits
    rows[1] |= {"speedup": None, "rejected": 2}
    assert "jenga rejected 2 of 8 requests, which the figures leave out." in comparison_answer(rows)
    assert "jenga serves" not in comparison_answer(rows)[0]


def test_a_sweep_claims_no_difference_that_its_interval_does_not_show():
    sweep = jsim.sweep(**SMALL, alloc=["paged", "gcd"], seeds=2, jobs=1)
    for factors, is_shown in (((2.0, 2.01), True), ((2.0, 0.9), False)):
        for seed, factor in enumerate(factors):
            theirs = sweep.records[0, seed, "paged"]["summary"]["requests_per_s"]
            sweep.records[0, seed, "gcd"]["summary"]["requests_per_s"] = factor * theirs
        assert ("cannot tell gcd from paged" not in sweep_answer(sweep)[0]) == is_shown


def test_an_unfinished_sweep_says_so_first():
    jsim.sweep(**SMALL, alloc=["paged", "gcd"], jobs=1, out="out")
    for done in (1, 0):
        runs, manifest = Path("out/runs.jsonl"), Path("out/sweep.json")
        runs.write_text("".join(runs.read_text().splitlines(keepends=True)[:done]))
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"finished": done}))
        assert page().text["answer"].strip().startswith(f"Only {done} of 2 runs have ended")


def test_a_sizing_gives_the_count_and_the_price_and_says_if_it_cannot_last():
    (entry,) = jsim.size(**PACED, request_rate=70, ttft_p99=0.1, gpu_price=2, jobs=1).summaries
    count = entry["replicas"]
    assert size_answer([entry])[0].startswith(
        f"{count} replicas of 1 h100 GPU meet a p99 latency of 100.0 ms to the first token at 70 requests/s, "
        f"for ${2 * count}.00 an hour."
    )
    assert "it then takes 9." in size_answer([entry | {"sustained": {"replicas": 9, "reason": "."}}])[0]
    assert size_answer([entry | {"summary": None}])[0].startswith("No number of replicas")


@pytest.mark.parametrize(
    ("folder", "said", "command"),
    [
        ("plug-in-run", "gets through 3 requests", "--no-async-scheduling"),
        ("comparison", "1,000 requests/s", "jsim compare --alloc paged --alloc jenga"),
        ("sweep", "1,000 requests/s", "--vary lag=0,64"),
        ("study", "1 of 2 published figures", "jsim sweep"),
        ("gpu-validation", "off by 40.9%", "jsim gpu validate --alloc jenga --device cpu"),
        ("gpu-check", "Every run passed", "jsim gpu check --alloc jenga --model tiny-gemma-2 --device cpu"),
    ],
)
def test_a_folder_of_the_release_has_a_page(folder, said, command):
    shutil.copytree(DATA / "format-1" / folder, "out")
    read = page()
    assert said in read.text["answer"]
    assert command in read.text["command"]
    assert read.text["trust"]


def test_a_stored_study_shows_what_it_printed(monkeypatch):
    def write(study, panels, out, again):
        (out / "study.json").write_text(json.dumps(study.summary))

    monkeypatch.setattr("jsim.plots.folder.write_study", write)
    shutil.copy(DATA / "format-1/plans/every-key.toml", ".")
    study = jsim.study(name="every-key.toml", jobs=1, out="out")
    read = page()
    shown = "".join(read.text["results"].split())
    rows = [line for line in str(study).partition("Notes")[0].splitlines() if "met" in line]
    assert rows
    assert all("".join(row.split()) in shown for row in rows)
    assert read.text["command"] == "jsim study every-key.toml --seeds 2"


def test_only_its_own_page_is_replaced_and_a_new_result_takes_it_away():
    jsim.run(**SMALL, out="out")
    written = (path := jsim.write_report(folder="out")).read_bytes()
    assert jsim.write_report(folder="out").read_bytes() == written
    jsim.run(**SMALL, out="out")
    assert not path.exists()
    for content in (b"mine", b"", written.replace(b"Results", b"Findings")):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not as jsim report wrote it"):
            jsim.write_report(folder="out")
        jsim.run(**SMALL, out="out")
        assert path.read_bytes() == content


def test_out_leaves_the_folder_as_it_is_and_json_names_the_file():
    jsim.run(**SMALL, out="out")
    before = set(Path("out").iterdir())
    for _ in range(2):
        printed = CliRunner().invoke(app, ["report", "out", "--out", "pages/a.html", "--json"]).stdout
        assert json.loads(printed) == "pages/a.html"
    assert set(Path("out").iterdir()) == before
    assert list(Path("pages").iterdir()) == [Path("pages/a.html")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folder": "none"}, "there is no folder"),
        ({"folder": "."}, "is no --out of"),
        ({"folder": "out", "out": "out/validation.json"}, "ends in .html"),
        ({"folder": "out"}, "steps.csv"),
    ],
)
def test_bad_input_is_named(options, message):
    shutil.copytree(DATA / "format-1/gpu-validation", "out")
    Path("out/steps.csv").unlink()
    with pytest.raises(InputError, match=message):
        jsim.write_report(**options)


@pytest.mark.parametrize(
    ("folder", "answer", "command"),
    [
        (ROOT / "benchmarks/data/h200", "checks gave the right output", "jsim gpu campaign"),
        (DATA / "format-1/gpu-calibration", "on held-out shapes", "--device cpu"),
    ],
)
def test_a_campaign_and_a_calibration_have_pages(tmp_path, folder, answer, command):
    page = Read(jsim.write_report(folder=folder, out=tmp_path / "page.html"))
    assert answer in page.text["answer"]
    assert command in page.text["command"]


def test_another_baseline_takes_a_sweeps_page_away(tmp_path):
    sweep = SMALL | {"alloc": ["paged", "jenga"], "out": tmp_path, "jobs": 1}
    jsim.sweep(**sweep)
    page = jsim.write_report(folder=tmp_path)
    jsim.sweep(**sweep)
    assert page.exists()
    jsim.sweep(**sweep, baseline="jenga")
    assert not page.exists()

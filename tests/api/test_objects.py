"""A DataFrame, a dictionary and a class, in place of files."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import jsim
from jsim.config.digests import class_digest
from tests import ROOT

FRAME = pd.DataFrame(
    {
        "arrival_s": [0, 0.25, 2.5],
        "input_len": [600, 700, 40],
        "output_len": [3, 2, 4],
        "hash_ids": [[0, 1], np.array([0, 2]), (3,)],
    }
)
LENGTHS = FRAME[["input_len", "output_len"]]
SPANS = pd.to_timedelta(FRAME["arrival_s"], unit="s").rename(None)
DATES = pd.Timestamp("2025-03-01 10:00:07", tz="Europe/Paris") + SPANS
CONFIG = json.loads((ROOT / "jsim/gpu_validate/tiny/tiny-gemma-2.json").read_text())
SMALL = {"trace": FRAME, "trace_block_size": 512, "model": CONFIG, "kv_cache_memory_bytes": "8MiB"}


def cell(file, name, change=("", "")):
    """The class of an example, as a notebook's cell defines it."""
    names = {"__name__": "__main__"}
    exec((ROOT / "examples" / file).read_text().replace(*change), names)
    return names[name]


def test_objects_give_what_their_files_give_and_are_not_changed(tmp_path):
    FRAME.to_json(trace := tmp_path / "trace.jsonl", orient="records", lines=True)
    (model := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    frame, config = FRAME.copy(), json.loads(json.dumps(CONFIG))
    given = jsim.run(
        **SMALL | {"trace": frame, "model": config},
        alloc=(
            cell("partitions.py", "Partitions"),
            {"first": 0.4, "evict": cell("keep_hits.py", "KeepHits")},
        ),
    )
    filed = jsim.run(
        **SMALL | {"trace": trace, "model": model},
        alloc=f"{ROOT}/examples/partitions.py:first=0.4,evict={ROOT}/examples/keep_hits.py",
    )
    assert given.requests.drop(columns="model").equals(filed.requests.drop(columns="model"))
    assert given.timeline.equals(filed.timeline)
    assert given.requests["cached_tokens"].tolist() == [0, 512, 0]
    assert given.summary["alloc"] == "Partitions:first=0.4,evict=KeepHits"
    assert frame.equals(FRAME)
    assert config == CONFIG


@pytest.mark.parametrize(
    "frame",
    [
        LENGTHS.assign(timestamp=DATES),
        LENGTHS.assign(arrival_ms=SPANS),
        LENGTHS.set_index(DATES),
        LENGTHS.set_index(SPANS),
        FRAME.drop(columns="hash_ids").set_index(["arrival_s", "input_len"]),
        FRAME.drop(columns="hash_ids").set_axis(["b", "b", "a"]).astype("Float64"),
    ],
)
def test_times_may_be_dates_spans_or_the_index(frame):
    requests = jsim.run(trace=frame, model=CONFIG, kv_cache_memory_bytes="8MiB").requests
    assert requests[["arrival_s", "input_len"]].values.tolist() == [[0, 600], [0.25, 700], [2.5, 40]]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"trace": LENGTHS.assign(input_len=[1, np.nan, 2])}, "iloc 1: input_len is missing"),
        ({"trace": LENGTHS.assign(output_len=[1, 2, -2])}, "iloc 2: output_len must be a whole number"),
        ({"trace": LENGTHS.assign(input_len=True)}, "input_len must be a whole number"),
        ({"trace": LENGTHS.assign(input_len=SPANS)}, "input_len must be a whole number"),
        ({"trace": LENGTHS.assign(timestamp=DATES.shift(-1))}, "iloc 2: timestamp is missing"),
        ({"trace": LENGTHS.assign(time=SPANS), "trace_time_unit": "ms"}, "timedeltas"),
        ({"trace": LENGTHS[:0]}, "has no requests"),
        ({"trace": LENGTHS[["input_len", "input_len"]]}, "two columns named input_len"),
        ({"trace": pd.DataFrame([[5, 6]])}, "has no input column"),
        ({"trace": pd.DataFrame({"text": ["Hello"]})}, "holds text"),
        ({"model": {"groups": [{"kind": "full"}], "max_model_len": 9}}, "layers is missing"),
        ({"model": CONFIG | {"hidden_size": object()}}, "only what a JSON file can"),
    ],
)
def test_bad_data_is_refused_with_its_place(options, why):
    with pytest.raises(jsim.InputError, match=why):
        jsim.trace_stats(**options)


def test_a_dictionary_may_have_the_fields_of_a_model_file():
    fields = tomllib.loads((ROOT / "jsim/models/presets/jamba-1.5-mini.toml").read_text())
    described = jsim.describe_model(model=fields | {"name": "jamba-1.5-mini"})
    assert described == jsim.describe_model(model="jamba-1.5-mini")


def test_a_saved_result_names_its_data_and_is_not_repeated_without_them(tmp_path):
    jsim.run(**SMALL, out=tmp_path)
    summary = jsim.load(tmp_path).summary
    assert summary["source"]["name"] == f"<DataFrame {summary['source']['sha256'][:12]}>"
    for lost in ("trace", "model"):
        with pytest.raises(jsim.InputError, match="Pass the object again"):
            jsim.run(**summary["config"] | SMALL | {lost: summary["config"][lost]})
    assert jsim.run(**summary["config"] | SMALL).summary["makespan_s"] == summary["makespan_s"]


def test_a_result_has_the_digest_of_its_class_whose_name_ends_with_the_call():
    plugin = cell("partitions.py", "Partitions")
    summary = jsim.run(**SMALL, alloc=plugin).summary
    assert summary["allocator"]["sha256"] == {"Partitions": class_digest(plugin)}
    with pytest.raises(jsim.InputError, match="unknown allocator 'Partitions'"):
        jsim.run(**summary["config"] | SMALL)


def test_a_sweep_goes_on_only_with_the_same_objects(tmp_path):
    def sweep(change=("", ""), **others):
        alloc = ["jenga", cell("partitions.py", "Partitions", change)]
        return jsim.sweep(**SMALL | others, alloc=alloc, out=tmp_path, jobs=1)

    assert sweep().summaries == sweep(("import", "import "), trace=FRAME.copy()).summaries
    for other, why in (
        ({"trace": FRAME.assign(output_len=9)}, "trace was"),
        ({"model": CONFIG | {"sliding_window": 48}}, "model was"),
        ({"change": ("first: float = 0.5", "first: float = 0.6")}, "Partitions has changed"),
    ):
        with pytest.raises(jsim.InputError, match=why):
            sweep(**other)


def test_objects_can_be_varied_and_classes_of_one_name_are_told_apart():
    old, new = (cell("partitions.py", "Partitions", ("= 0.5", f"= {first}")) for first in (0.5, 0.3))
    cases = [{"name": "all", "trace": FRAME}, {"name": "two", "trace": FRAME[:2]}]
    sweep = jsim.sweep(
        **SMALL | {"trace": None}, alloc=[old, new], baseline=new, vary={"case": cases}, jobs=1
    )
    ran = [
        (each["alloc"], each["allocator"]["options"]["first"], each["completed"]) for each in sweep.summaries
    ]
    assert ran[1:3] == [("Partitions-2", 0.3, 3), ("Partitions", 0.5, 2)]
    assert sweep.manifest["baseline"] == "Partitions-2"


def test_a_class_changes_with_what_it_takes_from_other_cells():
    def digest(limit, rule):
        names = {"__name__": "__main__"}
        exec(
            f"LIMIT = {limit}\ndef rule(n): return {rule}\nclass Mine:\n  def f(self): return rule(1)", names
        )
        return class_digest(names["Mine"])

    assert digest(1, "n + LIMIT") == digest(1, "(n + LIMIT)  # again")
    assert len({digest(1, "n + LIMIT"), digest(2, "n + LIMIT"), digest(1, "n - LIMIT")}) == 3


def test_a_users_text_stays_text_in_html():
    page = jsim.sweep(**SMALL, alloc=("jenga", {"label": "<b>a, [red]b"}), jobs=1)._repr_html_()
    assert "&lt;b&gt;a, [red]b" in page
    assert not re.search(r"\.jsim \{[^}]*(background|color)", page)  # a notebook may be dark

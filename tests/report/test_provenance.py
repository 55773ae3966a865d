"""The closing lines stay true of each kind of run."""

import pytest

import jsim
from jsim.report.provenance import provenance

SMALL = {"workload": "fixed", "num_requests": 2, "input_len": 100, "output_len": 2, "max_model_len": 200}


def told(*runs):
    return " ".join(provenance(jsim.run(**SMALL | options).summary for options in runs))


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        (
            {},
            ["fitted to public", "pool's size is an estimate", "only estimated", "No time is added"],
            ["was given"],
        ),
        (
            {"step_time": 0.01},
            ["0.01 s", "not those of a real GPU"],
            ["h100", "estimated", "layout", "added"],
        ),
        ({"gpu": "rtx4090"}, ["rtx4090 profile, which is an estimate"], ["fitted", "only estimated"]),
        ({"kv_cache_memory_bytes": "1GiB"}, ["pool's size was given"], ["is an estimate"]),
        ({"alloc": "paged"}, [], ["layout", "kernel"]),
        ({"alloc": "jenga"}, ["may be slower", "layout of jenga"], ["faster", "paged"]),
        ({"alloc": "vattention"}, ["faster under vattention"], ["layout"]),
        ({"alloc": "jenga:decode_factor=1.1"}, ["1.1x in decode, as given"], ["layout"]),
    ],
)
def test_a_run_tells_of_what_it_rests_on_and_of_nothing_else(options, said, unsaid):
    text = told(options)
    assert [each for each in ("simulated", "synthetic", *said) if each not in text] == []
    assert [each for each in unsaid if each in text] == []


def test_several_runs_tell_of_each_basis_and_say_what_they_share_once():
    text = told({"step_time": 0.01}, {"step_time": 0.02}, {"gpu": "a100"}, {"kv_cache_memory_bytes": "1GiB"})
    assert all(each in text for each in ("0.01 s or 0.02 s", "a100", "h100", "is an estimate or was given"))
    assert text.count("synthetic") == text.count("layout of jenga") == text.count("No time is added") == 1


def test_a_users_profile_and_trace_are_named_without_their_folder(tmp_path):
    (profile := tmp_path / "mine.toml").write_text('base = "h100"\n')
    (trace := tmp_path / "log.csv").write_text(
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0,9,2\n2,9,2\n"
    )
    text = " ".join(provenance([jsim.run(trace=trace, gpu=profile).summary]))
    assert "the mine.toml profile" in text
    assert "a trace, read as vidur" in text
    assert "synthetic" not in text
    assert str(tmp_path) not in text

import json
import math
import shlex
import tomllib

import pytest

import jsim
import jsim.plots
from jsim.report.page.repeating import replay_command
from tests.benchmark_files import detailed, saved, simulated, summary_only

SECRET = "sk-not-for-sharing"


def profile(folder, prefill, decode):
    (path := folder / "real.toml").write_text(
        f'base = "h100"\n[calibration]\nprefill = {prefill}\ndecode = {decode}\n'
    )
    return path


def test_a_replay_of_jsims_own_closed_loop_has_no_error(tmp_path):
    summary = jsim.replay(files=saved(tmp_path, simulated("h100", range(100, 1300, 100), 3))).summary
    errors = [each for name in ("ttft_s", "tpot_s", "e2e_s") for each in summary["error"][name].values()]
    assert [*errors, summary["error"]["requests_per_s"]] == pytest.approx([0] * 13, abs=1e-9)
    assert jsim.run(**summary["predicted"]["config"]).summary["e2e_s"] == summary["predicted"]["e2e_s"]


def test_the_result_says_what_was_assumed(tmp_path):
    result = jsim.replay(files=saved(tmp_path, summary_only(num_prompts=5)))
    said = " ".join(result.summary["assumptions"])
    for words in (
        "1 of 5 requests failed",
        "only a summary",
        "assumed to arrive",
        "name the GPU",
        "its flags",
    ):
        assert words in said
    assert result.summary["measured"]["e2e_s"]["mean"] is None
    assert "1 failed request is left out" in " ".join(str(result).split())
    assert not jsim.replay(files=saved(tmp_path, detailed()), gpu="h100", engine="vllm:0.30").summary[
        "assumptions"
    ]


@pytest.mark.parametrize(
    ("names", "model"),
    [
        ({"model_id": "/models/Meta-Llama-3.1-8B-Instruct/"}, "llama-3.1-8b"),
        ({"model_id": "chat", "tokenizer_id": "google/gemma-2-9b-it"}, "gemma-2-9b"),
        ({"model_id": "/models/Llama-3.1-8B-FP8", "tokenizer_id": "meta-llama/Llama-3.1-8B"}, None),
        ({"model_id": "chat"}, None),
        ({"model_id": ...}, None),
    ],
)
def test_the_model_is_the_files_and_never_a_default(tmp_path, names, model):
    path = saved(tmp_path, detailed(**names))
    if model:
        assert jsim.replay(files=path).summary["predicted"]["model"]["name"] == model
    else:
        with pytest.raises(jsim.InputError, match="Give --model"):
            jsim.replay(files=path)
    assert jsim.replay(files=path, model="yi-6b").summary["predicted"]["model"]["name"] == "yi-6b"


def test_sglangs_settings_apply_below_those_given_and_its_keys_go_nowhere(tmp_path):
    info = {"model_path": "Qwen/Qwen3-32B", "tp_size": 2, "max_total_num_tokens": 100_000, "api_key": SECRET}
    info |= {"chunked_prefill_size": 4096, "max_running_requests": 48, "kv_cache_dtype": "auto"}
    run = detailed(backend="sglang", model_id=..., start_times=..., request_rate=math.inf, server_info=info)
    result = jsim.replay(
        files=saved(tmp_path, run), max_num_seqs=8, tensor_parallel_size=2, out=(out := tmp_path / "out")
    )
    predicted = result.summary["predicted"]
    names = ("model", "tensor_parallel_size", "max_num_batched_tokens", "max_num_seqs", "scheduling_policy")
    assert [predicted["config"][name] for name in names] == ["qwen3-32b", 2, 4096, 8, "prefill-first"]
    assert predicted["kv_pool_bytes"] == 100_000 * 64 * 2 * 4 * 128 * 2
    jsim.write_report(folder=out)
    assert not any(SECRET.encode() in path.read_bytes() for path in out.iterdir())


def test_a_folder_opens_draws_and_names_the_command_that_repeats_it(tmp_path):
    path = saved(tmp_path, summary_only(), detailed(), name="my <b>runs.json")
    result = jsim.replay(files=path, run="all", gpu="h200", out=(out := tmp_path / "out"))
    again = jsim.load(out)
    assert str(again) == str(result)
    assert again.requests["run"].tolist() == [1] * 4 + [2] * 4
    assert str(tmp_path) not in (out / "replay.json").read_text()
    words = shlex.split(" ".join(replay_command(out, again.summary).phrases))
    assert words == ["jsim", "replay", "../my <b>runs.json", "--gpu", "h200", "--run", "all"]
    assert jsim.plots.data_of(jsim.plots.measured_and_predicted(again))["measured"].max() == 0.05
    (out / "latencies.csv").write_text("".join((out / "latencies.csv").read_text().splitlines(True)[:-1]))
    with pytest.raises(jsim.InputError, match=r"latencies\.csv is cut short"):
        jsim.load(out)


def test_equal_factors_scale_a_whole_pass_and_each_acts_on_its_own_part(tmp_path):
    def times(prefill, decode):
        options = {"workload": "fixed", "input_len": 8000, "num_requests": 1, "api_server_count": 0}
        summary = jsim.run(gpu=profile(tmp_path, prefill, decode), output_len=5, **options).summary
        return summary["ttft_s"]["mean"], summary["tpot_s"]["mean"]

    (ttft, tpot), both, prompts = times(1, 1), times(2, 2), times(2, 1)
    assert both == pytest.approx((2 * ttft - 1.2e-3, 2 * tpot - 1.054e-3), rel=1e-3)  # less the engine's own
    assert prompts == pytest.approx((2 * ttft - tpot, tpot), rel=1e-2)


def test_a_calibration_finds_the_factors_and_holds_on_another_load(tmp_path):
    real, mine = profile(tmp_path, 1.6, 1.25), tmp_path / "mine.toml"
    path = saved(tmp_path, simulated(real, [300, 6000, 2000, 4000] * 3, 1))
    result = jsim.replay(files=path, gpu="h100", calibrate=mine)
    calibration, written = result.summary["calibration"], tomllib.loads(mine.read_text())
    assert [written["calibration"][name] for name in ("prefill", "decode")] == pytest.approx(
        [1.6, 1.25], rel=0.03
    )
    assert "engine" in set(calibration["undetermined"]) - written.keys()
    assert "cannot be told from the time of decoding" in " ".join(str(result).split())

    held_out = calibration["held_out"]
    assert result.requests["held_out"].sum() == held_out["requests"] == 3
    assert held_out["before"]["tpot_s"]["p50"] < -0.15
    assert abs(held_out["after"]["tpot_s"]["p50"]) < 0.01

    other = jsim.replay(files=saved(tmp_path, simulated(real, [1500] * 32, 16)), gpu=mine)
    assert abs(other.summary["error"]["e2e_s"]["mean"]) < 0.02
    assert "calibrated to a benchmark of llama-3.1-8b" in " ".join(str(other).split())


def test_a_distant_client_is_not_taken_for_a_slow_prefill(tmp_path):
    run = simulated("h100", [2000] * 4, 1)
    run["ttfts"] = [each + 0.15 for each in run["ttfts"]]
    calibration = jsim.replay(files=saved(tmp_path, run), calibrate=tmp_path / "mine.toml").summary[
        "calibration"
    ]
    fitted = {each["coefficient"]: each["after"] - each["before"] for each in calibration["terms"]}
    assert (fitted["calibration.prefill"], fitted["front_end.latency_us"]) == (
        0,
        pytest.approx(150e3, rel=0.05),
    )
    assert {"prefill", "front end"} <= set(calibration["undetermined"])


def test_a_fit_that_cannot_match_says_so(tmp_path):
    run = detailed(itls=[[0.1] * 10, [0.1] * 20, [], [0.1] * 5])
    printed = " ".join(
        str(
            jsim.replay(files=saved(tmp_path, run, summary_only()), run="all", calibrate=tmp_path / "m.toml")
        ).split()
    )
    assert "do not rely on its profile" in printed
    assert "Give --gpu m.toml" not in printed


def test_a_summary_that_was_held_out_still_counts_in_the_profile(tmp_path):
    profiles, runs = [], [summary_only(mean_tpot_ms=each) for each in (10, 11, 20)]
    for order in (runs, runs[::-1]):
        result = jsim.replay(files=saved(tmp_path, *order), run="all", calibrate=tmp_path / "mine.toml")
        profiles.append([each["after"] for each in result.summary["calibration"]["terms"]])
    assert profiles[0] == pytest.approx(profiles[1], rel=1e-2)
    assert result.summary["calibration"]["held_out"]["after"]["tpot_s"]["mean"] > 0.1


def test_fast_forward_is_exact_under_a_calibration(tmp_path, monkeypatch):
    options = {"workload": "mmmupro", "num_requests": 6, "output_len": 40, "request_rate": 5}
    fast = jsim.run(gpu=(gpu := profile(tmp_path, 1.7, 1.3)), **options)
    monkeypatch.setattr("jsim.sim.served_model.Predictor", ())  # no executor is one
    assert fast.requests.equals(jsim.run(gpu=gpu, **options).requests)


def test_a_prompt_never_shortens_a_calibrated_step(tmp_path):
    options = {
        "model": "llama-3.2-1b",
        "workload": "fixed",
        "input_len": 4,
        "output_len": 3,
        "num_requests": 1,
    }
    summary = jsim.run(gpu=profile(tmp_path, 1, 2), enforce_eager=True, api_server_count=0, **options).summary
    assert summary["ttft_s"]["mean"] >= summary["tpot_s"]["mean"]


def test_the_fit_does_not_see_the_requests_that_it_holds_out(tmp_path):
    run, profiles = simulated(profile(tmp_path, 1, 1.5), [200] * 4, 1), []
    for held_out_ttft_s in (run["ttfts"][2], 9.0):
        run["ttfts"][2] = held_out_ttft_s
        result = jsim.replay(files=saved(tmp_path, run), calibrate=tmp_path / "mine.toml")
        profiles.append((tmp_path / "mine.toml").read_text())
    assert profiles[0] == profiles[1]
    assert result.summary["calibration"]["held_out"]["after"]["ttft_s"]["p50"] < -0.99


def test_a_calibration_to_one_summary_claims_no_held_out_error(tmp_path):
    result = jsim.replay(files=saved(tmp_path, summary_only()), gpu="a100", calibrate=tmp_path / "mine.toml")
    assert result.summary["calibration"]["held_out"] is None
    assert abs(result.summary["error"]["tpot_s"]["mean"]) < 0.03
    assert "its error on others is unknown" in " ".join(str(result).split())
    config = jsim.run(trace=tmp_path / "result.json", gpu=tmp_path / "mine.toml").summary["config"]
    assert config["max_num_batched_tokens"] == 2048  # still an A100's


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrate": "notes.toml"}, "not as a calibration wrote it"),
        ({"calibrate": "real.toml"}, "not as a calibration wrote it"),
        ({"calibrate": "result.json"}, r"ends in \.toml"),
        ({"calibrate": "real.toml", "gpu": "./real.toml"}, "that the fit starts from"),
        ({"calibrate": "new.toml", "max_model_len": 256}, "rejects 2 requests that the real one served"),
        ({"run": 0}, "a run's number"),
        ({"files": "trace.csv"}, "is no result of vllm bench serve"),
    ],
)
def test_a_refusal_changes_no_file(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    profile(tmp_path, 1, 1)
    (tmp_path / "notes.toml").write_text("mine = true\n")
    (tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n1,2\n")
    (tmp_path / "result.json").write_text(json.dumps(detailed()))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(jsim.InputError, match=message):
        jsim.replay(**{"files": "result.json"} | options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

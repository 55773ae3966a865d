"""Launch lines as people keep them."""

import json

import pytest

import jsim
from jsim import InputError
from jsim.config.commands import RunOptions
from jsim.config.experiments import CapacityOptions
from jsim.config.launch.flags import FLAGS
from jsim.config.schema import options_of

KEY = "sk-secret-123"
PLAIN = {"engine": "vllm", "model": "org/m", "tensor_parallel_size": 2, "max_model_len": 16384}
LINES = {
    "short": "vllm serve org/m -tp 2 --max_model_len 16K",
    "equals": f"vllm serve --model=org/m -tp=2 --max-model-len=16384 --api-key={KEY}",
    "abbreviated": "vllm serve org/m --tensor-parallel 2 --max-model 16K --trust-remote",
    "model last": f"vllm serve --api-key {KEY} k2 -tp 2 --max-model-len 16K --trust-remote-code org/m",
    "the last wins": "vllm serve org/m -tp 4 -tp 2 --max-model-len 16K --served-model-name a b --seed 3",
    "flags alone": "--model org/m -tp 2 --max-model-len 16K",
    "harmless": "vllm serve org/m -tp 2 --max-model-len 16K --cpu-offload-gb 0 --dtype half --no-enable-lora"
    """ --hf-overrides '{"rope_scaling": {"factor": 4}}' --limit-mm-per-prompt.image 4 -O2""",
    "module": "nohup python3 -m vllm.entrypoints.openai.api_server --model org/m -tp 2 --max-model-len 16K"
    " > vllm.log 2>&1 &",
    "pipe": "$ uv run --with vllm vllm serve org/m -tp 2 --max-model-len 16K 2>&1|tee -a log # it's fine",
    "windows": "vllm serve org/m \\ \r\n  -tp 2 \\\r\n  # --enforce-eager \\\r\n  --max-model-len 16K\r\n",
    "old Mac": "#!/bin/sh\rvllm serve org/m -tp 2 --max-model-len 16K",
    "joined": "vllm serve org/m \\ -tp 2 \\ --max-model-len 16K",
    "script": f"""#!/bin/bash
        set -e  # don't go on
        export HF_TOKEN={KEY} NAME=m
        MODEL="org/${{NAME}}"; TP=${{TP:-2}}
        : "${{LEN:=16K}}"
        ARGS=(--port $PORT  # the caller's
              --max-model-len "$LEN")
        cat <<EOF
        vllm serve isn't up yet
        EOF
        echo starting vllm serve "$MODEL"
        if [ -n "$(which nvidia-smi)" ]; then nvidia-smi; fi
        CUDA_VISIBLE_DEVICES=0,1 exec /opt/env/bin/vllm serve "$MODEL" -tp $TP "${{ARGS[@]}}"
    """,
    "variable of flags": "F='-tp 2 --max-model-len 16K'; vllm serve org/m $F",
    "docker": f"sudo docker run -d --gpus all -e HF_TOKEN={KEY} --name vllm -p 80:8000 --ipc=host "
    "vllm/vllm-openai:latest org/m -tp 2 --max-model-len 16K",
    "docker's shell": "docker run --rm --entrypoint bash nvcr.io/nvidia/vllm:25.09-py3 "
    "-c 'pip install x && vllm serve org/m -tp 2 --max-model-len 16K'",
    "own image": "podman run --device x example.com/serving:3 --model org/m -tp 2 --max-model-len 16K",
    "yaml": f"# for vllm serve\nmodel: org/m\ntensor_parallel_size: 2\nmax-model-len: 16K\napi-key: {KEY}\n",
}


def taken(serve, **given):
    return dict(RunOptions(serve=serve, **given).launch.options)


@pytest.mark.parametrize("name", LINES)
def test_a_line_gives_its_options_and_nothing_else(name, tmp_path):
    (file := tmp_path / "launch").write_bytes(LINES[name].encode("utf-8-sig"))
    for serve in (LINES[name], file):
        options = RunOptions(serve=serve)
        assert (options.launch.options, options.launch.warnings, options.given) == (PLAIN, (), set())
        assert KEY not in repr(options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--max-model-len 16k", {"max_model_len": 16000}),
        ("--max-model-len -1", {"max_model_len": "auto"}),
        ("--kv-cache-memory 2G", {"kv_cache_memory_bytes": 2 << 30}),
        ("--no-enable_prefix_caching -ep", {"enable_prefix_caching": False, "enable_expert_parallel": True}),
        ("--enable-chunked-prefill=False", {"enable_chunked_prefill": False}),
        ("--mamba-cache-dtype float32", {"mamba_ssm_cache_dtype": "float32"}),
        (
            "--speculative-config.method mtp -sc.num_speculative_tokens=2",
            {"speculative_config": json.dumps({"method": "mtp", "num_speculative_tokens": 2})},
        ),
    ],
)
def test_a_value_means_what_it_does_to_vllm(flags, options):
    assert taken(f"vllm serve org/m {flags}") == {"engine": "vllm", "model": "org/m"} | options


def test_a_container_gives_the_version_and_the_places_of_its_files(tmp_path):
    (tmp_path / "llama").mkdir()
    (tmp_path / "c.yaml").write_text("model: /m/llama\nmax-num-seqs: 8\nblock-size: 32\n")
    line = f"docker run -v {tmp_path}:/m:ro vllm/vllm-openai:v0.19.1-cu130 --config /m/c.yaml --block-size 64"
    model = str(tmp_path / "llama")
    assert taken(line) == {"engine": "vllm:0.19.1", "model": model, "max_num_seqs": 8, "block_size": 64}


def test_an_option_given_outright_wins_over_what_it_replaces_or_excludes():
    line = "vllm serve /gone -tp $TP --scheduling-policy priority"
    assert taken(line, model="x", tensor_parallel_size=4, prefill_first=True) == {"engine": "vllm"}


def test_an_option_that_a_command_lacks_is_dropped():
    assert not CapacityOptions(serve="vllm serve org/m --watermark 0.1").launch.warnings


def test_every_flag_that_is_taken_is_an_option():
    names = {name.replace("-", "_") for name, flag in FLAGS.items() if flag.kind == "options"}
    assert names <= options_of(RunOptions).keys()


def test_an_unknown_flag_is_named_without_its_value():
    options = RunOptions(serve=f"vllm serve org/m --max-num-segs {KEY} --attention-backend FLASHINFER $MORE")
    unknown, kernel, unset = options.launch.warnings
    assert "--max-num-segs" in unknown
    assert "Did you mean --max-num-seqs" in unknown
    assert KEY not in unknown
    assert ("--attention-backend" in kernel, "$MORE" in unset) == (True, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "vllm serve org/m --enable-lora --cpu-offload-gb 4",
            "--enable-lora, this value of --cpu-offload-gb",
        ),
        ("vllm serve org/m --dtype float32", "--dtype"),
        ("""vllm serve org/m --hf-overrides '{"num_hidden_layers": 2}'""", "--hf-overrides"),
        ("VLLM_USE_V1=0 vllm serve org/m", "VLLM_USE_V1"),
        ("vllm serve org/m -tp $HOME", r"--tensor-parallel-size has \$HOME"),
        ("if x; then T=1; else T=2; fi; vllm serve org/m -tp $T", "depends on a condition"),
        ("vllm serve $(touch made)", r"--model has \$\(...\)"),
        ("vllm serve org/m -tp many", "--tensor-parallel-size must be a whole number"),
        ("vllm serve org/m -tp", "--tensor-parallel-size has no value"),
        ("vllm serve org/m --max-num 4", "Write it in full"),
        ("vllm serve org/m --port 80 80", "after --port belongs to no flag"),
        ("vllm serve org/m \N{EN DASH}tp 2", "long dash"),
        ("vllm serve org/m\n  -tp 2", "backslash"),
        ("vllm serve 'org/m", "quote"),
        ("vllm serve org/a & vllm serve org/b", "in 2 ways"),
        ("vllm serve /no/such/model", "is not on this machine. Give --model"),
        ("vllm serve", "names no model"),
        ("python -m sglang.launch_server", "neither"),
        ("model: [org/m\nkey:", "not valid YAML at line"),
        ("A=aaaa;" + "A=$A$A;" * 40 + "vllm serve org/m", "grow too long"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_line_names_its_cause_and_no_key(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message) as refusal:
        RunOptions(serve=f"{line} --api-key {KEY}")
    assert (KEY in str(refusal.value), list(tmp_path.iterdir())) == (False, [])


LOAD = {"workload": "fixed", "num_requests": 3, "output_len": 2}


def test_a_run_equals_one_with_the_plain_options_and_its_config_repeats_it():
    line = f"vllm serve llama-3.1-8b --max-num-seqs 2 --mamba-ssm-cache-dtype float32 --api-key {KEY}"
    plain = jsim.run(**LOAD, engine="vllm", max_num_seqs=2, mamba_ssm_cache_dtype="float32").summary
    summary = jsim.run(**LOAD, serve=line).summary
    assumed, *others = summary["warnings"]
    assert "no version of vLLM was named" in assumed
    assert others == [each for each in plain["warnings"] if "no effect" not in each]
    assert summary | {"warnings": []} == plain | {"warnings": []}
    assert jsim.run(**summary["config"]).summary["makespan_s"] == summary["makespan_s"]


def test_a_sweep_stores_the_options_of_its_lines(tmp_path):
    (tmp_path / "one.sh").write_text(f"vllm serve llama-3.1-8b --max-num-seqs 1 --api-key {KEY}")
    other = f"vllm serve llama-3.2-1b --block-size 32 --api-key {KEY}"
    (file := tmp_path / "plan.toml").write_text(f"vary.serve = ['one.sh', '{other}']\nvary.block_size = [16]")
    out, settings = tmp_path / "out", {**LOAD, "alloc": "vllm", "jobs": 1}
    first = jsim.sweep(file=file, out=out, **settings)
    again = jsim.sweep(file=out / "sweep.toml", jobs=1)
    for sweep in (first, again):
        configs = [each["config"] for each in sweep.summaries]
        assert [(each["model"], each["max_num_seqs"], each["block_size"]) for each in configs] == [
            ("llama-3.1-8b", 1, 16),
            ("llama-3.2-1b", 1024, 16),
        ]
        assert list(sweep.results["serve"]) == ["one.sh", "line 2"]
    assert not any(KEY in each.read_text() for each in out.iterdir() if each.is_file())


def test_an_axis_replaces_a_key_of_the_lines_draft():
    line = "vllm serve llama-3.1-8b --spec-method ngram --spec-tokens 5"
    sweep = jsim.sweep(**LOAD, serve=line, vary={"num_speculative_tokens": [1, 2]}, alloc="vllm", jobs=1)
    assert [each["config"]["num_speculative_tokens"] for each in sweep.summaries] == [1, 2]


@pytest.mark.parametrize("flags", ["--language-model-only", "--limit-mm-per-prompt image=0,video=0"])
def test_a_server_without_images_has_the_towers_memory_for_its_pool(flags):
    whole, text = (
        jsim.capacity(serve=f"vllm serve qwen2.5-vl-7b {each}").summaries[0] for each in ("", flags)
    )
    assert text["kv_pool_bytes"] - whole["kv_pool_bytes"] > 2 * 630e6  # its parameters, in 16 bits

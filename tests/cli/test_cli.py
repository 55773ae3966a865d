import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.core import TyperGroup
from typer.main import get_command

from jsim import cli
from jsim.config.commands import RunOptions
from jsim.config.schema import options_of
from jsim.experiments import progress
from jsim.sim.ledger import STATES
from tests.models.test_models import TOY

SMALL = ["--num-requests", "8", "--input-len", "2000"]


def in_new_process(*args, python_args=(), **env):
    command = [sys.executable, *python_args, "-m", "jsim", *map(str, args)]
    return subprocess.run(command, capture_output=True, check=True, env=os.environ | env)


def commands(command=None, path="jsim"):
    command = command or get_command(cli.app)
    yield path, command
    if isinstance(command, TyperGroup):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{path} {name}")


@pytest.fixture
def jsim(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.addLevelName", lambda *_: None)  # the names would outlast the test

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["jsim", *args])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_the_summary_at_a_glance(jsim):
    status, out, _ = jsim("run", *SMALL)
    assert status == 0
    words = ("8 completed", "requests/s", "first token", "Prefix hits", "are simulated", "synthetic")
    for word in (*words, *STATES):
        assert word in out


def test_a_profile_at_a_glance(jsim):
    status, out, _ = jsim("profile", "a100")
    bases = dict(line.split()[:2] for line in out.splitlines() if line.startswith(("gemm", "host")))
    assert status == 0
    assert (bases["gemm"], bases["gemm_fp8"], bases["host"]) == ("fitted", "estimated", "unpriced")


def test_json_is_alone_on_standard_output_and_the_same_every_time():
    first, second = (in_new_process("run", "--model", "gemma-2-9b", "--json", PYTHONHASHSEED=s) for s in "12")
    assert first.stdout == second.stdout
    assert first.stderr.decode().strip() == f"Warning: {json.loads(first.stdout)['warnings'][0]}"


def test_a_plain_run_loads_no_slow_library(tmp_path):
    done = in_new_process("run", *SMALL, "--json", "--out", tmp_path, python_args=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "numpy" in imported
    assert not imported & {"pandas", "matplotlib", "rich", "scipy"}


def test_a_name_stays_text_even_on_an_ascii_terminal(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(TOY.replace("toy", "[bold]:fire: é[/x]"), encoding="utf-8")
    args = ("--model", path, "--step-time", 1, "--kv-cache-memory-bytes", "1G")
    assert rb"[bold]:fire: \xe9[/x]" in in_new_process("run", *args, PYTHONIOENCODING="ascii").stdout


def test_the_model_command(jsim, tmp_path):
    assert "character-70b *" in jsim("model")[1]
    assert "LCM page" in jsim("model", "hymba-1.5b")[1]
    (tmp_path / "mine.toml").write_text(jsim("model", "hymba-1.5b", "--toml")[1])
    assert jsim("model", "mine.toml", "--json")[1] == jsim("model", "hymba-1.5b", "--json")[1]
    assert jsim("model", "hymba-1.5b", "--toml", "--tp", "5")[0] == 2


def test_the_capacity_command(jsim):
    _, out, _ = jsim("capacity", "--alloc", "jenga", "--alloc", "jenga:lag=0", "--json")
    assert [row["alloc"] for row in json.loads(out)] == ["jenga", "jenga:lag=0"]
    assert "reserve needs" in jsim("capacity", "--kv-cache-memory-bytes", "1M")[1]


def test_a_sweep_of_one_allocator_shows_latencies_in_place_of_speed_ups(jsim):
    flags = ["--alloc", "vllm", "--workload", "fixed", "--num-requests", "2", "--step-time", "0.25"]
    out = jsim("sweep", *flags, "--vary", "output-len=1,4", "--jobs", "1")[1]
    one_token, several = (" ".join(line.split()) for line in out.splitlines() if " vllm " in line)
    assert "speed-up" not in out
    assert one_token.startswith("1 vllm 250.0 ms - ")
    assert several.startswith("4 vllm 250.0 ms 250.0 ms ")


def test_help_has_every_option_of_a_run_under_a_heading(jsim):
    own, _, grouped = jsim("run", "--help")[1].partition("\nAllocator:")
    for option in options_of(RunOptions).values():
        assert option.flag in grouped
        assert option.flag not in own


def test_help_shows_a_flags_forms_and_default(jsim):
    shown = " ".join(jsim("run", "--help")[1].split())
    assert "--tensor-parallel-size, --tp N GPUs that share the model." in shown
    assert "whether given or worked out. [default: 1.0]" in shown
    assert "--enable-prefix-caching / --no-enable-prefix-caching" in shown


@pytest.mark.parametrize("path", [path for path, _ in commands()])
def test_help_ends_with_examples_of_the_command(jsim, path):
    status, out, _ = jsim(*path.split()[1:], "--help")
    assert status == 0
    assert out.partition("\nExamples:\n")[2].startswith(f"  {path}")
    assert max(map(len, out.splitlines())) <= 80


def test_help_imports_nothing_heavy_and_a_command_no_other():
    program = "import sys, jsim.cli; jsim.cli.app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    everything, one = (
        set(subprocess.check_output([sys.executable, "-c", program, *args], text=True).split())
        for args in (["--help"], ["run", "--help"])
    )
    assert not everything & {"numpy", "rich"}
    assert {"jsim.cli.experiments", "jsim.config.experiments", "jsim.config.harness"} <= everything - one


def test_a_misspelt_command_gets_a_suggestion(jsim):
    status, _, err = jsim("rnu")
    assert status == 2
    assert "Did you mean 'run'?" in err


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_command_for_one_router_refuses_two(jsim, command):
    status, _, err = jsim(command, "--replicas", "2", "--router", "random", "--router=prefix")
    assert status == 2
    assert f"jsim {command} takes one --router." in err


def test_a_repeated_option_overrides_with_a_warning(jsim, caplog):
    _, out, _ = jsim("model", "llama-3.1-8b", "--tp", "4", "--tensor-parallel-size", "2", "--json", "--json")
    assert out == jsim("model", "llama-3.1-8b", "--tp", "2", "--json")[1]
    (warning,) = caplog.messages
    assert warning.startswith("--tensor-parallel-size is given more than once, and only the last counts: 2.")


def test_ctrl_c_exits_with_130(jsim, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jsim.api.runs.simulate", interrupted)
    assert jsim("run", *SMALL) == (130, "", "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--alloc jegna", "Did you mean 'jenga'?"),
        ("--alloc jenga:lagg=1", "Did you mean 'lag'?"),
        ("--alloc jenga:lag=-1", "jenga:lag must be a whole number"),
        ("--alloc paged:lag=1", "Choices: allocate_first, alpha"),
        ("--alloc paged --alloc jenga", "takes one --alloc. Run it once for each, or use jsim compare."),
        ("--workload arxiv", "Did you mean 'arxivqa'?"),
        ("--model ministral", "Did you mean 'ministral-8b'?"),
        ("--gpu H100x", "Did you mean 'h100'?"),
        ("--trace missing.csv", "cannot read missing.csv"),
        ("--trace toy.toml --trace-format moncake", "Did you mean 'mooncake'?"),
        ("--trace toy.toml --workload arxivqa", "--workload cannot be used with --trace"),
        ("--time-scale 2", "--time-scale goes with --trace"),
        ("--model toy.toml", "give --kv-cache-memory-bytes"),
        ("--model toy.toml --kv-cache-memory-bytes 1G", "give --step-time"),
        ("--model toy.toml --tp 2", "gives only their bytes"),
        ("--model jamba-1.5-mini", "Try --quantization fp8 or --tp 2."),
        ("--model some/long/path", "no such file or folder"),
        ("--model .", "has no config.json"),
        ("--tp 3", "32 attention heads cannot be split evenly over 3 GPUs"),
        ("--quantization fp4", "unknown quantization"),
        ("--workload fixed --window 100", "--window has nothing to change"),
        ("--workload fixed --image-tokens 100", "without a vision tower"),
        ("--acceptance-rate 0.5", "goes with --speculative-model"),
        ("--model nemotron-h-56b --quantization fp8", "the LCM of its small pages, is 34.0 GiB"),
        ("--model huge.toml", "for its weights in bf16; one h100 has 79.2 GiB"),
        ("--model gemma-2-27b --gpu-memory-utilization 0.65", "leaves no KV pool"),
        ("--kv-cache-memory-bytes 1000", "no request can be served"),
        ("--kv-cache-memory-bytes 1GiB --alloc paged", "no request can be served"),
        ("--kv-cache-memory-bytes 8000TB", "Lower --kv-cache-memory-bytes"),
        ("--kv-cache-memory-bytes lots", "is not a size"),
        ("--block-size 0", "--block-size must be a whole number from 1"),
        ("--step-time nan", "--step-time must be a number"),
        ("--out toy.toml", "is a file"),
        ("--replicas 2.5", "--replicas must be a whole number from 1 to 1,024, not '2.5'"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(jsim, tmp_path, args, message):
    (tmp_path / "toy.toml").write_text(TOY)
    shape = "hidden_size=8192, intermediate_size=28672, num_attention_heads=64, num_key_value_heads=8"
    (tmp_path / "huge.toml").write_text(
        f'max_model_len = 8192\ngroups = [{{kind="full", layers=80}}]\n'
        f"shape = {{{shape}, head_dim=128, vocab_size=128256}}"
    )
    status, out, err = jsim("run", *shlex.split(args))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("Error: ")
    assert message in err


@pytest.mark.parametrize(
    ("delay_s", "terminal", "shown"), [(0, True, True), (0, False, False), (1e6, True, False)]
)
def test_progress_shows_only_on_a_terminal_and_only_after_a_while(monkeypatch, delay_s, terminal, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DELAY_S", delay_s)
    with progress.progress_bar(3, "requests", enabled=True) as advance:
        advance()
        advance()
    assert ("2/3" in stream.getvalue()) == shown


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("args", [["--version"], ["profile"], ["model", "--json"]])
def test_a_full_standard_output_is_one_line(args):
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([sys.executable, "-m", "jsim", *args], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in done.stderr


@pytest.mark.parametrize("flag", ["--gpu", "--trace", "--dataset", "--chrome-trace"])
def test_a_name_that_the_system_refuses(jsim, flag):
    status, _, error = jsim("run", flag, "x" * 300)
    assert (status, error[:14]) == (2, "Error: cannot ")


def test_running_out_of_memory_is_a_message(jsim, monkeypatch):
    monkeypatch.setattr("jsim.api.runs.prepare", lambda _: bytes(1 << 60))
    status, _, error = jsim("run")
    assert (status, "out of memory" in error) == (2, True)

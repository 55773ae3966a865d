"""Offloading in a launch line and in a start-up log."""

import json

import pytest

from jsim.config.commands import Options
from jsim.config.offloading import OffloadingOptions
from jsim.config.schema import values_of
from jsim.errors import InputError

EXTRA = {
    "cpu_bytes_to_use": 3 << 29,
    "block_size": 128,
    "eviction_policy": "arc",
    "offload_prompt_only": False,
}
ASKED = {"size": 1.5, "block_size": 128, "policy": "arc", "prompt_only": False}


def config(connector="OffloadingConnector", **extra):
    table = {"kv_connector": connector, "kv_role": "kv_both", "kv_connector_extra_config": extra}
    return f"--kv-transfer-config '{json.dumps(table)}'"


def taken(flags="", **given):
    options = Options(workload="fixed", **given or {"serve": f"vllm serve org/m {flags}"})
    assert not options.launch.warnings
    values, usual = values_of(options, OffloadingOptions), dict(OffloadingOptions())
    return {name.removeprefix("kv_offloading_"): each for name, each in values.items() if each != usual[name]}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--kv-offloading-size 100", {"size": 100}),
        ("--kv_offloading_size=0.5 --kv-offloading-backend native", {"size": 0.5}),
        ("--kv-offloading-size 0 --kv-offloading-backend lmcache", {}),
        (config(**EXTRA), ASKED),
        (f"{config(**EXTRA)} --kv-offloading-size 8", ASKED | {"size": 8}),
        (config(cpu_bytes_to_use=1e9, store_threshold=0, async_init=True), {"size": 1e9 / 2**30}),
        (
            "--kv-transfer-config.kv_connector OffloadingConnector "
            "--kv-transfer-config.kv_connector_extra_config.cpu_bytes_to_use 1073741824",
            {"size": 1},
        ),
    ],
)
def test_a_line_gives_the_options(flags, expected):
    assert taken(flags) == expected


def test_a_size_given_outright_wins():
    assert taken(serve=f"vllm serve org/m {config(**EXTRA)}", kv_offloading_size=4) == ASKED | {"size": 4}


def test_a_log_gives_them_too(tmp_path):
    transfer = f"KVTransferConfig(kv_connector='OffloadingConnector', kv_connector_extra_config={EXTRA})"
    (log := tmp_path / "vllm.log").write_text(
        f"non-default args: {{'model': 'org/m', 'kv_transfer_config': {transfer}}}\n"
        "Available KV cache memory: 54.15 GiB\n"
    )
    assert taken(startup_log=log) == ASKED


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kv-offloading-size 8 --kv-offloading-backend lmcache", "other than native"),
        ("--kv-offloading-size lots", "number of GiB"),
        (config("NixlConnector", token="secret"), "except as JSON for OffloadingConnector"),
        ("--kv-transfer-config {secret", "except as JSON"),
        (config(block_size=64), "has no size"),
        (config(cpu_bytes_to_use=1, eviction_policy="secret.py"), "lru or arc"),
        (config(cpu_bytes_to_use=1, store_threshold=2), "Take the rest out"),
        (config(cpu_bytes_to_use=1, secondary_tiers=[{"key": "secret"}]), "Take the rest out"),
    ],
)
def test_what_is_not_modelled_is_refused_without_its_value(flags, message):
    with pytest.raises(InputError, match=message) as error:
        taken(flags)
    assert "secret" not in str(error.value)

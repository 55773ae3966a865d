"""The tables of timings, and reading one. The reference is written from `TABLES`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jsim.errors import InputError
from jsim.traces import cells
from jsim.traces.rows import column_key
from jsim.traces.tables import open_table

_ALL_ROWS = 10**7
_DTYPE_COLUMNS = ("dtype", "kv_dtype", "precision")
_SYNONYMS = dict.fromkeys(("bfloat16", "fp16", "float16", "half"), "bf16")  # which cost the same
_MAY_HAVE_FRACTIONS = (
    *("latency_us", "baseline_us", "gb_per_s"),
    *("tpot_ms", "makespan_s", "input_len", "output_len"),
)
_MAY_BE_ZERO = ("window", "cached", "decodes", "decode_len")

HEADS = ("head_dim", "q_heads", "kv_heads")
GDN = ("num_k_heads", "num_v_heads", "head_k_dim", "head_v_dim")


class TimingTable(NamedTuple):
    """Its columns besides `latency_us`."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    meaning: str = ""
    """For the reference: what a row times, and which rows are fitted."""


TABLES = {
    "gemm": TimingTable(
        ("m", "n", "k"),
        ("dtype",),
        meaning="A matrix product of `m` tokens, `n` outputs and `k` inputs. The `dtype` is `bf16` (for "
        "which `fp16` counts in every table), `fp8` or `nvfp4`. The last two are fitted where `m` is 1, 2 or "
        "a multiple of 4, as a CUDA graph pads it.",
    ),
    "attention_decode": TimingTable(
        (*HEADS, "batch", "seq_len"),
        ("kv_dtype",),
        ("window",),
        meaning="A `batch` of decodes over `seq_len` tokens each. The `kv_dtype` is `bf16` or `fp8`.",
    ),
    "attention_prefill": TimingTable(
        (*HEADS, "batch", "seq_len"),
        ("kv_dtype",),
        ("window", "cached"),
        meaning="Prefills of `seq_len` new tokens after `cached` ones. Rows over a long prefix are fitted "
        "only in `bf16`. To show how the kernel tiles them, include chunks of up to 64 tokens over 4,096 or "
        "more. Otherwise they give only a factor on the starting profile's tiling.",
    ),
    "attention_mixed": TimingTable(
        (*HEADS, "seq_len", "decodes", "decode_len"),
        optional=("cached",),
        meaning="One chunk of `seq_len` tokens after `cached` ones, beside `decodes` of `decode_len` tokens.",
    ),
    "attention_shared": TimingTable(
        (*HEADS, "batch", "seq_len", "shared", "prefixes", "baseline_us"),
        meaning="Decodes whose first `shared` tokens are one of so many `prefixes`, which must be fewer than "
        "the `batch`. `baseline_us` is the time without sharing.",
    ),
    "attention_encoder": TimingTable(
        ("head_dim", "heads", "batch", "seq_len"),
        meaning="A vision encoder's attention over `batch` images of `seq_len` patches.",
    ),
    "encoder": TimingTable(
        ("layers", "hidden", "inter", "heads", "batch", "seq_len"),
        meaning="All those `layers` of a vision encoder together, with an MLP of width `inter`.",
    ),
    "moe": TimingTable(
        ("hidden", "inter", "experts", "topk", "tp", "tokens"),
        ("dtype", "kernel", "routing"),
        meaning="A layer of gated experts. The `dtype` is `bf16`, `fp8_block`, `w4a16_mxfp4` or `nvfp4`, or "
        "any of 4 bits if the `kernel` is `marlin`. The `routing` is blank or `power_law_1.01`.",
    ),
    "gdn": TimingTable(
        (*GDN, "batch", "seq_len"),
        ("kernel",),
        meaning="Gated DeltaNet. The `kernel` is `chunk*`, `fused_recurrent*`, `causal_conv1d_fn` or "
        "`causal_conv1d_update`.",
    ),
    "allreduce": TimingTable(
        ("num_gpus", "elements"),
        ("mode",),
        meaning="An all-reduce of 16-bit `elements` on 2, 4 or 8 GPUs. The `mode` must not be `eager`.",
    ),
    "elementwise": TimingTable(("bytes",), meaning="A norm, a rotary embedding or a gate."),
    "mamba": TimingTable(
        ("inner_size", "state_size", "batch", "seq_len"),
        meaning="Mamba's scan over a 16-bit state. A `seq_len` of 1 is a decode.",
    ),
    "attention_layouts": TimingTable(
        (*HEADS, "block_size", "batch", "new_tokens", "baseline_us"),
        ("layout",),
        ("cached",),
        meaning="Attention in the `layout` `split`, `contiguous`, `page_first` or `slab_tables`, beside the "
        "same case's `baseline_us`. Rows of `layer_first` give the page sizes.",
    ),
    "mapping": TimingTable(("page_bytes",), ("call",), meaning="The driver's `call`, `map` or `unmap`."),
    "host_copy": TimingTable(
        ("bytes",),
        ("direction", "method"),
        meaning="One of many copies in a row, in the `direction` `host_to_device` or `device_to_host`. The "
        "`method` must not be `kernel`. `block_kib` and `gb_per_s` may stand for `bytes` and `latency_us`.",
    ),
    "passes": TimingTable(
        ("decodes",),
        optional=("decode_len", "seq_len", "cached"),
        meaning="A whole forward pass of the `model.toml` beside it, which gives the term `engine`.",
    ),
}


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    paths = {name: folder / f"{name}.csv" for name in TABLES}
    tables = {name: _read_timings(path, TABLES[name]) for name, path in paths.items() if path.exists()}
    if not tables:
        raise InputError(f"{folder} has none of the tables {', '.join(f'{name}.csv' for name in TABLES)}.")
    return tables


def _read_timings(path: Path, table: TimingTable) -> pd.DataFrame:
    """Copies are often published as a rate for each size."""
    if table.numbers != ("bytes",) or not _has_rates(path):
        return read_table(path, ("latency_us", *table.numbers), table.texts, table.optional)
    rows = read_table(path, ("gb_per_s", "block_kib"), table.texts)
    return rows.assign(bytes=(size := rows["block_kib"] * 1024), latency_us=size / rows["gb_per_s"] / 1e3)


def _has_rates(path: Path) -> bool:
    time, rate = map(column_key, ("latency_us", "gb_per_s"))
    with open_table(path, lambda keys: time in keys or rate in keys) as table:
        return rate in table.names and time not in table.names


def read_table(
    path: Path, numbers: Sequence[str], texts: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Those columns. An `optional` number that is blank or absent is 0, and such a text is ""."""
    with open_table(path, lambda keys: column_key(numbers[0]) in keys) as table:
        for name in numbers:
            if column_key(name) not in table.names:
                raise InputError(f"{path} has no {name} column.")
        batch = table.take(_ALL_ROWS)
        if batch is None:
            raise InputError(f"{path} has no rows.")
        columns = {
            name: np.array(batch.read(name, partial(_number, name, name in optional, table.decimal_commas)))
            for name in (*numbers, *optional)
        }
        for name in texts:
            columns[name] = np.array(batch.read(name, _dtype if name in _DTYPE_COLUMNS else _word))
    return pd.DataFrame(columns)


def _word(value: object) -> str:
    return str(value or "").strip().lower()


def _dtype(value: object) -> str:
    word = _word(value).removeprefix("torch.")
    return _SYNONYMS.get(word, word)


def _number(name: str, optional: bool, decimal_commas: bool, value: object) -> float:
    text = "" if value is None else str(value).strip()
    if optional and not text:
        return 0.0
    if cells.has_doubtful_mark(text):  # as in 4,096
        if name not in _MAY_HAVE_FRACTIONS:
            return cells.count(text, decimal_commas)
        if "," in text and not decimal_commas:
            raise InputError(cells.ambiguity(text))
    number, may_be_zero = float(cells.number(text)), optional or name in _MAY_BE_ZERO
    if number < 0 or not (number or may_be_zero):
        raise ValueError("a number that is not negative" if may_be_zero else "a number above 0")
    return number

"""Predicted against measured latency, on two logged runs of vLLM 0.11 that no step-time fit has seen.

    python benchmarks/replay_h100.py requests_h100_vllm.csv

The file has a row for each request: run, arrival_s, input_len, output_len, ttft_ms and e2e_ms.
docs/timing.md says where the logs are published.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import jsim

MODEL = """
max_model_len = 16384
groups = [{{ kind = "full", layers = {} }}]

[shape]
hidden_size = {}
intermediate_size = {}
num_attention_heads = {}
num_key_value_heads = {}
head_dim = 128
vocab_size = 32000
"""
MODELS = {
    "llama2-7b": MODEL.format(32, 4096, 11008, 32, 32),
    "codellama-34b": MODEL.format(48, 8192, 22016, 64, 8),
}
AS_VIDUR = {"arrival_s": "arrived_at", "input_len": "num_prefill_tokens", "output_len": "num_decode_tokens"}


def simulate(name: str, measured: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        model, trace = Path(folder, "model.toml"), Path(folder, "trace.csv")
        model.write_text(MODELS[name])
        measured.rename(columns=AS_VIDUR).to_csv(trace)
        return jsim.run(
            model=model, trace=trace, alloc="paged", max_num_batched_tokens=4096, max_num_seqs=256
        ).requests


def main(path: str) -> None:
    print("| model | requests | first token | end to end |\n|---|--:|--:|--:|")
    for name, rows in pd.read_csv(path).groupby("run", sort=False):
        measured = rows.reset_index(drop=True)
        predicted = simulate(str(name), measured)
        errors = [
            (1e3 * predicted[f"{time}_s"] / measured[f"{time}_ms"] - 1).abs() for time in ("ttft", "e2e")
        ]
        cells = " | ".join(f"{error.median():.1%} / {error.quantile(0.9):.1%}" for error in errors)
        print(f"| {name} | {len(measured)} | {cells} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

"""Result files as the serving benchmarks save them."""

import json

import numpy as np
import pandas as pd

import jsim


def detailed(**changes):
    """Four requests of vLLM's benchmark. Each has gaps of 10 ms between its tokens."""
    outputs = [11, 21, 1, 6]
    run = {
        "backend": "vllm",
        "model_id": "meta-llama/Llama-3.1-8B-Instruct",
        "num_prompts": 4,
        "request_rate": 2.0,
        "max_concurrency": None,
        "duration": 2.0,
        "completed": 4,
        "total_input_tokens": 1000,
        "total_output_tokens": 39,
        "input_lens": [100, 200, 300, 400],
        "output_lens": outputs,
        "start_times": [900.0, 900.5, 901.25, 901.5],
        "ttfts": [0.02, 0.03, 0.04, 0.05],
        "itls": [[0.01] * (count - 1) for count in outputs],
        "errors": [""] * 4,
    }
    return {name: value for name, value in (run | changes).items() if value is not ...}


def summary_only(**changes):
    lists = dict.fromkeys(("input_lens", "output_lens", "start_times", "ttfts", "itls", "errors"), ...)
    stated = {"mean_ttft_ms": 35.0, "median_ttft_ms": 34.0, "p99_ttft_ms": 50.0, "mean_tpot_ms": 10.0}
    return detailed(**lists | stated | changes)


def saved(folder, *runs, name="result.json"):
    (path := folder / name).write_text("\n".join(map(json.dumps, runs)))
    return path


def simulated(gpu, prompts, clients):
    """What a closed loop would measure of a server that is just as jsim has it with this profile."""
    outputs = np.resize([20, 35, 27], len(prompts))
    trace = pd.DataFrame({"input_tokens": prompts, "output_tokens": outputs})
    result = jsim.run(trace=trace, alloc="vllm", gpu=gpu, max_concurrency=clients)
    rows = result.requests
    return detailed(
        request_rate="inf",
        max_concurrency=clients,
        duration=result.summary["makespan_s"],
        input_lens=list(map(int, prompts)),
        output_lens=outputs.tolist(),
        start_times=(rows["arrival_s"] + 70).tolist(),
        ttfts=rows["ttft_s"].tolist(),
        itls=[[each] for each in rows["e2e_s"] - rows["ttft_s"]],
        errors=...,
    )

"""Requests of one shape that share nothing and arrive at once."""

from jsim.traces.trace import Source, Trace
from jsim.workloads.workload import Recipe

_REQUESTS = 200
_INPUT_LEN = 1024
_OUTPUT_LEN = 128


def make(recipe: Recipe) -> Source:
    count = recipe.num_requests or _REQUESTS
    output_len = recipe.output_len or min(_OUTPUT_LEN, max(1, recipe.max_model_len // 2))
    text_len = recipe.input_len or max(1, min(_INPUT_LEN, recipe.max_model_len - output_len))
    notes = []
    if (text_len, output_len) != (recipe.input_len or _INPUT_LEN, recipe.output_len or _OUTPUT_LEN):
        notes.append(
            f"requests were cut to {text_len:,} tokens in and {output_len:,} out, to fit the model's limit."
        )
    trace = Trace.of(
        arrival_ns=[0] * count,
        input_len=[recipe.image_tokens + text_len] * count,
        output_len=[output_len] * count,
        segments=[()] * count,
        images=[(recipe.image_tokens,) if recipe.image_tokens else ()] * count,
    )
    return Source(trace, "fixed", stand_in=True, details={}, notes=notes)

"""Questions on long documents, after the arXiv-QA workload of the Jenga paper.

A prompt is a document and then a short question, so the questions on one document share all but their
last few tokens. The mean length, the four questions and the output are those of the authors' runs with
Ministral; the even spread of lengths around that mean is ours.
"""

from random import Random

from jsim.errors import InputError
from jsim.traces.trace import Source, Trace
from jsim.units import ceil_div
from jsim.workloads.workload import Recipe

_REQUESTS = 64
_QUESTIONS_PER_DOCUMENT = 4
_QUESTION_LEN = 8
_OUTPUT_LEN = 150
_SHORTEST, _LONGEST = 55_000, 129_000
_MEAN = (_SHORTEST + _LONGEST) / 2


def make(recipe: Recipe) -> Source:
    if recipe.image_tokens:
        raise InputError("arxivqa has no images. Use --image-tokens with --workload fixed.")
    count = recipe.num_requests or _REQUESTS
    output_len = recipe.output_len or _OUTPUT_LEN
    if recipe.input_len is not None and recipe.input_len <= _QUESTION_LEN:
        raise InputError(f"--input-len must be more than {_QUESTION_LEN}, the length of arxivqa's question.")
    scale = (recipe.input_len - _QUESTION_LEN) / _MEAN if recipe.input_len else 1.0

    notes = []
    room = recipe.max_model_len - _QUESTION_LEN - output_len
    if room < 1:
        raise InputError(
            f"a question and {output_len:,} output tokens leave no room for a document in the model's "
            f"{recipe.max_model_len:,} tokens. Lower --output-len or raise --max-model-len."
        )
    if _LONGEST * scale > room:
        notes.append(
            f"arxivqa's documents were scaled to {room / (_LONGEST * scale):.1%} of their length, to fit the "
            f"model's limit of {recipe.max_model_len:,} tokens."
        )
        scale = room / _LONGEST

    # Only `random()` is used: Python promises that it, unlike `shuffle`, repeats in every version.
    draw = Random(recipe.seed).random
    # One length from each equal slice of the range, so that even a few documents have close to its mean.
    num_documents = ceil_div(count, _QUESTIONS_PER_DOCUMENT)
    slice_len = (_LONGEST - _SHORTEST) / num_documents
    lengths = [max(1, int(scale * (_SHORTEST + (n + draw()) * slice_len))) for n in range(num_documents)]
    documents = sorted((n % num_documents for n in range(count)), key=lambda _: draw())
    trace = Trace.of(
        arrival_ns=[0] * count,
        input_len=[lengths[document] + _QUESTION_LEN for document in documents],
        output_len=[output_len] * count,
        segments=[[(document, lengths[document])] for document in documents],
    )
    return Source(trace, "arxivqa", stand_in=True, details={"documents": num_documents}, notes=notes)

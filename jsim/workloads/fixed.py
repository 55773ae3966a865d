"""Requests of one shape that share nothing."""

from dataclasses import dataclass, replace

from jsim.errors import InputError
from jsim.traces.trace import Source, Trace, check_length
from jsim.workloads.lengths import shuffled
from jsim.workloads.workload import Recipe, Workload

_INPUT_LEN = 1024
_OUTPUT_LEN = 128


@dataclass(frozen=True, kw_only=True)
class Fixed(Workload):
    """Requests of 1,024 tokens in and 128 out that share nothing.

    `--image-tokens` adds an image of its own to each request, or to an `--image-share` of them.
    """

    name = "fixed"
    default_model = "llama-3.1-8b"
    default_requests = 4000
    takes_images = True

    def make(self, recipe: Recipe) -> Source:
        if recipe.image_share is not None and not recipe.image_tokens:
            raise InputError("with --workload fixed, --image-share goes with --image-tokens.")
        count = recipe.count(self.default_requests)
        output_len = recipe.output_len or min(_OUTPUT_LEN, max(1, recipe.max_model_len // 2))
        text_len = recipe.input_len or max(1, min(_INPUT_LEN, recipe.max_model_len - output_len))
        check_length(text_len + recipe.image_tokens)
        notes = []
        if (text_len, output_len) != (recipe.input_len or _INPUT_LEN, recipe.output_len or _OUTPUT_LEN):
            notes.append(
                f"requests were cut to {text_len:,} tokens in and {output_len:,} out, to fit the model."
            )
        image = (recipe.image_tokens,) if recipe.image_tokens else ()
        images = [image] * count
        if recipe.image_share is not None:
            with_image = round(count * recipe.image_share)
            images = shuffled(images[:with_image] + [()] * (count - with_image), recipe.random())
        inputs = [sum(each) + text_len for each in images]
        source = self.source(Trace.of([0] * count, inputs, [output_len] * count, images=images), notes)
        return replace(source, is_drawn=recipe.image_share is not None)

"""Questions inside images, after MMMU-Pro's vision set as the Jenga paper runs it."""

from dataclasses import dataclass, replace
from typing import Literal

from jsim.config.limits import MAX_REQUESTS
from jsim.config.settings import Count, Share
from jsim.errors import InputError
from jsim.traces.trace import Source, TraceBuilder, check_images, check_length
from jsim.workloads.lengths import spread
from jsim.workloads.mix import Part, mix
from jsim.workloads.sharegpt import ShareGpt
from jsim.workloads.workload import Recipe, Workload

PROMPT_LEN = 43
OUTPUT_LEN = 200

# Only a mean is published: 6,193 tokens on Llama 3.2 Vision, which is 3.868 tiles of 1,601. These are a
# screenshot of MMMU's own tool (4 tiles) and a phone's (3 tiles), in the proportion that has that mean.
SCREENSHOT, _PHONE = (1856, 1620), (1080, 2400)
_PHONE_SHARE = 4 - 6193 / 1601


@dataclass(frozen=True, kw_only=True)
class MmmuPro(Workload):
    """Questions on images, with 43 tokens of text and 200 of output, as in the Jenga paper.

    No image sizes are published, so jsim assumes screenshots of 1856 x 1620 and 1080 x 2400 pixels, in the
    proportion that gives the paper's mean of 6,193 tokens on Llama 3.2 Vision. With `--image-share`, the
    requests that have no image are those of `sharegpt:recipe=vllm`.

    With a data set, a `vision` row is its image and the same 43 tokens. A `standard` row is sent as MMMU's
    own scripts send it, with an image for each one that it mentions, the question, the lettered options and
    12 tokens of instruction. Published files of models' answers have no images, so their sizes are assumed.
    """

    name = "mmmupro"
    default_model = "llama-3.2-11b-vision"
    default_requests = 2000
    takes_images = True

    images: Count = 1
    """The images in a request."""
    repeat: Share = 0.0
    """The share of the requests that ask another question on an earlier one's images."""
    config: Literal["vision", "standard"] | None = None
    """Which of MMMU-Pro's sets a data set is. By default its columns tell, or "vision" in its name."""

    def make(self, recipe: Recipe) -> Source:
        if self.config:
            raise InputError("mmmupro:config goes with --dataset.")
        check_images(self.images)
        count, share = recipe.count(self.default_requests), recipe.image_share
        if count * self.images > MAX_REQUESTS:  # a size is drawn for each
            raise InputError(
                f"the requests have {count * self.images:,} images, and the limit is {MAX_REQUESTS:,}. "
                "Lower --num-requests or mmmupro:images."
            )
        if share in (None, 1):
            return self._with_images(count, recipe)
        parts = [Part(self, share, share), Part(ShareGpt(recipe="vllm"), 1 - share, 1 - share)]
        recipes = [replace(recipe, num_requests=count, image_share=None)] * len(parts)
        return replace(mix(parts, recipes), name=self.name)

    def _with_images(self, count: int, recipe: Recipe) -> Source:
        draw = recipe.random()
        output_len = recipe.output_len or OUTPUT_LEN
        text_len = (recipe.input_len or PROMPT_LEN) + recipe.markers(self.images)
        tokens = [recipe.tokens_of(size, self.images) for size in (lambda: SCREENSHOT, lambda: _PHONE)]
        check_length(min(tokens) * self.images)
        drawn = [tokens[each < _PHONE_SHARE] for each in spread(count * self.images, draw).tolist()]
        builder, cut = TraceBuilder(), 0
        albums: list[tuple[int, ...]] = []
        for row, repeats in enumerate((spread(count, draw) < self.repeat).tolist()):
            if not (repeats and albums):
                albums.append(tuple(drawn[row * self.images : (row + 1) * self.images]))
            album = int(draw() * len(albums)) if repeats else len(albums) - 1
            images = albums[album]
            text = min(text_len, recipe.room(output_len, sum(images)))
            builder.add(sum(images) + text, output_len, [(album, sum(images))] if self.repeat else (), images)
            cut += text < text_len
        return self.source(builder.build(), self.cut_notes(cut, recipe))

"""The tokens that an image becomes, by transformers 5.27's rules at the released settings.

Markers around an image count as text.

- `gemma3`: 256 tokens and 4 markers, without pan-and-scan.
- `gemma4`: up to 280 tokens, and 2 markers.
- `glm5`: a token for each square of 28 pixels, from 16 to 8,000.
- `llama4`: 147 tokens, and 145 more for each of up to 16 tiles of 336 pixels if there are several.
- `llava_onevision`: a thumbnail of 729 tokens and a grid of at most about 9 tiles, or just 730 tokens if the
  request has several images.
- `mllama`: 1,601 tokens for each of up to 4 tiles of 560 pixels.
- `muse_glimmer`: a token for each square of 28 pixels, up to 4,096, and 2 markers.
- `qwen2_vl`: a token for each square of 28 pixels, from 4 to 16,384.
- `qwen3_vl`: a token for each square of 32 pixels, from 64 to 16,384.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

from jsim.errors import InputError
from jsim.units import ceil_div

_QWEN_MAX_TOKENS, _QWEN_MAX_ASPECT = 16_384, 200
_GEMMA4_MAX_TOKENS, _GEMMA4_SIDE = 280, 48
_GEMMA4_VIDEO = 32 * (70 + 8)  # frames, each with its markers and its time
_GLM_MIN_TOKENS, _GLM_MAX_TOKENS, _GLM_SIDE = 16, 8000, 28
_MUSE_MAX_TOKENS, _MUSE_SIDE = 4096, 28
_ONEVISION_TILE, _ONEVISION_SIDE, _ONEVISION_GRID, _ONEVISION_MAX_TILES = 384, 27, 6, 9


@lru_cache(maxsize=1024)
def _tiles(width: int, height: int, side: int, most: int) -> int:
    """The grid that enlarges the image least, or else shrinks it least; on a tie the smaller."""
    grids = [
        (across, down) for across, down in product(range(1, most + 1), repeat=2) if across * down <= most
    ]
    scales = [(min(Fraction(x * side, width), Fraction(y * side, height)), x * y) for x, y in grids]
    return min(scales, key=lambda each: (each[0] < 1, abs(each[0] - 1), each[1]))[1]


def mllama(width: int, height: int, count: int) -> int:
    """Llama 3.2 Vision has 1,601 tokens for each of up to 4 tiles."""
    return 1601 * _tiles(width, height, 560, 4)


def llama4(width: int, height: int, count: int) -> int:
    """Each tile has 144 patches and a marker. A thumbnail stands in for a single one."""
    tiles = _tiles(width, height, 336, 16)
    return 147 + 145 * tiles * (tiles > 1)


def qwen_vl(
    width: int, height: int, count: int, *, side: int, least: int, most: int = _QWEN_MAX_TOKENS
) -> int:
    """A token for each square of `side` pixels, in an image that is scaled if it has too few or too many."""
    if max(width, height) > _QWEN_MAX_ASPECT * min(width, height):
        raise InputError(
            f"Qwen-VL takes no image of {width} by {height} pixels, which is too narrow: "
            f"one side may be {_QWEN_MAX_ASPECT} times the other at most."
        )
    tokens = round(width / side) * round(height / side)
    if tokens > most:
        shrink = math.sqrt(width * height / (most * side**2))
        return math.prod(max(1, math.floor(each / shrink / side)) for each in (width, height))
    if tokens < least:
        grow = math.sqrt(least * side**2 / (width * height))
        return math.prod(math.ceil(each * grow / side) for each in (width, height))
    return tokens


def gemma4(width: int, height: int, count: int) -> int:
    """Every image, large or small, is scaled to nearly fill the budget."""
    scale = math.sqrt(_GEMMA4_MAX_TOKENS * _GEMMA4_SIDE**2 / (width * height))
    tokens = math.prod(math.floor(scale * each / _GEMMA4_SIDE) for each in (width, height))
    return tokens or _GEMMA4_MAX_TOKENS  # a strip is a single row


def glm5(width: int, height: int, count: int) -> int:
    """The image is padded to whole squares. A large one is first shrunk to the greatest height that fits."""

    def squares(across: int, down: int) -> int:
        return ceil_div(across, _GLM_SIDE) * ceil_div(down, _GLM_SIDE)

    def at_height(down: int) -> int:
        return squares(max(1, width * down // height), down)

    if (tokens := squares(width, height)) < _GLM_MIN_TOKENS:
        grow = math.sqrt(_GLM_MIN_TOKENS * _GLM_SIDE**2 / (width * height))
        tokens = squares(math.ceil(width * grow), math.ceil(height * grow))
    if tokens > _GLM_MAX_TOKENS:
        return at_height(max(1, bisect_right(range(1, height + 1), _GLM_MAX_TOKENS, key=at_height)))
    return tokens


def muse_glimmer(width: int, height: int, count: int) -> int:
    """Each side is rounded up or down to whole squares, whichever keeps the shape best within the budget."""
    across, down = width / _MUSE_SIDE, height / _MUSE_SIDE
    if across * down > _MUSE_MAX_TOKENS:
        down = math.sqrt(_MUSE_MAX_TOKENS / (aspect := across / down))
        across = down * aspect
    # Two grids may keep it equally well. The processor then takes the first of this set.
    rounded = set(product(*((math.floor(each), math.ceil(each)) for each in (down, across))))
    grids = [grid for grid in rounded if 0 < math.prod(grid) <= _MUSE_MAX_TOKENS]
    if not grids:
        return max(1, round(down)) * max(1, round(across))
    return math.prod(min(grids, key=lambda grid: abs(grid[0] / grid[1] - height / width)))


def llava_onevision(width: int, height: int, count: int) -> int:
    """A thumbnail, the grid's features without their padding, and a token to end each row of them."""
    thumbnail = _ONEVISION_SIDE**2
    if count > 1:
        return thumbnail + 1

    def kept_and_spare(grid: tuple[int, int]) -> tuple[int, int]:
        scale = min(grid[0] * _ONEVISION_TILE / height, grid[1] * _ONEVISION_TILE / width)
        kept = min(int(width * scale) * int(height * scale), width * height)
        return kept, kept - math.prod(grid) * _ONEVISION_TILE**2

    grid = max(product(range(1, _ONEVISION_GRID + 1), range(1, _ONEVISION_GRID + 1)), key=kept_and_spare)
    rows, columns = (tiles * _ONEVISION_SIDE for tiles in grid)
    if width * rows > height * columns:
        rows -= (rows - height * columns // width) // 2 * 2
    else:
        columns -= (columns - width * rows // height) // 2 * 2
    excess = math.sqrt(rows * columns / (_ONEVISION_MAX_TILES * thumbnail))
    if excess > 1.1:
        rows, columns = int(rows // excess), int(columns // excess)
    return thumbnail + rows * columns + rows


class ImageRule(NamedTuple):
    tokens: int | Callable[[int, int, int], int]
    """Of every image; or from its width and height, and the number of images in its request."""
    largest: int
    """The item that vLLM profiles the encoder with, and that its budgets must hold."""
    markers: int = 0
    """Tokens of text that the processor puts around each image."""


IMAGE_RULES = {
    "gemma3": ImageRule(256, largest=256, markers=4),  # without pan-and-scan
    "gemma4": ImageRule(gemma4, largest=_GEMMA4_VIDEO, markers=2),
    "glm5": ImageRule(glm5, largest=_GLM_MAX_TOKENS),
    "llama4": ImageRule(llama4, largest=147 + 145 * 16),
    "llava_onevision": ImageRule(llava_onevision, largest=llava_onevision(1153, 944, 1)),
    "mllama": ImageRule(mllama, largest=1601 * 4),
    "muse_glimmer": ImageRule(muse_glimmer, largest=_MUSE_MAX_TOKENS, markers=2),
    "qwen2_vl": ImageRule(partial(qwen_vl, side=28, least=4), largest=_QWEN_MAX_TOKENS),
    "qwen3_vl": ImageRule(partial(qwen_vl, side=32, least=64), largest=_QWEN_MAX_TOKENS),
}


def image_rule(rule: int | str) -> ImageRule:
    """Of a model's `image_tokens`."""
    return ImageRule(rule, largest=rule) if isinstance(rule, int) else IMAGE_RULES[rule]


def largest_image_tokens(rule: int | str) -> int:
    return image_rule(rule).largest

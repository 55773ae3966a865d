"""Workloads by name, and the `NAME:key=value,...+NAME...` form of `--workload`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jsim.config.settings import keywords, read_settings
from jsim.errors import InputError, unknown
from jsim.traces.trace import Source
from jsim.workloads.arxivqa import ArxivQa
from jsim.workloads.fixed import Fixed
from jsim.workloads.mix import Part, mix
from jsim.workloads.mmlupro import MmluPro
from jsim.workloads.mmmupro import MmmuPro
from jsim.workloads.sharegpt import ShareGpt
from jsim.workloads.workload import Recipe, Workload

WORKLOADS: dict[str, type[Workload]] = {
    each.name: each for each in (ArxivQa, ShareGpt, MmmuPro, MmluPro, Fixed)
}


def parse_workload(text: str) -> list[Part]:
    parts = []
    for piece in _pieces(text):
        name, _, settings = (each.strip() for each in piece.partition(":"))
        if name not in WORKLOADS:
            raise unknown("workload", name, WORKLOADS)
        given = _read_settings(name, settings)
        weights = _weights(**{key: given.pop(key) for key in keywords(_weights) if key in given})
        model = _model(**{key: given.pop(key) for key in keywords(_model) if key in given})
        parts.append(Part(WORKLOADS[name](**given), *weights, model))
    if not any(part.weight or part.final_weight for part in parts):
        raise InputError("every weight in --workload is 0.")
    return parts


def with_setting(text: str, name: str, key: str, value: str) -> tuple[str, Any]:
    """The text with this setting of the workload of that name, in place of any that it had; and its value."""
    given, pieces = _read_settings(name, f"{key}={value}"), _pieces(text)
    for number, (whose, _, settings) in enumerate(piece.partition(":") for piece in pieces):
        if whose.strip() == name:
            others = [each for each in settings.split(",") if each.partition("=")[0].strip() not in ("", key)]
            pieces[number] = f"{name}:{','.join([*others, f'{key}={value}'])}"
    return "+".join(pieces), given[key]


def names_in(text: str) -> set[str]:
    """The workloads of a mix, or the one."""
    return {piece.partition(":")[0].strip() for piece in _pieces(text)}


def settings_in(text: str) -> set[str]:
    """Those that it gives, each as `sharegpt:turns`."""
    named = (piece.partition(":") for piece in _pieces(text))
    return {
        f"{name.strip()}:{setting.partition('=')[0].strip()}"
        for name, _, settings in named
        for setting in settings.split(",")
    }


def _read_settings(name: str, text: str) -> dict[str, Any]:
    return read_settings(text, keywords(WORKLOADS[name]) | keywords(_weights) | keywords(_model), name)


def _pieces(text: str) -> list[str]:
    return re.split(r"\+(?!\d)", text)


def _weights(*, weight: float = 1.0, final_weight: float | None = None) -> tuple[float, float]:
    """A part's weights at the start and at the end of a mix.

    Args:
        weight: The part's share of the requests, in proportion to the other parts' weights.
        final_weight: Its weight at the end of the run, towards which it shifts in a straight line.
    """
    return weight, weight if final_weight is None else final_weight


def _model(*, model: str | None = None) -> str:
    """The model that a workload's requests name.

    Args:
        model: The served model that the requests go to, and whose limits they are drawn for.
    """
    if model == "":
        raise InputError("--workload needs a model's name after model=.")
    return model or ""


def default_model(parts: Sequence[Part]) -> str:
    """The first that is named. Or else the first part's, unless another has images that it could not read."""
    if named := [part.model for part in parts if part.model]:
        return named[0]
    has_images = any(isinstance(part.workload, MmmuPro) for part in parts)
    return (MmmuPro if has_images else parts[0].workload).default_model


def generate(parts: Sequence[Part], recipes: Sequence[Recipe]) -> Source:
    """Each part has a recipe, which differs from the others only in the model."""
    recipe = recipes[0]
    wants_images = recipe.image_tokens or recipe.image_share is not None
    if wants_images and not any(part.workload.takes_images for part in parts):
        raise InputError(f"{parts[0].workload.name} has no images. Use --workload mmmupro or fixed.")
    if len(parts) > 1:
        return mix(parts, recipes)
    source = parts[0].make(recipe)
    weights = {f"{source.name}:{key}": "only a mix has weights" for key in keywords(_weights)}
    return replace(source, without_effect={**source.without_effect, **weights})

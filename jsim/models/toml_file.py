"""The TOML form of a model, used by presets and by models written by hand."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from jsim.errors import InputError
from jsim.fields import Fields
from jsim.models.model import Kind, LayerGroup, Model, Shape
from jsim.units import MAX_TOKENS

FORMAT_VERSION = 1

_MAX_LAYERS = 4096
_MAX_GROUPS = 256
_MAX_DIMENSION = 1 << 24


def read_toml(path: Path) -> Model:
    try:
        fields = Fields(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None

    if fields.count("format_version", 1 << 30, default=1) > FORMAT_VERSION:
        raise fields.error(f"this jsim reads format_version {FORMAT_VERSION} at most. Upgrade jsim.")
    fields.allow_only(("format_version", "name", "max_model_len", "groups", "shape"))
    shape = _shape(fields.table("shape")) if "shape" in fields else None
    groups = fields.tables("groups")
    if len(groups) > _MAX_GROUPS:
        raise fields.error(f"{len(groups):,} groups are more than the limit of {_MAX_GROUPS}.")
    return Model(
        name=fields.text("name", default=path.stem),
        max_model_len=fields.count("max_model_len", MAX_TOKENS),
        groups=tuple(_group(group, shape) for group in groups),
        shape=shape,
    )


def as_fields(model: Model) -> dict[str, Any]:
    """The model as plain data, with the fields of its TOML form."""

    def plain(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: str(value) if key == "kind" else value for key, value in items if value is not None}

    fields = dataclasses.asdict(model, dict_factory=plain)
    return fields | {"groups": list(fields["groups"])}


def _group(fields: Fields, shape: Shape | None) -> LayerGroup:
    fields.allow_only(("kind", "layers", "bytes_per_token", "window"))
    kind = Kind(fields.choice("kind", [kind.value for kind in Kind]))
    if kind is Kind.FULL and "window" in fields:
        raise fields.error('a full group has no window. Remove it, or write kind = "sliding".')
    implied = shape.kv_bytes_per_token if shape else None
    bytes_per_token = fields.count("bytes_per_token", _MAX_DIMENSION, default=implied)
    if implied and bytes_per_token != implied:
        raise fields.error(
            f"bytes_per_token is {bytes_per_token}, but the shape's KV heads take {implied} in bf16. "
            "Correct one of them."
        )
    window = fields.count("window", MAX_TOKENS) if kind is Kind.SLIDING else None
    return LayerGroup(kind, fields.count("layers", _MAX_LAYERS), bytes_per_token, window)


def _shape(fields: Fields) -> Shape:
    names = [field.name for field in dataclasses.fields(Shape)]
    fields.allow_only(names)
    sizes = {name: fields.count(name, _MAX_DIMENSION) for name in names if name != "tie_word_embeddings"}
    return Shape(**sizes, tie_word_embeddings=fields.flag("tie_word_embeddings", default=False))

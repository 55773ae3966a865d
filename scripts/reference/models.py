"""The presets, the families of Hugging Face configs, and the fields of a model's file."""

from collections.abc import Iterator

from jsim.models import blocks as parts
from jsim.models import hf, images, toml_file
from jsim.models.catalog import load_model, preset_names
from jsim.models.hf import family
from jsim.models.model import LayerGroup
from jsim.models.quantization import WeightBytes
from reference.docstrings import blocks, doc_of
from reference.markup import code, codes, paragraph, table
from reference.settings import fields_table

_TABLES = {
    "`[[groups]]`": toml_file._GroupTable,
    **{f"`[groups.{key}]`": mixer for mixer, key in toml_file._MIXER_KEYS.items()},
    "An `indexer`": parts.Indexer,
    "`[shape]`": toml_file._ShapeTable,
    "`[[shape.mlps]]`": parts.Mlp,
    "`[shape.encoder]`": parts.Encoder,
    "`[shape.weight_bytes]`": WeightBytes,
}


def page() -> Iterator[str]:
    yield "# Models"
    yield paragraph(
        "--model takes a preset, a Hugging Face config or a model's file. [Models](../models.md) shows how."
    )
    yield from _presets()
    yield from _families()
    yield "## Image tokens"
    yield from blocks(images.__doc__)
    yield from _file()


def _presets() -> Iterator[str]:
    yield "## Presets"
    yield "`jsim model NAME` shows a preset's sizes and sources, and `--toml` prints its file."
    rows = [
        (code(each.name), ", ".join(map(_group, each.groups)), f"{each.max_model_len:,}", each.assumed)
        for each in map(load_model, preset_names())
    ]
    yield table(("preset", "layers that have a cache", "longest context", "what is assumed"), rows)


def _group(group: LayerGroup) -> str:
    tokens = group.window or group.budget
    return f"{group.layers} {group.kind}" + (f" ({tokens:,} tokens)" if tokens else "")


def _families() -> Iterator[str]:
    _, facts = family._tables()
    refused = {name: each["refused"] for name, each in facts.items() if "refused" in each}
    yield "## Families"
    yield paragraph(
        "jsim reads a config by its fields, and has no list of supported families. Where a config omits a "
        "field, jsim takes the default that `transformers` has for its `model_type`, from "
        "[defaults.json](../../jsim/models/hf/defaults.json). A config with a cache structure that jsim does "
        "not know is refused, whatever its family."
    )
    yield "These families are always refused:"
    yield table(("`model_type`", "because it has"), [(code(name), why) for name, why in refused.items()])
    yield "### Conventions"
    yield from blocks(hf.__doc__)


def _file() -> Iterator[str]:
    yield "## The model's file"
    yield paragraph(
        f"A model's file is TOML, with an optional `format_version = {toml_file.FORMAT_VERSION}`. An unknown "
        "key is an error. These are the keys at its top:"
    )
    yield fields_table(toml_file._ModelTable)
    yield paragraph(f"The rules that `image_tokens` can name are {codes(images.IMAGE_RULES)}.")
    yield "Besides `kind` and `layers`, each kind of group takes these keys:"
    yield table(
        ("`kind`", "keys"), [(code(kind), codes(keys)) for kind, keys in toml_file._GROUP_FIELDS.items()]
    )
    for heading, owner in _TABLES.items():
        yield f"### {heading}"
        yield from blocks(doc_of(owner))
        yield fields_table(owner)

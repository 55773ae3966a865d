"""The TOML form of a model, used by presets and by models written by hand."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, StrictBool, ValidationInfo, WrapValidator, model_validator

from jsim.config.files import load_toml
from jsim.config.limits import MAX_LAYERS
from jsim.config.quantization import KV_DTYPES
from jsim.config.validation import (
    KNOWN_FIELDS,
    Between,
    Count,
    TomlTable,
    checked_as,
    one_of,
    require_known,
    validated,
)
from jsim.errors import InputError
from jsim.models import blocks
from jsim.models.blocks import Attention, Dimension, Layers, Mixer, Mlp
from jsim.models.images import IMAGE_RULES
from jsim.models.model import STATE_DTYPES, Kind, LayerGroup, Model, Shape
from jsim.models.quantization import WeightBytes

FORMAT_VERSION = 1

_MAX_GROUPS = 256
_MAX_BYTES = 1 << 40
_TOKEN_MIXERS = {
    Attention: "attention",
    blocks.LatentAttention: "latent_attention",
    blocks.SharedKvAttention: "shared_kv_attention",
}
_STATE_MIXERS = {
    blocks.Mamba: "mamba",
    blocks.Mamba2: "mamba2",
    blocks.DeltaNet: "delta_net",
    blocks.ShortConv: "short_conv",
    blocks.NgramConv: "ngram_conv",
}
_MIXER_KEYS = _TOKEN_MIXERS | _STATE_MIXERS | {blocks.Compressor: "compressor", blocks.Buffer: "buffer"}
_FROM_THE_MIXER = ("conv_bytes", "topk", "entries")

_TOKEN_FIELDS = ("bytes_per_token", "borrowers", *_TOKEN_MIXERS.values())
_GROUP_FIELDS = {
    Kind.FULL: (*_TOKEN_FIELDS, "compressor"),
    Kind.SLIDING: (*_TOKEN_FIELDS, "window", "buffer"),
    Kind.CHUNKED: (*_TOKEN_FIELDS, "window"),
    Kind.BUDGET: (*_TOKEN_FIELDS, "budget"),
    Kind.CROSS: _TOKEN_FIELDS,
    Kind.STATE: ("state_bytes", "inner_checkpoint", *_STATE_MIXERS.values()),
    Kind.EMBEDDING: ("bytes_per_token",),
}

_Block = TypeVar("_Block")
_TableOf = Annotated[_Block, KNOWN_FIELDS]
_StateBytes = Annotated[int, Between(most=_MAX_BYTES)]


class _ShapeTable(TomlTable):
    """A dense model with one kind of head can give the last four keys, in place of the tables below."""

    hidden_size: Dimension
    vocab_size: Dimension
    tie_word_embeddings: StrictBool = False
    """Whether the output head shares the embedding's weights."""
    extra_params: Annotated[int, Between(0, _MAX_BYTES)] = 0
    """Weights that take memory and next to no time, such as further embedding tables."""
    quantization: str = "none"
    """The method by which the weights are quantized, as `--quantization` names it."""
    weight_bytes: _TableOf[WeightBytes] | None = None
    """The mean bytes of a weight in each part of the model, if they are not the method's usual ones."""
    mlps: list[_TableOf[Mlp]] | None = None
    encoder: _TableOf[blocks.Encoder] | None = None
    """The vision tower."""
    intermediate_size: Dimension | None = None
    """The width of every layer's MLP, in place of `mlps`."""
    num_attention_heads: Dimension | None = None
    """With the next two keys, this takes the place of each group's `attention`."""
    num_key_value_heads: Dimension | None = None
    head_dim: Dimension | None = None

    @model_validator(mode="after")
    def _has_mlps(self) -> Self:
        if self.mlps is None:
            _require(self, "intermediate_size")
        elif self.intermediate_size:
            raise InputError("intermediate_size and mlps are both given. Keep one.")
        elif any(mlp.active_experts > mlp.experts for mlp in self.mlps):
            raise InputError("active_experts exceeds experts.")
        return self

    def attention(self) -> Attention | None:
        keys = ("num_attention_heads", "num_key_value_heads", "head_dim")
        given = self.model_fields_set.intersection(keys)
        return Attention(*(_require(self, key, "the shape's ") for key in keys)) if given else None

    def shape(self, groups: list[LayerGroup]) -> Shape:
        layers = sum(group.layers + group.borrowers for group in groups if group.heads_layers)
        mlps = [Mlp(layers, self.intermediate_size)] if self.intermediate_size else self.mlps or []
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(Shape)}
        return dataclasses.replace(Shape(**values), mlps=tuple(mlps))


class _GroupTable(TomlTable):
    """Sizes are of one layer. Give them as bytes, or give one of the tables below to have them worked out."""

    kind: Annotated[str, one_of("kind", [kind.value for kind in Kind])]
    """What the layers need to keep. docs/models.md explains each kind."""
    layers: Layers | None = None
    """The layers that have a cache of their own. Every kind but `embedding` requires it."""
    borrowers: Annotated[int, Between(0, MAX_LAYERS)] = 0
    """Further layers that read these caches. They take time, but no memory."""
    bytes_per_token: Dimension | None = None
    """One token's keys, values and any index key together."""
    state_bytes: _StateBytes | None = None
    """One request's convolution and recurrent state together."""
    window: Count | None = None
    """The tokens that a sliding layer reads, the current one included, or the length of a chunk."""
    budget: Count | None = None
    """The tokens that are kept once the prompt is computed."""
    inner_checkpoint: StrictBool = False
    """Whether the kernel can save a state from inside a chunk."""
    attention: _TableOf[Attention] | None = None
    latent_attention: _TableOf[blocks.LatentAttention] | None = None
    shared_kv_attention: _TableOf[blocks.SharedKvAttention] | None = None
    compressor: _TableOf[blocks.Compressor] | None = None
    buffer: _TableOf[blocks.Buffer] | None = None
    mamba: _TableOf[blocks.Mamba] | None = None
    mamba2: _TableOf[blocks.Mamba2] | None = None
    delta_net: _TableOf[blocks.DeltaNet] | None = None
    short_conv: _TableOf[blocks.ShortConv] | None = None
    ngram_conv: _TableOf[blocks.NgramConv] | None = None

    def group(self, info: ValidationInfo) -> LayerGroup:
        """`info.data` has those of the model's fields that come before its groups."""
        kind = Kind(self.kind)
        for key in sorted(self.model_fields_set - {"kind", "layers", *_GROUP_FIELDS[kind]}):
            raise InputError(f"a {kind} group has no {key}. Remove it, or change the kind.")
        group = LayerGroup(
            kind,
            (self.layers or 1) if kind is Kind.EMBEDDING else _require(self, "layers"),
            inner_checkpoint=self.inner_checkpoint,
            borrowers=self.borrowers,
            **{key: _require(self, key) for key in ("window", "budget") if key in _GROUP_FIELDS[kind]},
        )
        if mixer := self._mixer(kind, info.data.get("shape")):
            group = group.with_mixer(mixer, state_dtype=info.data.get("mamba_ssm_cache_dtype", "bfloat16"))
            _check_sparsity(group)

        key, limit = ("state_bytes", _StateBytes) if kind is Kind.STATE else ("bytes_per_token", Dimension)
        given, implied = getattr(self, key), getattr(group, key)
        if given and implied and given != implied:
            raise InputError(f"{key} is {given}, but the heads take {implied}. Correct it, or leave it out.")
        return dataclasses.replace(group, **{key: validated(limit, implied or _require(self, key), key)})

    def _mixer(self, kind: Kind, shape: _ShapeTable | None) -> Mixer | None:
        keys = [key for key in _GROUP_FIELDS[kind] if key in _MIXER_KEYS.values()]
        given = {key: getattr(self, key) for key in keys if key in self.model_fields_set}
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} are both given. Keep one.")
        if given or not (shape and keys):
            return next(iter(given.values()), None)
        if kind is Kind.STATE or not (attention := shape.attention()):
            raise InputError(f"with a [shape], this group needs one of these tables: {', '.join(keys)}.")
        return attention


def _check_sparsity(group: LayerGroup) -> None:
    if group.indexer and not group.topk:
        raise InputError("topk is missing: an indexer chooses so many tokens.")
    if group.topk and group.kind is not Kind.FULL:
        raise InputError(f"a {group.kind} group has no topk. Remove it, or change the kind to full.")


def _rule_or_count(value: object, as_count: Callable[[object], int]) -> int | str:
    return require_known("image rule", IMAGE_RULES, value) if isinstance(value, str) else as_count(value)


class _ModelTable(TomlTable):
    name: str
    """The file's name is taken if this is left out."""
    max_model_len: Count
    """The most tokens of a prompt and its output together."""
    mamba_ssm_cache_dtype: Annotated[str, one_of("state dtype", STATE_DTYPES)] = "bfloat16"
    """The type of recurrent state. Convolution state is always bf16."""
    shape: _ShapeTable | None = None
    """The dimensions that are needed to predict step times and to size the pool."""
    groups: list[Annotated[LayerGroup, checked_as(_GroupTable), AfterValidator(_GroupTable.group)]]
    """The sets of layers that keep the same kind and size of cache."""
    image_tokens: Annotated[int | str, Between(), WrapValidator(_rule_or_count)] | None = None
    """The tokens of every image, or the name of a rule that counts them from the image's size."""
    source: str = ""
    """Where the dimensions come from."""
    assumed: str = ""
    """What in the description is a guess. Every result repeats it as a warning."""
    notes: tuple[str, ...] = ()
    """Remarks that `jsim model` prints."""
    mtp_layers: Annotated[int, Between(0, MAX_LAYERS)] = 0
    """The layers for multi-token prediction, which cost nothing unless they serve as a draft."""
    kv_cache_dtype: Annotated[str, one_of("dtype", KV_DTYPES)] = "auto"
    """`fp8` if the checkpoint asks for that, which is then what `--kv-cache-dtype auto` means."""
    splits_images: StrictBool = True
    """Whether a step may compute part of an image. It cannot if the image's tokens all read each other."""

    @model_validator(mode="after")
    def _can_be_served(self) -> Self:
        groups, kinds = self.groups, [group.kind for group in self.groups]
        if len(groups) > _MAX_GROUPS:
            raise InputError(f"{len(groups):,} groups are more than the limit of {_MAX_GROUPS}.")
        layers = sum(group.layers + group.borrowers for group in groups if group.kind is not Kind.EMBEDDING)
        if layers > MAX_LAYERS:
            raise InputError(f"the groups have {layers:,} layers together, and the limit is {MAX_LAYERS:,}.")
        if Kind.CROSS in kinds and any(group.topk or group.compress_ratio > 1 for group in groups):
            raise InputError("jsim cannot combine cross-attention with sparse or compressed attention.")
        if not set(kinds) - {Kind.CROSS, Kind.EMBEDDING}:
            raise InputError("no group holds text.")
        if kinds.count(Kind.EMBEDDING) > 1:
            raise InputError("a model has one embedding group at most.")
        if self.shape and not self.shape.encoder and {Kind.CROSS, Kind.EMBEDDING} & set(kinds):
            raise InputError("the shape's encoder is missing, and the model takes images.")
        return self


def _require(table: TomlTable, key: str, whose: str = "") -> Any:
    """A field that the table's others call for."""
    if key not in table.model_fields_set:
        raise InputError(f"{whose}{key} is missing.")
    return getattr(table, key)


def read_toml(path: Path) -> Model:
    return from_fields({"name": path.stem} | load_toml(path, FORMAT_VERSION), str(path))


def from_fields(fields: dict[str, Any], where: str) -> Model:
    table = validated(_ModelTable, fields, where)
    shape = table.shape and table.shape.shape(table.groups)
    return dataclasses.replace(Model(**dict(table)), groups=tuple(table.groups), shape=shape)


def as_fields(model: Model) -> dict[str, Any]:
    """The model as plain data, with the fields of its TOML form. Those at their defaults are left out."""
    fields: dict[str, Any] = _plain(model) | {"groups": [group_fields(group) for group in model.groups]}
    if model.shape:
        fields["shape"].setdefault("mlps", [])
    return fields


def group_fields(group: LayerGroup) -> dict[str, Any]:
    fields = {key: value for key, value in _plain(group).items() if key not in _FROM_THE_MIXER}
    if group.mixer:
        fields[_MIXER_KEYS[type(group.mixer)]] = fields.pop("mixer")
    return fields


def to_toml(model: Model) -> str:
    import tomli_w

    return tomli_w.dumps({"format_version": FORMAT_VERSION} | as_fields(model))


def _plain(block: Any) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(convert, value))
        if dataclasses.is_dataclass(value):
            return _plain(value)
        return value.value if isinstance(value, Kind) else value

    values = ((field, getattr(block, field.name)) for field in dataclasses.fields(block))
    return {field.name: convert(value) for field, value in values if value != field.default}

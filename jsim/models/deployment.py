"""A model as one GPU of a server holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from jsim.config.quantization import KV_DTYPES, LOADERS, METHODS
from jsim.errors import InputError
from jsim.models.blocks import Buffer, StateMixer
from jsim.models.model import BF16_BYTES, WINDOWED, Kind, LayerGroup, Model, Shape
from jsim.models.parallelism import Parallelism, has_experts, shard_shape
from jsim.models.quantization import QUANTIZATIONS
from jsim.models.weights import weights_bytes
from jsim.units import ceil_div


@dataclass(frozen=True)
class Deployment:
    whole: Model
    """The target, with its overrides and before it is split over GPUs."""
    target: Model
    """One GPU's share of each layer. Under pipeline parallelism a GPU holds only one of the `stages`."""
    draft: Model | None
    gpus: int
    """Those that share a layer by tensor parallelism. `parallelism` counts them all."""
    num_speculative_tokens: int = 0
    """Tokens may be proposed without a `draft`, by looking them up."""
    parallelism: Parallelism = field(default_factory=Parallelism)
    warnings: tuple[str, ...] = ()
    _stages: tuple[Self, ...] = ()

    @property
    def stages(self) -> tuple[Self, ...]:
        """What the GPUs of each stage of the pipeline hold; itself, if there is no pipeline."""
        return self._stages or (self,)

    def in_stages(self, targets: Sequence[Model]) -> Self:
        """The draft runs after the last."""
        drafts = [*[None] * (len(targets) - 1), self.draft]
        stages = (
            replace(self, target=each, draft=draft) for each, draft in zip(targets, drafts, strict=True)
        )
        return replace(self, _stages=tuple(stages))

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.target, self.draft) if self.draft else (self.target,)

    @property
    def weights_bytes(self) -> int:
        """On one GPU: under pipeline parallelism, one of the stage that has the most."""
        return max(sum(map(weights_bytes, stage.models)) for stage in self.stages)

    @property
    def groups(self) -> tuple[LayerGroup, ...]:
        """All that share the pool: the target's, then the draft's."""
        return tuple(group for model in self.models for group in model.groups)

    def __post_init__(self) -> None:
        kinds = {group.kind for group in self.groups}
        if Kind.CROSS in kinds and kinds - {Kind.CROSS, Kind.FULL}:
            raise InputError("jsim can combine cross-attention with full attention only.")
        if self.draft and self.draft.has(Kind.CROSS, Kind.EMBEDDING):
            raise InputError(f"a draft model reads text only, and {self.draft.name} has a vision tower.")

    def require_runnable(self) -> None:
        """Only tensor parallelism is modelled in time."""
        spread, name = self.parallelism, self.whole.name
        if spread.pipeline > 1:
            flag, way_out = (
                "--pipeline-parallel-size",
                f"Make it 1, and give --tp {spread.tensor * spread.pipeline}",
            )
        elif spread.data > 1 and not has_experts(self.whole):
            flag = "--data-parallel-size"
            way_out = f"{name} has no experts, so give {flag} 1 --replicas {spread.data}"
        elif spread.data > 1:
            flag = "--data-parallel-size"
            way_out = f"Give {flag} 1, with --tp {spread.gpus} or --replicas"
        elif spread.whole_experts and spread.tensor > 1 and has_experts(self.whole):
            flag, way_out = (
                "--enable-expert-parallel",
                "Give --no-enable-expert-parallel to slice the experts",
            )
        else:
            return
        raise InputError(
            f"jsim models the memory of {flag} and not its time, so only `jsim capacity` takes it. {way_out}."
        )


def overridden(model: Model, window: int, quantization: str | None, state_dtype: str) -> Model:
    if window:
        if not model.has(*WINDOWED):
            raise InputError(
                f"--window has nothing to change: {model.name} has no sliding or chunked layers."
            )
        groups = (
            replace(group, window=window)
            if group.kind in WINDOWED and not isinstance(group.mixer, Buffer)
            else group
            for group in model.groups
        )
        model = replace(model, groups=tuple(groups))
    if quantization and model.shape:
        model = _quantized_as(model, model.shape, quantization)
    if state_dtype != "auto":
        _require_mixers(model, "--mamba-ssm-cache-dtype", Kind.STATE)
        groups = (
            group.with_mixer(group.mixer, state_dtype=state_dtype) if group.mixer else group
            for group in model.groups
        )
        model = replace(model, groups=tuple(groups), mamba_ssm_cache_dtype=state_dtype)
    return model


def _quantized_as(model: Model, shape: Shape, name: str) -> Model:
    """A name of the checkpoint's own method changes nothing, and any other replaces all that it says."""
    method = METHODS[name]
    if method == shape.quantization or (name in LOADERS and shape.quantization != "none"):
        return model
    if method not in QUANTIZATIONS:
        raise InputError(
            f"only a checkpoint can say how it is quantized with {name}, and {model.name}'s config does not. "
            f"Name the quantized checkpoint, or pass the nearest --quantization: {', '.join(QUANTIZATIONS)}."
        )
    if method == "mxfp4" and all(mlp.experts == 1 for mlp in shape.mlps):
        raise InputError(f"mxfp4 is for experts, and {model.name} has none. Try --quantization int4.")
    kv_dtype = "auto" if method == "none" else model.kv_cache_dtype
    return replace(
        model, shape=replace(shape, quantization=method, weight_bytes=None), kv_cache_dtype=kv_dtype
    )


def text_only(model: Model) -> Model:
    """Without its vision tower. The projector is small, and stays among the weights."""
    if model.has(Kind.CROSS):
        raise InputError(f"--language-model-only cannot take the cross-attention layers out of {model.name}.")
    groups = tuple(group for group in model.groups if group.kind is not Kind.EMBEDDING)
    shape = model.shape and replace(model.shape, encoder=None)
    return replace(model, groups=groups, shape=shape, image_tokens=None, splits_images=True)


def sharing_caches(model: Model, layers_per_cache: int) -> Model:
    """In place of any sharing that it has."""
    kinds = (Kind.FULL, *WINDOWED)
    if not model.has(*kinds):
        raise InputError(f"--layers-per-cache has nothing to change: {model.name} has no such layers.")

    def shared(group: LayerGroup) -> LayerGroup:
        owners = ceil_div(group.layers + group.borrowers, layers_per_cache)
        return replace(group, layers=owners, borrowers=group.layers + group.borrowers - owners)

    return replace(model, groups=tuple(shared(each) if each.kind in kinds else each for each in model.groups))


def on_one_gpu(
    model: Model, parallelism: Parallelism, kv_dtype: str, split_state: bool, draft_tokens: int
) -> Model:
    """One GPU's share of each layer. A vision tower and its embeddings are whole on each."""
    if (gpus := parallelism.tensor) > 1:
        _require_mixers(model, "--tensor-parallel-size", *Kind)
    if split_state:
        _require_mixers(model, "--split-state", Kind.STATE)
    groups = [_shard(group, gpus, KV_DTYPES[kv_dtype], model.mamba_ssm_cache_dtype) for group in model.groups]
    groups = [_with_longer_convolution(group, draft_tokens) for group in groups]
    if split_state:
        groups = [part for group in groups for part in _split_state(group)]
    return replace(model, groups=tuple(groups), shape=model.shape and shard_shape(model.shape, parallelism))


def _shard(group: LayerGroup, gpus: int, kv_bytes: int, state_dtype: str) -> LayerGroup:
    if group.mixer:
        return group.with_mixer(group.mixer.shard(gpus), kv_bytes=kv_bytes, state_dtype=state_dtype)
    if group.kind is Kind.EMBEDDING:
        return group
    return replace(group, bytes_per_token=ceil_div(group.bytes_per_token * kv_bytes, BF16_BYTES))


def _with_longer_convolution(group: LayerGroup, tokens: int) -> LayerGroup:
    """It keeps the inputs of a draft's tokens too, so as to go on from whichever is the last accepted."""
    if not isinstance(group.mixer, StateMixer):
        return group
    more = tokens * group.conv_bytes // max(1, group.mixer.conv_kernel - 1)
    return replace(group, state_bytes=group.state_bytes + more, conv_bytes=group.conv_bytes + more)


def _split_state(group: LayerGroup) -> Iterator[LayerGroup]:
    """Recurrent state, which keeps the mixer, and convolution state.

    Jamba's LCM page is then 84 attention pages, as in the Jenga paper, and not 133.
    """
    if group.state_bytes == group.conv_bytes:  # no part of it is recurrent
        yield group
        return
    yield replace(group, state_bytes=group.state_bytes - group.conv_bytes, conv_bytes=0)
    if group.conv_bytes:
        yield replace(group, state_bytes=group.conv_bytes, mixer=None)


def _require_mixers(model: Model, flag: str, *kinds: Kind) -> None:
    for group in model.groups:
        if group.kind in kinds and group.kind is not Kind.EMBEDDING and not group.mixer:
            raise InputError(
                f"{flag} needs the heads of {model.name}'s {group.kind} layers, and its file gives only "
                "their bytes. See docs/models.md."
            )

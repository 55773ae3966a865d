"""From options to the requests of a workload, which are generated or made from a data set."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from jsim.config.requests import SourceOptions
from jsim.errors import InputError, listed
from jsim.experiments.input_cache import InputCache
from jsim.experiments.served import Served, find
from jsim.models.catalog import preset_names
from jsim.models.model import Kind
from jsim.traces.trace import Source
from jsim.workloads.catalog import default_model, generate, parse_workload, settings_in
from jsim.workloads.mix import Part
from jsim.workloads.workload import Recipe

if TYPE_CHECKING:
    from jsim.workloads.datasets.dataset import Dataset

DEFAULT_WORKLOAD = "arxivqa"


class ChosenWorkload:
    def __init__(self, options: SourceOptions, replicas: int) -> None:
        self._options, self._replicas = options, replicas
        self._dataset: Dataset | None = None
        if options.dataset:
            from jsim.workloads.datasets import dataset

            self._dataset = dataset.Dataset(str(options.dataset))
        self.text = options.workload or (self._dataset.kind if self._dataset else DEFAULT_WORKLOAD)
        self._parts = parse_workload(self.text)
        self.default_model = default_model(self._parts)
        self.settings = settings_in(self.text)
        self.shifts = len(self._parts) > 1 and any(part.weight != part.final_weight for part in self._parts)

    @property
    def named_models(self) -> list[str]:
        """For each part. Empty where it names none."""
        return [part.model for part in self._parts]

    def own_model(self, name: str) -> str:
        """Of the parts that give this name, or that give none."""
        return default_model([part for part in self._parts if part.model == name])

    def models_among(self, served: Sequence[Served]) -> list[Served]:
        """For each part, the one that serves it."""
        return [_model_of(part, served) for part in self._parts]

    def requests(self, models: Sequence[Served], input_cache: InputCache) -> Source:
        """Each part is drawn for its own of the models."""
        options, recipes = self._options, list(map(self._recipe, models))
        key = self.text, *map(_all_that_counts, recipes)
        if not self._dataset:
            return input_cache.source(key, partial(generate, self._parts, recipes))
        tokenizer = tokenizer_of(options)
        convert = partial(self._convert, self._dataset, recipes[0], tokenizer)
        return input_cache.source((str(options.dataset), tokenizer, key), convert)

    def _recipe(self, served: Served) -> Recipe:
        options = self._options
        return Recipe(
            model=served.model,
            max_model_len=served.max_model_len,
            seed=options.seed,
            num_requests=options.num_requests,
            input_len=options.input_len,
            output_len=options.output_len,
            image_tokens=options.image_tokens,
            image_share=options.image_share,
            replicas=self._replicas,
        )

    def _convert(self, dataset: "Dataset", recipe: Recipe, tokenizer: str | None) -> Source:
        from jsim.workloads.datasets.tokenizer import DEFAULT_TOKENIZER

        if len(self._parts) > 1 or recipe.input_len or recipe.image_share is not None:
            raise InputError("--dataset cannot be used with a mix, --input-len or --image-share.")
        source = dataset.read(self._parts[0].workload, recipe, tokenizer or DEFAULT_TOKENIZER)
        if not tokenizer:
            source.notes.append(
                "tokens were counted as GPT-2's. Give the model's own --tokenizer for its counts."
            )
        return self._parts[0].naming_its_model(source)


def _model_of(part: Part, served: Sequence[Served]) -> Served:
    name, names = part.workload.name, listed(each.name for each in served)
    if not part.model:
        if len(served) > 1:
            raise InputError(
                f"the workload {name} does not say which model its requests are for. The served models are "
                f"{names}. Name one, as in --workload {name}:model={served[0].name}."
            )
        return served[0]
    if (number := find(part.model, served)) is None:
        raise InputError(
            f"the workload {name} names the model {part.model}, and the server has only {names}. To serve "
            "several models, give --served-model for each."
        )
    return served[number]


def _all_that_counts(recipe: Recipe) -> Hashable:
    """A window, or any other size of a layer, changes no request."""
    without_layers = replace(recipe, model=replace(recipe.model, groups=(), shape=None))
    return without_layers, recipe.model.has(Kind.CROSS), recipe.model.has(Kind.EMBEDDING)


def tokenizer_of(options: SourceOptions) -> str | None:
    """For a data set: the one that is given, or else the model's own."""
    if options.tokenizer or not options.dataset:
        return str(options.tokenizer) if options.tokenizer else None
    from jsim.workloads.datasets.tokenizer import tokenizer_beside

    model = getattr(options, "model", None)  # every command with a data set has one
    return tokenizer_beside(str(model)) if model and model not in preset_names() else None

"""From options to the requests of a workload, which are generated or made from a data set."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from jsim.config.requests import SourceOptions
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.models.catalog import preset_names
from jsim.models.model import Kind, Model
from jsim.traces.trace import Source
from jsim.workloads.catalog import default_model, generate, parse_workload, settings_in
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

    def requests(self, model: Model, max_model_len: int, input_cache: InputCache) -> Source:
        options = self._options
        recipe = Recipe(
            model=model,
            max_model_len=max_model_len,
            seed=options.seed,
            num_requests=options.num_requests,
            input_len=options.input_len,
            output_len=options.output_len,
            image_tokens=options.image_tokens,
            image_share=options.image_share,
            replicas=self._replicas,
        )
        # A window, or any other size of a layer, changes no request.
        without_layers = replace(recipe, model=replace(model, groups=(), shape=None))
        key = self.text, without_layers, model.has(Kind.CROSS), model.has(Kind.EMBEDDING)
        if not self._dataset:
            return input_cache.source(key, partial(generate, self._parts, recipe))
        tokenizer = tokenizer_of(options)
        convert = partial(self._convert, self._dataset, recipe, tokenizer)
        return input_cache.source((str(options.dataset), tokenizer, key), convert)

    def _convert(self, dataset: "Dataset", recipe: Recipe, tokenizer: str | None) -> Source:
        from jsim.workloads.datasets.tokenizer import DEFAULT_TOKENIZER

        if len(self._parts) > 1 or recipe.input_len or recipe.image_share is not None:
            raise InputError("--dataset cannot be used with a mix, --input-len or --image-share.")
        source = dataset.read(self._parts[0].workload, recipe, tokenizer or DEFAULT_TOKENIZER)
        if not tokenizer:
            source.notes.append(
                "tokens were counted as GPT-2's. Give the model's own --tokenizer for its counts."
            )
        return source


def tokenizer_of(options: SourceOptions) -> str | None:
    """For a data set: the one that is given, or else the model's own."""
    if options.tokenizer or not options.dataset:
        return str(options.tokenizer) if options.tokenizer else None
    from jsim.workloads.datasets.tokenizer import tokenizer_beside

    model = getattr(options, "model", None)  # every command with a data set has one
    return tokenizer_beside(str(model)) if model and model not in preset_names() else None

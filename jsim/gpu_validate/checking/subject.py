"""A model under check: the harness's decoder, and the logits that `transformers` gets with no cache."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jsim.gpu_validate import tiny
from jsim.gpu_validate.checking.workload import brief_rows, rows
from jsim.gpu_validate.content import token_ids
from jsim.gpu_validate.memory.pool import Dtypes
from jsim.gpu_validate.network.checkpoint import Checkpoint
from jsim.gpu_validate.network.limits import refuse_unrunnable
from jsim.gpu_validate.network.pretrained import pretrained_model, tiny_model
from jsim.gpu_validate.network.random_weights import RandomWeights
from jsim.models.blocks import StateMixer
from jsim.models.catalog import load_model
from jsim.models.deployment import Deployment
from jsim.models.model import Kind, LayerGroup
from jsim.sim.invariants.case import Case


class Subject:
    def __init__(self, name: str, where: torch.device, scale: int) -> None:
        model = load_model(tiny.resolve(name))
        refuse_unrunnable(Deployment(model, model, None, 1))
        is_tiny = name in tiny.names()
        reference = tiny_model(name, scale) if is_tiny else pretrained_model(name, torch.float32)
        self._groups = [
            replace(group, window=group.window * scale) if group.window and is_tiny else group
            for group in model.groups
        ]
        self.decoder = Checkpoint(reference, model, where, torch.float32).decoder()
        RandomWeights(where, torch.float32).add_vision(self.decoder, model, tower=False)
        self.rows = rows(scale, images=model.has(Kind.CROSS))
        self.brief_rows = brief_rows(self.rows, scale)
        every_row = self.rows + self.brief_rows[len(self.rows) :]
        self.trace = Case(every_row, (), 0, trace_block_size=scale).trace()
        self.expected = [self._uncached(reference, row).to(where) for row in range(len(every_row))]
        """Of each request's text."""

    def _uncached(self, reference: Any, row: int) -> Tensor:
        ids = torch.from_numpy(token_ids(self.trace, row, len(self.decoder.head)))
        pictures, images = sum(self.trace.images[row]), {}
        if pictures and (patches := self.decoder.patches) is not None:
            images["cross_attention_states"] = patches.cpu()[None, ids[:pictures] % len(patches)]
        logits: Tensor = reference(input_ids=ids[None, pictures:], use_cache=False, **images).logits
        return logits[0]

    def groups(self, dtypes: Dtypes, spread: int) -> tuple[LayerGroup, ...]:
        """With entries of these types, each taking up `spread` times its size."""

        def resized(group: LayerGroup) -> LayerGroup:
            if not isinstance(mixer := group.mixer, StateMixer):
                size = mixer.token_elements * dtypes.kv.itemsize if mixer else group.bytes_per_token
                return replace(group, bytes_per_token=size * spread)
            size = mixer.conv_elements * dtypes.convolution.itemsize
            state_bytes = size + mixer.recurrent_elements * dtypes.recurrent.itemsize
            return replace(group, state_bytes=state_bytes * spread, conv_bytes=size)

        return tuple(map(resized, self._groups))

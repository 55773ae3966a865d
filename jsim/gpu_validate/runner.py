"""Running the scheduler's steps for real."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from jsim.allocators.base import Allocator
from jsim.allocators.vattention import VAttention
from jsim.cache.manager import KVCacheManager
from jsim.gpu_validate.content import token_ids
from jsim.gpu_validate.kernels.batches import counting
from jsim.gpu_validate.kernels.choice import Kernels
from jsim.gpu_validate.kernels.interface import Task
from jsim.gpu_validate.kernels.views import KvView
from jsim.gpu_validate.memory.block_tables import BlockTables
from jsim.gpu_validate.memory.pool import Dtypes, Pool, Site
from jsim.gpu_validate.memory.virtual_pool import VirtualPool
from jsim.gpu_validate.network.decoder import Decoder
from jsim.gpu_validate.network.layers import Pass
from jsim.gpu_validate.staging import Staging
from jsim.gpu_validate.stopwatch import Stopwatch, Timed
from jsim.models.blocks import Attention
from jsim.models.model import Kind, Model
from jsim.request import Chunk, Image, Request
from jsim.sim.requests import make_requests
from jsim.traces.trace import Trace


def serving_dtypes(model: Model, kernels: Kernels) -> Dtypes:
    """Those of the sizes that a simulation takes."""
    exact = model.mamba_ssm_cache_dtype == "float32"
    return Dtypes(kernels.dtype, kernels.dtype, torch.float32 if exact else kernels.dtype)


def text_of(chunks: Sequence[Chunk]) -> list[Chunk]:
    """What the decoder computes: not the images that it sees through cross-attention."""
    return [
        Chunk(each, max(start, each.text_start), end) for each, start, end in chunks if end > each.text_start
    ]


class Runner:
    """The decoder, the pool and the block tables of one server. It is to be closed."""

    def __init__(
        self,
        decoder: Decoder,
        cache: KVCacheManager,
        trace: Trace,
        kernels: Kernels,
        dtypes: Dtypes,
        *,
        graphs: bool = True,
        offloads: bool = False,
    ) -> None:
        self._decoder, self._cache, self._kernels = decoder, cache, kernels
        self._groups = cache.allocator.setup.groups
        self._tokens = lru_cache(cache.allocator.setup.max_num_seqs)(
            partial(token_ids, trace, vocabulary=len(decoder.head))
        )
        self.pool = _open_pool(cache, trace, kernels, dtypes, offloads)
        self._stage = Staging(kernels.device.where)
        self._tables = BlockTables(cache, self.pool, self._stage)
        self._sites = {
            site: view for places in self.pool.places.values() for sites, view in places for site in sites
        }
        has_gaps = any(len(images) > 1 for images in trace.images)
        self._tasks = {
            site: self._task(site, view, has_gaps)
            for site, view in self._sites.items()
            if isinstance(view, KvView)
        }
        self._backends = {site: kernels.backend_for(task) for site, task in self._tasks.items()}
        self.stopwatch = Stopwatch(kernels.device, capture=graphs and kernels.capturable)

    def describe(self) -> dict[str, str]:
        """For a result."""
        backends = dict.fromkeys(backend.name for backend in self._backends.values())
        layouts = dict.fromkeys(self.pool.layouts[site.table] for site in self._tasks or self._sites)
        return {"backend": "+".join(backends) or self._kernels.operators_name, "layout": "+".join(layouts)}

    def close(self) -> None:
        self.pool.close()

    def prepare(self, chunks: Sequence[Chunk], *, every_token: bool = False) -> Timed:
        """The host's part of a step. Its result is each chunk's next token, or every token's logits."""
        stage, text = self._stage, text_of(chunks)
        images = [(chunk.request, image) for chunk in chunks for image in self._cache.to_encode(chunk)]
        stage.begin()
        stage.fix(every_token)
        step, rows = self._pass(text, images)
        if every_token:
            rows = stage.put(np.arange(len(step.tokens)))
        lengths = [stage.fix(image.tokens) for _, image in images]
        patches = stage.put(_joined([self._ids(each, image.start, image.tokens) for each, image in images]))

        def work() -> Tensor | None:
            if images:
                self._decoder.remember(patches, lengths, step)
            if not text:
                return None
            logits = self._decoder.logits(step, rows)
            return logits if every_token else logits.argmax(1)

        return self.stopwatch.prepare(work, tuple(stage.signature))

    def _ids(self, request: Request, start: int, count: int) -> np.ndarray:
        first = request.tokens_before(start)
        return self._tokens(request.id)[first : first + count]

    def _pass(self, text: Sequence[Chunk], images: Sequence[tuple[Request, Image]]) -> tuple[Pass, Tensor]:
        """And the row of each chunk's last token."""
        stage, tables = self._stage, self._tables
        columns = [(end - start, start - each.text_start, bool(each.images)) for each, start, end in text]
        lengths, starts, has_images = np.array(columns, np.int64).reshape(-1, 3).T
        owner, nth = counting(lengths)
        tokens = stage.put(_joined([self._ids(each, start, end - start) for each, start, end in text]))
        step = Pass(
            self._kernels.operators,
            self.pool.places,
            tokens,
            stage.put(starts[owner] + nth),
            stage.put(has_images[owner]),
        )
        for site in self._sites:
            group = self._groups[site.group]
            if group.kind is Kind.CROSS and images:
                step.writes[site] = tables.image_writes(site, images)
            if not text:
                continue
            if group.kind is Kind.STATE:
                step.scans[site] = tables.scans(site, text)
                continue
            if group.kind is Kind.CROSS:
                reads = tables.image_reads(site, text)
            else:
                reads, step.writes[site] = tables.text(site, group, text)
            step.attends[site] = self._backends[site].plan(self._tasks[site], reads, stage)
        return step, stage.put(np.cumsum(lengths) - 1)

    def _task(self, site: Site, view: KvView, has_gaps: bool) -> Task:
        group = self._groups[site.group]
        assert isinstance(group.mixer, Attention)
        has_states = any(each.kind is Kind.STATE for each in self._groups)
        return Task(
            view,
            group.mixer.num_attention_heads,
            group.kind,
            group.window,
            has_gaps=has_gaps and group.kind is Kind.CROSS,
            unsafe_past_end=isinstance(self.pool, VirtualPool) or (view.contiguous and has_states),
        )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts else np.zeros(0, np.int64)


def _open_pool(cache: KVCacheManager, trace: Trace, kernels: Kernels, dtypes: Dtypes, offloads: bool) -> Pool:
    allocator: Allocator = cache.allocator
    setup, device = allocator.setup, kernels.device
    if isinstance(allocator, VAttention):
        images = (request.text_start for request in make_requests(trace, [cache]))
        tokens = max(setup.max_model_len, *images)
        slots = len(trace) + 1
        if not offloads:  # a request that loads has a slot too, although it does not count as running
            slots = min(slots, setup.max_num_seqs)
        return VirtualPool(allocator, device, dtypes, slots, tokens)
    return Pool(allocator, torch.zeros(setup.pool_bytes, dtype=torch.uint8, device=device.where), dtypes)

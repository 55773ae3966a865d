"""The cases of attention. As in the public tables, a time includes writing the new keys and values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from jsim.gpu_validate.calibration.bench import Bench, Case, Row, sample
from jsim.gpu_validate.calibration.sweep import Sweep
from jsim.gpu_validate.kernels.batches import Ints, Reads, Writes, counting
from jsim.gpu_validate.kernels.interface import Backend, Task
from jsim.gpu_validate.kernels.views import Field, KvView
from jsim.gpu_validate.staging import Staging
from jsim.models.blocks import Attention, Heads
from jsim.models.model import Model
from jsim.units import ceil_div

_LAYERS = 32
_PIECES = 4
_SERVING_BLOCK = 16
_BLOCK_SIZES = (1, 4, 16, 64, 256)

Chunks = Sequence[tuple[int, int]]
"""Each sequence's cached tokens, and its new ones."""


class _Layout(NamedTuple):
    name: str
    block_size: int


def cases(sweep: Sweep, models: Sequence[Model], block_size: int) -> Iterator[Case]:
    """`block_size` is that of all but the comparisons."""
    mixers = (group.mixer for model in models for group in model.groups)
    shapes = list(dict.fromkeys(mixer.kernel_heads for mixer in mixers if isinstance(mixer, Attention)))
    plain = _Layout("layer_first", block_size)

    def case(table: str, heads: Heads, chunks: Chunks, **columns: int) -> Case:
        return Case(f"attention_{table}", partial(_plain, heads, chunks, plain, columns))

    for heads in shapes:
        for batch, context in product(sweep.batches, sweep.contexts):
            if batch * context <= sweep.most_read:
                yield case("decode", heads, [(context - 1, 1)] * batch, batch=batch, seq_len=context)
        for batch, prompt in product((1, 2, 8), sweep.prompts):
            if batch == 1 or batch * prompt <= max(sweep.tokens):
                yield case("prefill", heads, [(0, prompt)] * batch, batch=batch, seq_len=prompt, cached=0)
        for chunk, prefix in product(sweep.chunks, sweep.prefixes):
            yield case("prefill", heads, [(prefix, chunk)], batch=1, seq_len=chunk, cached=prefix)
        for chunk, prefix, (batch, context) in product(
            sweep.chunks, (0, sweep.prefixes[1]), sweep.typical_decodes[::2]
        ):
            chunks = [(context - 1, 1)] * batch + [(prefix, chunk)]
            yield case(
                "mixed", heads, chunks, seq_len=chunk, cached=prefix, decodes=batch, decode_len=context
            )
    yield from _comparisons(sweep, shapes[:2], plain)


def _comparisons(sweep: Sweep, shapes: Sequence[Heads], plain: _Layout) -> Iterator[Case]:
    """A layout's factor multiplies the page size's, so it is taken at one size. Contiguous has no size."""
    serving = _Layout("layer_first", _SERVING_BLOCK)
    pairs = [(plain._replace(block_size=size), plain) for size in _BLOCK_SIZES]
    pairs += [(serving._replace(name=name), serving) for name in ("page_first", "split")]
    pairs.append((plain._replace(name="contiguous"), plain))
    batches = [[(context - 1, 1)] * batch for batch, context in sweep.typical_decodes]
    batches += [[each] for each in product((0, sweep.prefixes[1]), sweep.chunks[-2:])]
    for heads, chunks, pair in product(shapes, batches, pairs):
        yield Case("attention_layouts", partial(_compared, heads, chunks, *pair))


def _head_columns(heads: Heads) -> Row:
    return {"kv_dtype": "bf16", "head_dim": heads.size, "q_heads": heads.queries, "kv_heads": heads.keys}


def _plain(heads: Heads, chunks: Chunks, layout: _Layout, columns: Row, bench: Bench) -> Row | None:
    if not (placed := _place(bench, heads, chunks, layout)):
        return None
    backend = bench.kernels.backend_for(Task(placed[0][0], heads.queries))
    timing = bench.time(*_layers(bench, backend, heads, chunks, *placed)) | {"kernel": backend.name}
    return _head_columns(heads) | columns | {"block_size": layout.block_size} | timing


def _compared(heads: Heads, chunks: Chunks, layout: _Layout, baseline: _Layout, bench: Bench) -> Row | None:
    """Both on one kernel, taking turns."""
    ours, theirs = (_place(bench, heads, chunks, each) for each in (layout, baseline))
    if not (ours and theirs):
        return None
    backend = bench.kernels.backend_for(*(Task(views[0], heads.queries) for views, _ in (ours, theirs)))
    # A graph does not keep its operands alive, so these must.
    calls = [_layers(bench, backend, heads, chunks, *each) for each in (ours, theirs)]
    timing, before = sample(*(bench.repeat(*each) for each in calls), fewest=11)
    (cached, new), phase = chunks[0], "decode" if chunks[0][1] == 1 else "prefill"
    return {
        "layout": layout.name,
        "block_size": layout.block_size,
        "phase": phase,
        **_head_columns(heads),
        "batch": len(chunks),
        "new_tokens": new,
        "cached": cached,
        "baseline_block_size": baseline.block_size,
        "baseline_us": before["latency_us"],
        **timing,
        "kernel": backend.name,
    }


def _place(bench: Bench, heads: Heads, chunks: Chunks, layout: _Layout) -> tuple[list[KvView], Ints] | None:
    """Each layer's view and their table. Pages lie all over the pool, as they do once a server has run."""
    memory, size, token = bench.memory, layout.block_size, heads.keys * heads.size
    counts = np.array([ceil_div(cached + new, size) for cached, new in chunks])
    part = 2 * size * token
    layers = min(_LAYERS, len(memory) // (part * int(counts.sum())))
    pieces = min(layers, _PIECES) if layout.name == "split" else 1
    if not layers:
        return None
    layers -= layers % pieces
    pages = len(memory) // (part * layers)

    if layout.name == "contiguous":  # a buffer of keys and one of values for each layer, as in vAttention
        fields = [Field(memory, buffer * pages * part // 2, part // 2) for buffer in range(2 * layers)]
        pairs = zip(fields[::2], fields[1::2], strict=True)
        views = [KvView(*pair, size, token, heads.keys, heads.size, contiguous=True) for pair in pairs]
        gap = (pages - counts.sum()) // len(counts)
        return views, (np.cumsum(counts + gap) - counts - gap)[:, None]

    if layout.name == "layer_first":
        fields = [Field(memory, layer * pages * part, part) for layer in range(layers)]
    else:
        fields = [Field(memory, layer * part, part * layers // pieces, pieces) for layer in range(layers)]
    table = np.zeros((len(chunks), counts.max() * pieces), np.int64)
    table[counting(counts * pieces)] = bench.luck.choice(pages * pieces, counts.sum() * pieces, replace=False)
    return [KvView.in_pages(field, size, heads.keys, heads.size) for field in fields], table


def _layers(
    bench: Bench, backend: Backend, heads: Heads, chunks: Chunks, views: list[KvView], table: Ints
) -> tuple[Callable[[int], None], int]:
    """A call for the so-manyth layer, and their number."""
    stage, (cached, new) = Staging(bench.where), np.array(chunks).T
    sequences, number = counting(new)
    positions, nothing = cached[sequences] + number, np.zeros_like(cached)
    spans = np.column_stack((np.arange(len(chunks)), nothing, cached + new))
    reads = Reads(stage.put(table), np.append(0, np.cumsum(new)), nothing[sequences], positions + 1, spans)
    writes = Writes(reads.table, stage.put(sequences), stage.put(positions))
    attend = backend.plan(Task(views[0], heads.queries), reads, stage)
    projected = bench.random(len(positions), heads.queries + 2 * heads.keys, heads.size)
    queries, keys, values = projected.split([heads.queries, heads.keys, heads.keys], 1)

    def layer(number: int) -> None:
        bench.kernels.operators.store(keys, values, views[number], writes)
        attend(queries, views[number], heads.size**-0.5, 0.0)

    return layer, len(views)

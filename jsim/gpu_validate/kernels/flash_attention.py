"""flash-attn 2, 3 and 4, on views of the pool. Calls follow 2.8.3, its `hopper` folder, and 4.0.0b36."""

from abc import abstractmethod
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from jsim.gpu_validate.kernels.batches import Reads
from jsim.gpu_validate.kernels.interface import Attend, Backend, Task
from jsim.gpu_validate.kernels.views import KvView
from jsim.gpu_validate.staging import Staging
from jsim.models.model import Kind

_WIDEST_HEAD = 256
_ALIGNMENT_BYTES = 16  # flash-attn 4 silently copies a cache that is not so aligned


class _Batch(NamedTuple):
    table: Tensor
    query_starts: Tensor
    key_starts: Tensor
    key_counts: Tensor
    most_queries: int
    window: int | None
    """The keys before its own that a query sees."""


class FlashAttention(Backend):
    module: ClassVar[str]
    capabilities: ClassVar[range]
    """The major compute capabilities on which it takes a block table."""
    takes_float32 = False
    reads_past_end = True

    def __init__(self) -> None:
        self._flash = import_module(self.module)
        if not hasattr(self._flash, "flash_attn_varlen_func"):  # version 4 installs an empty `flash_attn`
            raise ImportError(f"{self.module} has no kernels")

    def refusal(self, task: Task) -> str | None:
        view = task.view
        sizes = (view.keys.offset, view.values.offset, view.keys.stride, view.token_stride, view.head_dim)
        reasons = {
            "cannot read entries that are split over pages": view.keys.pieces > 1,
            "is run on paged layouts only": view.contiguous,
            f"needs a --block-size that is a multiple of {self.block_multiple}": view.block_size
            % self.block_multiple,
            f"has no mask for {task.kind} layers": task.kind not in (Kind.FULL, Kind.SLIDING, Kind.CROSS),
            "cannot skip the padding between a request's images": task.has_gaps,
            "needs a 16-bit cache": view.dtype.itemsize != 2,
            f"takes heads of up to {_WIDEST_HEAD}": view.head_dim > _WIDEST_HEAD,
            f"needs pages aligned to {_ALIGNMENT_BYTES} bytes": any(
                size * view.dtype.itemsize % _ALIGNMENT_BYTES for size in sizes
            ),
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def plan(self, task: Task, reads: Reads, stage: Staging) -> Attend:
        counts = reads.spans[:, 2]
        batch = _Batch(
            reads.table,
            stage.put(reads.starts),
            stage.put(np.append(0, np.cumsum(counts))),
            stage.put(counts),
            stage.fix(int(np.diff(reads.starts).max())),
            task.window and task.window - 1,
        )

        def attend(queries: Tensor, view: KvView, scale: float, soft_cap: float) -> Tensor:
            tensors = queries.to(view.dtype), view.paged(view.keys), view.paged(view.values)
            options = {"softmax_scale": scale, "softcap": soft_cap, "causal": task.kind is not Kind.CROSS}
            output: Tensor = self._call(*tensors, batch, options)
            return output.to(queries.dtype)

        return attend

    @abstractmethod
    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any: ...


def _window(batch: _Batch) -> tuple[int, int]:
    return (-1, -1) if batch.window is None else (batch.window, 0)


class Flash2(FlashAttention):
    name, module, capabilities = "flash2", "flash_attn", range(8, 13)
    block_size = block_multiple = 256

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        options |= {"block_table": batch.table, "window_size": _window(batch)}
        if batch.most_queries == 1:  # only this entry point splits long sequences
            output = self._flash.flash_attn_with_kvcache(
                q[:, None], k, v, cache_seqlens=batch.key_counts, **options
            )
            return output[:, 0]
        most_keys = batch.table.shape[1] * k.shape[1]
        return self._flash.flash_attn_varlen_func(
            q, k, v, batch.query_starts, batch.key_starts, batch.most_queries, most_keys, **options
        )


class Flash3(FlashAttention):
    name, module, capabilities = "flash3", "flash_attn_interface", range(8, 10)

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        options |= {"cu_seqlens_q": batch.query_starts, "max_seqlen_q": batch.most_queries}
        return self._flash.flash_attn_with_kvcache(
            q,
            k,
            v,
            cache_seqlens=batch.key_counts,
            page_table=batch.table,
            window_size=_window(batch),
            **options,
        )


class Flash4(FlashAttention):
    name, module, capabilities = "flash4", "flash_attn.cute", range(9, 12)

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        options |= {"cu_seqlens_q": batch.query_starts, "max_seqlen_q": batch.most_queries}
        window = (None, None) if batch.window is None else (batch.window, 0)
        output, _ = self._flash.flash_attn_varlen_func(
            q, k, v, seqused_k=batch.key_counts, page_table=batch.table, window_size=window, **options
        )
        return output

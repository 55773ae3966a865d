"""flash-attn 2, 3 and 4, on views of the pool. Calls follow 2.8.3, its `hopper` folder, and 4.0.0b36.

A long decode is fast only if its keys are split over the GPU's multiprocessors. flash-attn 2 splits them only
in a step that is all decodes, and flash-attn 4 not at all on an H100. The timing model's curve is shaped for
kernels that split, so it may follow such steps poorly.

On pages of 128 tokens with heads of 128, and on a contiguous layout, flash-attn 4 uses TMA, the GPU's bulk
copy engine. The factors measured for those include that gain. PyTorch 2.11's own FlashAttention cannot stand
in for any of these, as it takes no block table.
"""

from abc import abstractmethod
from importlib import import_module, metadata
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
_SPLIT_AS_NEEDED, _NO_SPLIT = 0, 1


class _Batch(NamedTuple):
    table: Tensor | None
    """None if the layout is contiguous."""
    query_starts: Tensor
    key_starts: Tensor
    """With a table, the running total of the counts. With none, each sequence's first token in the pool."""
    key_counts: Tensor
    most_queries: int
    window: int | None
    """The keys before its own that a query sees."""


class FlashAttention(Backend):
    module: ClassVar[str]
    distribution: ClassVar[str]
    how_to_install: ClassVar[str]
    capabilities: ClassVar[range]
    """The major compute capabilities on which it takes a block table."""
    reads_contiguous: ClassVar[bool] = False
    takes_float32 = False
    reads_past_end = True

    def __init__(self, capability: int) -> None:
        """`capability` is the GPU's major one."""
        self._capability = capability
        self._flash, self.version = self._load()

    def _load(self) -> tuple[Any, str]:
        """The version is the package's. That of the module is "0.0.0" in flash-attn 4, and missing in 3."""
        module = import_module(self.module)
        if not hasattr(module, "flash_attn_varlen_func"):  # version 4 installs an empty `flash_attn`
            raise ImportError(f"{self.module} has no kernels")
        return module, next(
            (each.version for each in metadata.distributions(name=self.distribution)), "unknown"
        )

    def refusal(self, task: Task) -> str | None:
        view = task.view
        sizes = (view.keys.offset, view.values.offset, view.keys.stride, view.token_stride, view.head_dim)
        reasons = {
            "cannot read entries that are split over pages": view.keys.pieces > 1,
            "is run on paged layouts only": view.contiguous and not self.reads_contiguous,
            "reads past a request's last key, where there may be a state or no page": task.unsafe_past_end,
            "needs requests that start a whole number of tokens apart": view.contiguous
            and view.keys.stride % view.token_stride,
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
        counts, is_paged = reads.spans[:, 2], not task.view.contiguous
        key_starts = np.append(0, np.cumsum(counts))
        if not is_paged:
            firsts = reads.table[:, 0].cpu().numpy() * (task.view.keys.stride // task.view.token_stride)
            key_starts = np.append(firsts, firsts[-1] + counts[-1])
        batch = _Batch(
            reads.table if is_paged else None,
            stage.put(reads.starts),
            stage.put(key_starts),
            stage.put(counts),
            stage.fix(int(np.diff(reads.starts).max())),
            task.window and task.window - 1,
        )

        def attend(queries: Tensor, view: KvView, scale: float, soft_cap: float) -> Tensor:
            options = {"softmax_scale": scale, "softcap": soft_cap, "causal": task.kind is not Kind.CROSS}
            output: Tensor = self._call(queries.to(view.dtype), *view.tensors(), batch, options)
            return output.to(queries.dtype)

        return attend

    @abstractmethod
    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any: ...


def _window(batch: _Batch) -> tuple[int, int]:
    return (-1, -1) if batch.window is None else (batch.window, 0)


class Flash2(FlashAttention):
    name, module, capabilities = "flash2", "flash_attn", range(8, 13)
    distribution, how_to_install = "flash-attn", "pip install flash-attn --no-build-isolation"
    block_size = block_multiple = 256

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        assert batch.table is not None
        options |= {"block_table": batch.table, "window_size": _window(batch)}
        if batch.most_queries == 1:  # only this entry point splits long sequences
            output = self._flash.flash_attn_with_kvcache(
                q[:, None], k, v, cache_seqlens=batch.key_counts, num_splits=_SPLIT_AS_NEEDED, **options
            )
            return output[:, 0]
        most_keys = batch.table.shape[1] * k.shape[1]
        return self._flash.flash_attn_varlen_func(
            q, k, v, batch.query_starts, batch.key_starts, batch.most_queries, most_keys, **options
        )


class Flash3(FlashAttention):
    name, module, capabilities = "flash3", "flash_attn_interface", range(8, 10)
    distribution = "flash-attn-3"
    how_to_install = "build the hopper folder of github.com/Dao-AILab/flash-attention"

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        options |= {"cu_seqlens_q": batch.query_starts, "max_seqlen_q": batch.most_queries}
        return self._flash.flash_attn_with_kvcache(
            q,
            k,
            v,
            cache_seqlens=batch.key_counts,
            page_table=batch.table,
            window_size=_window(batch),
            num_splits=_SPLIT_AS_NEEDED,
            **options,
        )


class Flash4(FlashAttention):
    name, module, capabilities = "flash4", "flash_attn.cute", range(9, 12)
    distribution, how_to_install = "flash-attn-4", "pip install 'jenga-sim[flash]'"
    reads_contiguous = True

    def _call(self, q: Tensor, k: Tensor, v: Tensor, batch: _Batch, options: dict[str, Any]) -> Any:
        options |= {"cu_seqlens_q": batch.query_starts, "max_seqlen_q": batch.most_queries}
        output, _ = self._flash.flash_attn_varlen_func(
            q,
            k,
            v,
            cu_seqlens_k=batch.key_starts if batch.table is None else None,
            seqused_k=batch.key_counts,
            page_table=batch.table,
            window_size=(None, None) if batch.window is None else (batch.window, 0),
            num_splits=_NO_SPLIT if self._capability == 9 else _SPLIT_AS_NEEDED,  # Hopper's kernel has none
            **options,
        )
        return output

"""Checking each allocator on each model: in a tight pool, and then with an offload tier."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.allocators.vattention import VAttention
from jsim.gpu_validate.checking.comparison import Comparison
from jsim.gpu_validate.checking.offloading import Copies, offloading_case
from jsim.gpu_validate.checking.subject import Subject
from jsim.gpu_validate.checking.workload import BLOCK_SIZE, ROW_PAGE_BYTES, Stress, scaled, tight_case
from jsim.gpu_validate.kernels.choice import Kernels
from jsim.gpu_validate.memory.pool import Dtypes
from jsim.gpu_validate.memory.virtual import address_space_of
from jsim.units import ceil_div

TOLERANCES = {torch.float32: 1e-3, torch.float16: 5e-2}
"""By the type of keys and values. All else is in float32."""


def default_allocators() -> list[str]:
    """As published, vAttention has no prefix hits and frees no window, so it is run with both as well."""
    return [*ALLOCATORS.built_in, "vattention:unmap=true,alias=true"]


@contextmanager
def _exact_products() -> Iterator[None]:
    """TensorFloat-32, which a program may have switched on, would use up the tolerance."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@torch.inference_mode()
@_exact_products()
def check(
    kernels: Kernels,
    models: Sequence[str],
    allocs: Sequence[str],
    block_size: int | None,
    on_done: Callable[[], None],
) -> list[dict[str, Any]]:
    specs, first = [AllocatorSpec.parse(alloc) for alloc in allocs], kernels.backends[0]
    block_size = block_size or max(BLOCK_SIZE, first.block_multiple)
    dtypes = Dtypes(torch.float32 if first.takes_float32 else torch.float16, torch.float32, torch.float32)
    report = []
    for name in models:
        subject = Subject(name, kernels.device.where, ceil_div(block_size, BLOCK_SIZE))
        for alloc, spec in zip(allocs, specs, strict=True):
            report.append({"alloc": alloc, "model": name} | _run(subject, spec, kernels, dtypes, block_size))
            on_done()
    return report


def warnings_of(report: Sequence[dict[str, Any]]) -> Iterator[str]:
    for run in report:
        loaded = run["offloading"]["loaded_pages"] if run["offloading"] and run["passed"] else {}
        if kinds := [kind for kind, pages in loaded.items() if not pages]:
            yield (
                f"{run['alloc']} loaded no page of {run['model']}'s {' or '.join(kinds)} layers from the "
                "offload tier in any pool, so their offloading is not checked."
            )


def _run(
    subject: Subject, spec: AllocatorSpec, kernels: Kernels, dtypes: Dtypes, block_size: int
) -> dict[str, Any]:
    device, scale, spread = kernels.device, ceil_div(block_size, BLOCK_SIZE), 1
    is_virtual = issubclass(spec.allocator, VAttention)
    spec = scaled(spec, scale, address_space_of(device).granularity(device) if is_virtual else 0)
    if is_virtual:  # entries are spread out, or one page of a GPU's would hold a whole request
        spread = max(1, spec.options["page"] // (ROW_PAGE_BYTES * scale))
    case = tight_case(subject.rows, subject.groups(dtypes, spread), spec, block_size, scale)
    tolerance = TOLERANCES[dtypes.kv]
    plain, offloaded, offloading = Comparison(subject, case, kernels, dtypes), None, None
    record = plain.run()
    stress = Stress.of(record) if record else Stress(0, 0, 0)
    if with_tier := offloading_case(replace(case, rows=subject.brief_rows)):
        offloaded = Comparison(subject, with_tier, kernels, dtypes, copies := Copies())
        record = offloaded.run()
        offloading = copies.describe(offloaded.cache.allocator, record) | _verdict([offloaded], tolerance)
    return {
        **plain.runner.describe(),
        "device": device.name,
        "tolerance": tolerance,
        "preemptions": stress.preemptions,
        "prefix_hit_rate": stress.hit_tokens / sum(row.input_len for row in subject.rows),
        "evicted_tokens": stress.evicted_tokens,
        "run_as": spec.text,
        **_verdict([plain, offloaded] if offloaded else [plain], tolerance),
        "offloading": offloading,
    }


def _verdict(comparisons: Sequence[Comparison], tolerance: float) -> dict[str, Any]:
    error = max(each.error for each in comparisons)
    return {
        "max_logit_error": error if math.isfinite(error) else None,
        "tokens": sum(each.tokens for each in comparisons),
        "failure": next((each.failure for each in comparisons if each.failure), None),
        "passed": error < tolerance,
    }

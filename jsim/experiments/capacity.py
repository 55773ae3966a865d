"""How many requests fit at once, under each allocator."""

from functools import partial
from typing import Any

from jsim._version import __version__
from jsim.allocators.registry import ALLOCATORS, AllocatorSpec
from jsim.allocators.vllm import Vllm
from jsim.allocators.vllm_blocks import Blocks
from jsim.config.experiments import CapacityOptions
from jsim.config.requests import RequestOptions, SourceOptions
from jsim.config.schema import values_of
from jsim.errors import InputError
from jsim.experiments import without_effect
from jsim.experiments.logged_pool import with_logged_pool_checked
from jsim.experiments.pool_filling import Fit, measure_fit
from jsim.experiments.server import DEFAULT_MODEL, Server, set_up
from jsim.experiments.sources import Requests
from jsim.models.model import Kind
from jsim.models.parallelism import Parallelism
from jsim.sim.ledger import WASTE, waste
from jsim.traces.trace import Trace
from jsim.units import format_bytes

_TIMELESS = "a count needs no step times"


def count_capacity(options: CapacityOptions) -> tuple[str, list[dict[str, Any]]]:
    """What was counted, in words, and an entry for each allocator."""
    options.require_one_model("capacity")
    options = with_logged_pool_checked(options)
    allocs = options.alloc or (["vllm"] if options.engine else ALLOCATORS.built_in)
    specs = {text: AllocatorSpec.parse(text) for text in allocs}
    model = options.model or DEFAULT_MODEL
    server = set_up(options, model)
    shape = values_of(options, RequestOptions)
    if not options.trace:
        shape |= {"workload": "fixed", "num_requests": 1}
    asked = SourceOptions(**shape)
    source = Requests(asked).load(server.served)
    needless = without_effect.warnings(
        server.given,
        without_effect.of_model(server.deployment),
        without_effect.of_hardware(options, server.args, _TIMELESS),
        without_effect.of_requests(asked, source),
        [("num_requests", "only a --trace has requests to count")] * (not options.trace),
    )
    requests = f"the lengths in {source.name}" if options.trace else _check_shape(source.trace, server)

    stated = {name: value for name, value in options if name != "out"}
    summaries: list[dict[str, Any]] = []
    for text, spec in specs.items():
        build = partial(server.with_defaults(spec).build, server.setup)
        try:
            fit = measure_fit(build, source.trace, options.enable_chunked_prefill)
        except InputError as error:
            if len(specs) == 1:
                raise
            summaries.append({"alloc": text, "error": str(error)})
            continue
        own = without_effect.under_allocator(server.given, spec, fit.allocator, _TIMELESS)
        warnings = server.refusals + needless + server.warnings + source.notes + own
        config = stated | server.args.as_options() | {"alloc": text, "model": model}
        summaries.append(_summary(text, fit, server, warnings) | {"config": config})
    pool = format_bytes(server.setup.pool_bytes)
    whose = _whose(server.deployment.parallelism)
    return f"{server.deployment.target.name} in a pool of {pool}{whose}: {requests}", summaries


def _whose(spread: Parallelism) -> str:
    """Whose pool and count they are, if not the whole server's."""
    stage = f" in the tightest of {spread.pipeline} stages" * (spread.pipeline > 1)
    ranks = f", on each of {spread.data} ranks, which together fit {spread.data} times as many"
    return stage + ranks * (spread.data > 1)


def _summary(alloc: str, fit: Fit, server: Server, warnings: list[str]) -> dict[str, Any]:
    sizes, allocator = fit.bytes_by_state, fit.allocator
    split = {state: sizes[state] / fit.requests for state in ("needed", *WASTE)} if fit.requests else None
    left_out = f"{alloc} would reject {fit.never_fit:.1%} of the requests; they are left out."
    return {
        "jsim_version": __version__,
        "alloc": alloc,
        "requests": round(fit.requests),
        "bytes_per_request": sum(split.values()) if split else None,
        "request_bytes": split,
        "waste": waste(sizes) if split else None,
        "longest_request": fit.longest_request,
        "kv_pool_bytes": server.setup.pool_bytes,
        "free_bytes": sizes["free"] if fit.requests else None,
        **(Blocks(allocator.setup, allocator.layout).logged() if isinstance(allocator, Vllm) else {}),
        "hardware": {"gpu": server.profile.name} | server.pool_basis,
        "warnings": warnings + [left_out] * (0 < fit.never_fit < 1) + allocator.notes,
    }


def _check_shape(trace: Trace, server: Server) -> str:
    """The one request's shape in words, unless it is longer than the model."""
    images, output = sum(trace.images[0]), trace.output_len.item(0)
    text = trace.input_len.item(0) - images
    length = text + output + (0 if server.deployment.target.has(Kind.CROSS) else images)
    if length > server.setup.max_model_len:
        raise InputError(
            f"{length:,} tokens exceed the limit of {server.setup.max_model_len:,}. Raise --max-model-len."
        )
    return (f"{images:,} image tokens, " if images else "") + f"{text:,} in, {output:,} out"

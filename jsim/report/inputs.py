"""What a run is given, as a person reads it: a model, a trace and a GPU's profile."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType

from jsim.report.layout import Row, bold, bullets, facts, section, table, text, view
from jsim.report.phrases import figure, percent
from jsim.report.provenance import SYNTHETIC
from jsim.results.flat import Summary
from jsim.units import format_bytes, format_seconds

_KEEPS = {"state": "one state", "cross": "image tokens", "embedding": "image tokens"}
_KINDS = {"compressor": "compressed", "buffer": "buffer", "short_conv": "conv", "ngram_conv": "conv"}
"""By their mixer, where that says more than the kind."""
_PAGES = (
    "Bytes per layer are those of one token or one state. A small page holds a block of tokens, or one "
    "state, for all the layers of a row. The GCD, MAX and LCM pages come from the small pages' sizes."
)
_COMMON_PAGES = {"gcd": "greatest common divisor", "max": "largest", "lcm": "least common multiple"}
_BASES = {
    "measured": "A measured term is fitted to timings of this GPU.",
    "fitted": "A fitted term is fitted to public timings.",
    "estimated": "An estimated term is reasoned from another, or scaled from another GPU.",
    "unpriced": "An unpriced term is not modelled, and adds no time.",
}
_MOST_MODELS = 20
_FIT_ERRORS = {"rows": ",.0f", "shapes": ",.0f", "median": ".1%", "p90": ".1%"}


def model_view(model: Summary) -> RenderableType:
    headings = ("kind", "layers", "keeps", "bytes per layer", "small page", "in an LCM page")
    is_shared = any("borrowers" in group for group in model["groups"])
    sharing = "(+n) counts further layers that share those caches." if is_shared else ""
    return view(
        bold(model["name"]),
        table(headings, _groups(model)),
        facts(dict(_sizes(model))),
        section("Notes", bullets([_PAGES, sharing, model.get("source", ""), *model.get("notes", ())])),
    )


def _groups(model: Summary) -> Iterator[Row]:
    first_draft = len(model["groups"]) - model["draft_groups"]
    for number, (group, page) in enumerate(zip(model["groups"], model["small_page_bytes"], strict=True)):
        yield (
            _kind(group) + (" (draft)" if number >= first_draft else ""),
            f"{group['layers']}" + (f" (+{group['borrowers']})" if "borrowers" in group else ""),
            _keeps(group),
            f"{group.get('bytes_per_token') or group['state_bytes']:,}",
            *((f"{page:,}", f"{model['lcm_page_bytes'] // page:,}") if page else "--"),
        )


def _kind(group: Summary) -> str:
    names = (name for mixer, name in _KINDS.items() if mixer in group)
    return next(names, "sparse" if _mixer(group).get("topk") else group["kind"])


def _keeps(group: Summary) -> str:
    if tokens := group.get("window") or group.get("budget"):
        return f"{tokens:,} tokens"
    ratio = _mixer(group).get("compress_ratio", 1)
    return f"1 per {ratio}" if ratio > 1 else _KEEPS.get(group["kind"], "every token")


def _mixer(group: Summary) -> Summary:
    return next((value for value in group.values() if isinstance(value, dict)), {})


def _sizes(model: Summary) -> Iterator[tuple[str, str]]:
    gpus = model["tensor_parallel_size"]
    each_gpu = f" on each of {gpus} GPUs" if gpus > 1 else ""
    if model["params"]:
        yield "Parameters", _billions(model["params"])
    if model["weights_bytes"]:
        precision = model["shape"].get("quantization", "bf16")
        yield "Weights", f"{format_bytes(model['weights_bytes'])} in {precision}{each_gpu}"
    yield "Longest request", f"{model['max_model_len']:,} tokens"
    yield "KV per text token", f"{format_bytes(model['kv_bytes_per_token'])}{each_gpu}, before any is freed"
    yield (
        "Growth per token",
        f"{model['growth_bytes_per_token']:,.0f} bytes{each_gpu}, once every window is full",
    )
    if model["state_bytes"]:
        yield "State per request", f"{format_bytes(model['state_bytes'])}{each_gpu}"
    if chosen := sorted({topk for group in model["groups"] if (topk := _mixer(group).get("topk"))}):
        yield "Sparse attention", f"reads {' or '.join(f'{topk:,}' for topk in chosen)} tokens of the context"
    for name, meaning in _COMMON_PAGES.items():
        size = model[f"{name}_page_bytes"]
        yield f"{name.upper()} page", f"{size:,} bytes ({format_bytes(size)}), the {meaning}"


def presets_view(models: Iterable[Summary]) -> RenderableType:
    rows = []
    for model in models:
        layers = Counter(_kind(group) for group in model["groups"] for _ in range(group["layers"]))
        kinds = ("images" if kind == "embedding" else f"{count} {kind}" for kind, count in layers.items())
        name = model["name"] + (" *" if "assumed" in model else "")
        rows.append((name, _billions(model["params"]), ", ".join(kinds)))
    footer = text("* marks a preset that is partly assumed. `jsim model NAME` shows one in full.", "dim")
    return view(table(("preset", "parameters", "layers with a cache"), rows, left=(0, 2)), footer)


def _billions(count: int) -> str:
    return f"{count / 1e9:,.2f} B"


def trace_view(stats: Summary) -> RenderableType:
    lengths = (
        (label, *(f"{value:,.0f}" for value in stats[name].values()))
        for label, name in (("prompt", "input_len"), ("output", "output_len"))
    )
    return view(
        bold(stats["source"]["name"]),
        facts(dict(_traffic(stats))),
        table(["Length in tokens", *stats["input_len"]], lengths, width=7),
        _models_table(stats["models"]) if stats["models"] else "",
        text(SYNTHETIC, "dim") if stats["source"]["stand_in"] else "",
    )


def _models_table(models: Sequence[Summary]) -> RenderableType:
    rows = [
        (
            each["name"] or "none named",
            *(f"{each[key]:,}" for key in ("requests", "input_tokens", "output_tokens")),
            percent(each["ideal_hit_tokens"] / each["input_tokens"]),
        )
        for each in models[:_MOST_MODELS]
    ]
    more: list[Row] = [(f"{len(models) - _MOST_MODELS:,} more",)] * (len(models) > _MOST_MODELS)
    return table(["Model", "requests", "prompt tokens", "output tokens", "hits at most"], [*rows, *more])


def _traffic(stats: Summary) -> Iterator[tuple[str, str]]:
    extras = [f", {stats[key]:,} {key.replace('_', ' ')}" for key in ("later_turns", "skipped") if stats[key]]
    yield "Requests", f"{stats['requests']:,}{''.join(extras)}"
    yield "Tokens", f"{stats['input_tokens']:,} in prompts, {stats['output_tokens']:,} in outputs"
    if stats["images"]:
        tokens = f"{stats['image_tokens']:,} tokens" if stats["image_tokens"] else "no known size"
        yield "Images", f"{stats['images']:,}, of {tokens}"
    yield from _sessions(stats)
    if stats["span_s"]:
        what = "requests" if stats["requests_per_s"] else "conversations"
        yield "Arrivals", f"{figure(stats[f'{what}_per_s'])} {what}/s over {format_seconds(stats['span_s'])}"
    else:
        yield "Arrivals", "all at once"
    if tick_s := stats["clock_tick_s"]:
        yield "Coarse clock", f"times move in ticks of {format_seconds(tick_s)}, which only look like bursts"
    if shape := stats["burstiness"]:
        scale = f" over windows of {format_seconds(stats['burstiness_window_s'])}" if tick_s else ""
        yield "Burstiness", f"{shape:.2g}{scale}, where 1 is random (Poisson) and less is burstier"
    if shape and not tick_s:
        yield "Arrival gaps", f"have a standard deviation of {stats['interarrival_cv']:.2f} times their mean"
    yield "Prefix hits", f"at most {percent(stats['ideal_hit_rate'])} of prompt tokens, with unlimited memory"


def _sessions(stats: Summary) -> Iterator[tuple[str, str]]:
    if turns := stats["turns"]:
        yield (
            "Sessions",
            f"{stats['sessions']:,}, of {turns['mean']:,.1f} turns on average, {turns['max']:,} at most",
        )
    if pauses := stats["pause_s"]:
        shown = ", ".join(f"{name} {format_seconds(pauses[name])}" for name in ("mean", "p50", "p99", "max"))
        yield "Pauses", shown + ", from start to start" * stats["pauses_include_replies"]


def profile_view(profile: Summary) -> RenderableType:
    """After a fit, the terms that it left alone are dim."""
    title = (
        f"{profile['name']}: {profile['memory_gib']:g} GiB at {profile['memory_gb_per_s']:,g} GB/s, "
        f"{profile['bf16_tflops']:,g} TFLOPS, a link of {profile['link_gb_per_s']:,g} GB/s"
    )
    rows = []
    for name, term in profile["terms"].items():
        errors = (format(term["error"][key], form) for key, form in _FIT_ERRORS.items() if term["error"])
        style = "" if name in profile.get("fitted", [name]) else "dim"
        rows.append([text(cell, style) for cell in (name, term["basis"], *errors)])
    bases = {term["basis"] for term in profile["terms"].values()}
    meanings = (meaning for basis, meaning in _BASES.items() if basis in bases)
    notes = (
        " ".join(["A term is one part of a step's time.", *meanings]),
        "Rows are the timings that a term was fitted to. The median and p90 are its errors on shapes that "
        "the fit did not see, or on rows if there is only one shape.",
        "With --json, each term has its source.",
    )
    terms = table(["term", "basis", *_FIT_ERRORS], rows, left=(0, 1))
    return view(bold(title), terms, section("Notes", bullets(notes)))

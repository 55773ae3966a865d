"""The `jsim` command: options in, a library call, output."""

import gc
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import jsim
from jsim.options.commands import (
    CapacityOptions,
    CheckOptions,
    CompareOptions,
    FitOptions,
    RunOptions,
    TraceOptions,
    WriteOptions,
)
from jsim.options.harness import CalibrateOptions, GpuCheckOptions, ValidateOptions
from jsim.options.schema import Checked, Option, describe
from jsim.options.server import GPU, ModelOptions
from jsim.options.studies import PlotOptions, SearchOptions, StudyOptions, SweepOptions

Command = Callable[..., None]

# Plain help, because Rich's tables cut the long flags short in 80 columns.
app = typer.Typer(
    rich_markup_mode=None, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _with_options(options: type[Checked]) -> Callable[[Command], Command]:
    """Give a command that takes `**options` a flag for each field that it does not declare itself."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
        flags = [_parameter(each) for each in describe(options) if each.name not in signature.parameters]
        parameters = [*flags, *own]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    about = option.about
    names = (option.flag, about.alias) if about.alias else ()
    flag = typer.Option(*names, help=about.help, metavar=about.metavar)
    kind = list[str] if about.repeats else str if str in option.types else option.types[0]
    annotation: Any = Annotated[kind | None if option.default is None else kind, flag]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jsim {jsim.__version__}")
        raise typer.Exit


@app.callback()
def _jsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Simulate the KV cache of an LLM server, and see where every byte goes."""


_Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command("run")
@_with_options(RunOptions)
def _run(*, json: _Json = False, **options: Any) -> None:
    """Serve a workload or a trace with one allocator."""
    result = jsim.run(**options)
    _print_json(result.summary) if json else _print(result)


@app.command("compare")
@_with_options(CompareOptions)
def _compare(*, json: _Json = False, **options: Any) -> None:
    """Serve the same requests under several allocators."""
    comparison = jsim.compare(**options)
    _print_json(comparison.summaries) if json else _print(comparison)


@app.command("sweep")
@_with_options(SweepOptions)
def _sweep(
    *,
    context: typer.Context,
    file: Annotated[str | None, typer.Argument(help="A TOML file of options, which flags override.")] = None,
    json: _Json = False,
    **options: Any,
) -> None:
    """Run a grid of options, allocators and seeds. With --out, the same command resumes."""
    sources = {name: context.get_parameter_source(name) for name in options}
    given = {name: options[name] for name, source in sources.items() if source and source.name != "DEFAULT"}
    sweep = jsim.sweep(file=file, **given)
    _print_json(sweep.summaries) if json else _print(sweep)


@app.command("search")
@_with_options(SearchOptions)
def _search(*, json: _Json = False, **options: Any) -> None:
    """Find each allocator's highest request rate that meets --ttft-p99 and --tpot-p99."""
    search = jsim.search(**options)
    _print_json(search.summaries) if json else _print(search)


@app.command("study")
@_with_options(StudyOptions)
def _study(
    *,
    name: Annotated[str | None, typer.Argument(help="One of jsim's studies, or a TOML file.")] = None,
    json: _Json = False,
    **options: Any,
) -> None:
    """Reproduce a paper, or answer a question that it left open. Without a name, list the studies."""
    from jsim.results.study_view import studies_view

    if name is not None:
        study = jsim.study(name=name, **options)
        _print_json(study.summary) if json else _print(study)
    elif options["out"]:
        raise jsim.InputError("--out needs a study's NAME. jsim study lists them.")
    else:
        _print_json(jsim.list_studies()) if json else _print(studies_view(jsim.list_studies()))


@app.command("plot")
@_with_options(PlotOptions)
def _plot(
    *,
    folder: Annotated[str, typer.Argument(help="The --out of a run, a comparison or a sweep.")],
    json: _Json = False,
    **options: Any,
) -> None:
    """Draw the figures that suit a result, each with its data beside it, and write its tables."""
    from jsim.results.phrases import listing

    paths = jsim.plot(folder=folder, **options)
    _print_json(list(map(str, paths))) if json else print(listing(paths))


@app.command("capacity")
@_with_options(CapacityOptions)
def _capacity(*, json: _Json = False, **options: Any) -> None:
    """Count the requests of one shape, or of a trace's lengths, that fit at once."""
    capacity = jsim.capacity(**options)
    _print_json(capacity.summaries) if json else _print(capacity)


@app.command("model")
@_with_options(ModelOptions)
def _model(
    *,
    model: Annotated[
        str | None,
        typer.Argument(help="A preset, a config.json or its folder, a Hugging Face name, or a TOML file."),
    ] = None,
    json: _Json = False,
    toml: Annotated[bool, typer.Option("--toml", help="Print the model as a TOML file, to edit.")] = False,
    **options: Any,
) -> None:
    """Show a model's layer groups, bytes and page sizes. Without one, list the presets."""
    from jsim.api.models import describe_presets
    from jsim.models.catalog import load_model
    from jsim.models.toml_file import to_toml
    from jsim.results.description_view import model_view, presets_view

    changed = [
        each.flag for each in describe(ModelOptions) if options.get(each.name, each.default) != each.default
    ]
    if changed and (toml or model is None):
        raise jsim.InputError(f"{changed[0]} {'cannot be used with --toml' if toml else 'needs a MODEL'}.")
    if model is None:
        if toml:
            raise jsim.InputError("--toml needs a MODEL.")
        presets = describe_presets()
        _print_json(presets) if json else _print(presets_view(presets))
    elif toml:
        sys.stdout.buffer.write(to_toml(load_model(model)).encode())
    else:
        description = jsim.describe_model(model=model, **options)
        _print_json(description) if json else _print(model_view(description))


@app.command("check")
@_with_options(CheckOptions)
def _check(*, json: _Json = False, **options: Any) -> None:
    """Put an allocator or an eviction order through the invariant suite."""
    from jsim.results.check_view import check_view

    report = jsim.check_allocator(**options)
    _print_json(report) if json else _print(check_view(report))
    raise typer.Exit(0 if report["passed"] else 1)


@app.command("profile")
def _profile(gpu: Annotated[str, typer.Argument(help=GPU.help)] = "h100", json: _Json = False) -> None:
    """Show a GPU's timing terms: where each came from, and its error."""
    _print_profile(jsim.describe_profile(gpu=gpu), json)


@app.command("fit")
@_with_options(FitOptions)
def _fit(
    *,
    tables: Annotated[str, typer.Argument(help="A folder of operator timings.")],
    json: _Json = False,
    **options: Any,
) -> None:
    """Fit the profile of --gpu to operator timings, and report its error on held-out shapes."""
    _print_profile(jsim.fit_profile(tables=tables, **options), json)


def _print_profile(profile: dict[str, Any], json: bool) -> None:
    from jsim.results.profile_view import profile_view

    _print_json(profile) if json else _print(profile_view(profile))


_trace = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Describe, convert and make traces.")
app.add_typer(_trace, name="trace")

_File = Annotated[str | None, typer.Argument(help="A trace or a data set.", metavar="[FILE]")]


@_trace.command("stats")
@_with_options(TraceOptions)
def _stats(*, file: _File = None, json: _Json = False, **options: Any) -> None:
    """Show lengths, rate, burstiness and the ceiling on prefix hits."""
    _print_stats(jsim.trace_stats(**_with_file(file, options)), json)


@_trace.command("convert")
@_with_options(WriteOptions)
def _convert(*, file: _File = None, json: _Json = False, **options: Any) -> None:
    """Rewrite a trace or a data set in jsim's format, which holds no text."""
    _print_stats(jsim.write_trace(**_with_file(file, options)), json)


@_trace.command("make")
@_with_options(WriteOptions)
def _make(*, json: _Json = False, **options: Any) -> None:
    """Save a workload as a trace."""
    _print_stats(jsim.write_trace(**options), json)


def _with_file(file: str | None, options: dict[str, Any]) -> dict[str, Any]:
    others = options["trace"] or options["dataset"]
    if file is not None and others:
        raise jsim.InputError("give the file once.")
    if file is None and not (others or options["workload"]):
        raise jsim.InputError("give a FILE, or --workload.")
    # Only a data set takes these. Without them the file's content tells.
    role = "dataset" if options["tokenizer"] or options["workload"] or options["output_len"] else "trace"
    return options if file is None else options | {role: file}


def _print_stats(stats: dict[str, Any], json: bool) -> None:
    from jsim.results.trace_view import trace_view

    _print_json(stats) if json else _print(trace_view(stats))


_gpu = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Run allocators under real kernels.")
app.add_typer(_gpu, name="gpu")


@_gpu.command("check")
@_with_options(GpuCheckOptions)
def _gpu_check(*, json: _Json = False, **options: Any) -> None:
    """Serve tiny models from each allocator's pages, and compare every logit with that of transformers."""
    from jsim.results.harness_view import gpu_check_view

    rows = jsim.check_gpu(**options)
    _print_json(rows) if json else _print(gpu_check_view(rows))
    raise typer.Exit(0 if all(row["passed"] for row in rows) else 1)


@_gpu.command("calibrate")
@_with_options(CalibrateOptions)
def _gpu_calibrate(*, json: _Json = False, **options: Any) -> None:
    """Time operators and whole passes, and fit profiles to them."""
    from jsim.results.harness_view import calibration_view

    summary = jsim.calibrate_gpu(**options)
    _print_json(summary) if json else _print(calibration_view(summary, options["out"]))


@_gpu.command("validate")
@_with_options(ValidateOptions)
def _gpu_validate(*, json: _Json = False, **options: Any) -> None:
    """Replay a workload for real, and compare its steps, throughput and memory with the prediction."""
    validation = jsim.validate_gpu(**options)
    _print_json(validation.summary) if json else _print(validation)


def _print_json(value: object) -> None:
    from jsim.results.files import to_json

    print(to_json(value))


def _print(renderable: object) -> None:
    from rich.console import Console

    Console(highlight=False).print(renderable)


def main() -> None:
    # jsim does no linear algebra, and NumPy's BLAS would start a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # a run makes few cycles, and a trace is many objects to search for them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not be in the terminal's encoding
    logging.addLevelName(logging.INFO, "Note")
    logging.addLevelName(logging.WARNING, "Warning")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("jsim").setLevel(logging.INFO)
    try:
        app(prog_name="jsim")
    except jsim.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

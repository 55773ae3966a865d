"""The options of `jsim trace`, `profile` and `fit`."""

from jsim.config.model import MAX_MODEL_LEN
from jsim.config.requests import SourceOptions
from jsim.config.schema import File, Heading, ModelOption, Name, OptionSet, Tokens
from jsim.config.server import GPUS
from jsim.config.validation import Switch


class TraceOptions(SourceOptions):
    model: ModelOption = Heading.MODEL.option(
        "The model whose length limit and image tokens apply. By default the workload's."
    )
    max_model_len: Tokens | None = MAX_MODEL_LEN


class WriteOptions(TraceOptions):
    out: File | None = Heading.OUTPUT.option("The file to write, gzipped if it ends in .gz.", metavar="FILE")


class ProfileOptions(OptionSet):
    gpu: File = Heading.OWN.option(GPUS, default="h100")


class FitOptions(OptionSet):
    gpu: File | None = Heading.OWN.option(GPUS)
    tables: File | None = Heading.OWN.option("A folder of operator timings.")
    runs: File | None = Heading.OWN.option(
        "A table of measured serving runs, to which the engine's overhead is fitted.", metavar="FILE"
    )
    source: Name | None = Heading.OWN.option(
        "Where the timings come from. The profile records this text.", metavar="TEXT"
    )
    measured: Switch = Heading.OWN.option(
        "Mark the timings as measured by you, and not as taken from a public source.", default=False
    )
    out: File | None = Heading.OUTPUT.option("The profile to write.", metavar="FILE")

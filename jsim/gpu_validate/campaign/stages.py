"""What a campaign runs, the most valuable first. No stage needs another to have run on the same host."""

from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

from jsim.gpu_validate import tiny


class Job(NamedTuple):
    """One command, in a process of its own, so that it fails alone."""

    name: str
    command: str
    """What follows `jsim gpu`."""
    seconds: float
    """Its share of the stage. What it leaves goes to the next."""
    beside_previous: bool = False
    """Whether it runs at the same time as the job before it."""
    needs_flash: bool = False
    """Whether it would only repeat other jobs on a host that has no flash-attn."""


class Stage(NamedTuple):
    number: int
    title: str
    seconds: float
    jobs: tuple[Job, ...]

    def in_folders(self) -> Iterator[Job]:
        """Its jobs, named so that their folders sort in the order of running."""
        for letter, job in zip(ascii_lowercase, self.jobs, strict=False):
            yield job._replace(name=f"{self.number}{letter}-{job.name}")


def _calibrate(kinds: str) -> str:
    return " --only ".join(("calibrate", *kinds.split()))


# A fit may rest on those before it: `encoder` on `gemm`, and `passes` on nearly all.
_CALIBRATION = (
    Job("layouts", _calibrate("page_size page_first split slab_tables"), 115),
    Job("contiguous", _calibrate("contiguous"), 25),
    Job("mapping-and-states", _calibrate("mapping state_copy"), 25),
    Job("shared-prefixes", _calibrate("shared_prefix"), 30),
    Job("attention", _calibrate("decode prefill mixed"), 85),
    Job("dense", _calibrate("gemm elementwise"), 40),
    Job("encoder", _calibrate("encoder"), 28),
    Job("host-copies", _calibrate("host_copy"), 20),
    Job("passes", _calibrate("passes"), 55),
)

# Nothing in a check is timed, so they share the GPU. Most of their time is compiling.
_CHECKS = (
    *(
        Job(f"check-{model}", f"check --model {model}", 140, beside_previous=nth > 0)
        for nth, model in enumerate(tiny.CHECKED)
    ),
    # `gcd` and `vattention` need this kernel. It also shows whether a layout's cost is flash-attn's alone.
    Job(
        "triton",
        _calibrate("page_size page_first split contiguous decode prefill mixed passes") + " --backend triton",
        140,
        needs_flash=True,
    ),
)

# The same limits on every GPU, so that campaigns can be compared.
_VALIDATE = "validate --max-num-seqs 1024 --max-num-batched-tokens 8192"
# The calibration times whole passes of ministral-8b, so the other models test how far it carries.
_FIXED = "--workload fixed --input-len 4000 --output-len 100"
_GEMMA = f"{_FIXED} --model gemma-3-12b --num-requests 16"
_MINISTRAL = f"{_FIXED} --model ministral-8b --num-requests 8"
_SHARING = "--workload mmlupro --model ministral-8b --num-requests 300 --output-len 200"
_CHAT = "--workload sharegpt:think_time=0 --num-requests 24 --output-len 30"
_REPLAYS = (
    Job("slab", f"{_VALIDATE} --alloc slab {_GEMMA}", 35),
    Job("gcd", f"{_VALIDATE} --alloc gcd {_GEMMA} --backend triton", 40),
    Job("vattention", f"{_VALIDATE} --alloc vattention {_MINISTRAL} --backend triton", 45),
    Job("paged", f"{_VALIDATE} --alloc paged {_SHARING}", 45),
    Job("images", f"{_VALIDATE} --alloc jenga --workload mmmupro --num-requests 24", 35),
    Job("vllm", f"{_VALIDATE} --alloc vllm {_CHAT}", 70),
)
_README = (Job("jenga", "validate --workload arxivqa --alloc jenga", 440),)
REPLAYED_MODELS = ("ministral-8b", "gemma-3-12b", "llama-3.2-11b-vision")

STAGES = (
    Stage(1, "operators and whole passes", 460, _CALIBRATION),
    Stage(2, "checks, and the Triton kernel", 300, _CHECKS),
    Stage(3, "the README's command", 460, _README),
    Stage(4, "short replays", 290, _REPLAYS),
)

_TINY_REPLAYS = {
    **{name: f"--alloc {name}" for name in ("jenga", "slab", "gcd", "vattention", "paged")},
    "images": "--alloc jenga --model tiny-mllama --image-tokens 50",
    "vllm": "--alloc vllm --model tiny-jamba --request-rate 50",
}


def stages_for(device: str) -> tuple[Stage, ...]:
    """A CPU rehearses them with tiny models, which an H100's profile predicts until the end."""

    def rehearsed(job: Job) -> Job:
        options = _TINY_REPLAYS.get(job.name)
        return job._replace(command=f"validate {options}") if options else job

    if device != "cpu":
        return STAGES
    return tuple(stage._replace(jobs=tuple(map(rehearsed, stage.jobs))) for stage in STAGES)

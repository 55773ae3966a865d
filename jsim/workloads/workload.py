"""What every built-in workload is asked, and answers."""

from collections.abc import Callable
from dataclasses import dataclass

from jsim.traces.trace import Source


@dataclass(frozen=True)
class Recipe:
    """None stands for the workload's own default."""

    max_model_len: int
    seed: int = 0
    num_requests: int | None = None
    input_len: int | None = None
    output_len: int | None = None
    image_tokens: int = 0


@dataclass(frozen=True)
class Workload:
    default_model: str
    make: Callable[[Recipe], Source]

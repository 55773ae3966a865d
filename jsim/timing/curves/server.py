"""What a server adds to its model's operators."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineOverhead:
    """The GPU takes `scale` times a step's operators, `offset_us`, and `sequence_us` for each request."""

    scale: float
    offset_us: float
    sequence_us: float
    sorting_us: float = 0.0
    """For each 1,000 logits, where top-k and top-p sort them."""
    routing_us: float = 0.0
    """For each layer of experts, beyond what its timings alone show."""
    routing_token_us: float = 0.0
    """The same for each token in such a layer."""
    host_us: float = 0.0
    """The host schedules a step and prepares its inputs. Asynchronous scheduling hides that."""
    host_sequence_us: float = 0.0
    """The same for each request in the step."""
    launch_us: float = 0.0
    """As `Launches`, for a step of more tokens than the largest CUDA graph has."""


@dataclass(frozen=True)
class Calibration:
    """How many times as long a pass took on one real server."""

    decode: float
    """What it would take if it had no prompts in it: mostly the reading of the weights and the cache."""
    prefill: float
    """What its prompts and their images add to that."""


@dataclass(frozen=True)
class Launches:
    """Without CUDA graphs a step lasts at least as long as the host takes to launch each mixer and MLP."""

    block_us: float


@dataclass(frozen=True)
class FrontEndTime:
    """An API server takes one request at a time, parses and tokenizes it, and preprocesses its images."""

    request_us: float
    token_us: float
    patch_us: float
    """For each patch of an image that the vision encoder will see."""
    latency_us: float
    """The way from the client to the engine and back, on which requests do not wait for each other."""

"""What the engine adds to a step's operators, on the GPU and on the host."""

from dataclasses import dataclass

from jsim.timing.curves.server import Calibration, EngineOverhead
from jsim.timing.forward import ForwardPass, Operators
from jsim.timing.profile import Terms
from jsim.units import NEVER, ps_of

ENGINES = {"current": "engine", "2024": "engine_2024"}


@dataclass(frozen=True)
class Serving:
    """How the engine runs the model."""

    generation: str = "current"
    eager: bool = False
    graph_tokens: int = NEVER
    """Of its largest CUDA graph."""
    async_scheduling: bool = False
    sorts_logits: bool = False
    api_servers: int = 0


class EngineCost:
    """The host prepares each step, and the GPU runs it:

        synchronous     host | 1 |           | 2 |
                        GPU      | 1 ....... |   | 2 ....... |

        asynchronous    host | 1 | 2 |       | 3 |
                        GPU      | 1 ....... | 2 ....... | 3 ....... |

    A pass lasts as long as its kernels, unless the GPU has to wait: for the host to launch them, or to stay
    within its power limit.
    """

    def __init__(self, terms: Terms, serving: Serving, vocab_size: int, power_limit: float) -> None:
        engine: EngineOverhead = terms[ENGINES[serving.generation]]
        calibration: Calibration = terms["calibration"]
        self.scale, self.overlaps = engine.scale * calibration.decode, serving.async_scheduling
        self.prefill_scale = calibration.prefill / calibration.decode
        """Of what prompts add to a pass, all of which has been scaled as decoding is."""
        self._power_limit = power_limit / engine.scale
        self.graph_tokens = serving.graph_tokens
        self._small_launch_ps = ps_of(calibration.decode * terms["eager"].block_us) if serving.eager else 0
        self._large_launch_ps = max(self._small_launch_ps, ps_of(calibration.decode * engine.launch_us))
        self._routing_ps = ps_of(calibration.decode * engine.routing_us)
        self._routing_token_ps = ps_of(calibration.decode * engine.routing_token_us)
        sorting_us = engine.sorting_us * vocab_size / 1000 if serving.sorts_logits else 0
        self._offset_ps, self._sequence_ps = ps_of(engine.offset_us), ps_of(engine.sequence_us + sorting_us)
        self._host_ps, self._host_sequence_ps = ps_of(engine.host_us), ps_of(engine.host_sequence_us)

    def pass_ps(self, model: ForwardPass, operators: Operators) -> tuple[int, int]:
        """How long its kernels take, and how long it lasts at least."""
        tokens, time_ps, arithmetic_ps = operators.tokens, operators.time_ps, operators.arithmetic_ps
        routing_ps = model.expert_layers * (self._routing_ps + tokens * self._routing_token_ps)
        launch_ps = self._large_launch_ps if tokens > self.graph_tokens else self._small_launch_ps
        power_ps = self._power_limit * arithmetic_ps
        if self.prefill_scale != 1 and time_ps:
            more_ps = round((self.prefill_scale - 1) * (operators.prefill_ps + operators.encoder_ps))
            time_ps, power_ps = time_ps + more_ps, power_ps * (1 + more_ps / time_ps)
        return time_ps + routing_ps, max(launch_ps * model.blocks, round(power_ps))

    def launches_bound(self, model: ForwardPass, operators: Operators) -> bool:
        """Whether it is too large for a CUDA graph, and the GPU waits for that."""
        return (
            operators.tokens > self.graph_tokens and self._large_launch_ps * model.blocks > operators.time_ps
        )

    def around_ps(self, sequences: int) -> tuple[int, int]:
        """Besides the passes: the GPU's time, most of it for sampling, and the host's."""
        return (
            self._offset_ps + sequences * self._sequence_ps,
            self._host_ps + sequences * self._host_sequence_ps,
        )

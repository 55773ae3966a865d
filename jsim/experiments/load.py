"""From options and requests to the clients' settings."""

from collections.abc import Mapping
from typing import Any

from jsim.errors import InputError
from jsim.sim.clients import Load
from jsim.traces.trace import Source
from jsim.units import round_up

DEFAULT_CLIENTS = 128
"""For each replica."""
_MEASURED_TURNS = 30
"""At least, for each of `--sessions`."""


def load_of(source: Source, config: Mapping[str, Any]) -> Load:
    """Conversations with no rate are a closed loop, unless they are so few that all can begin at once."""
    clients, stream = config["max_concurrency"] or source.max_concurrency, source.stream
    if stream and stream.sessions:
        if clients:
            raise InputError(f"{source.name} was saved with --sessions. Leave out --max-concurrency.")
        least = max(_MEASURED_TURNS * stream.sessions, config["num_requests"] or 0)
        count = round_up(least, len(source.trace))  # each row as often as any other
        return Load(
            stream.sessions, config["warmup"], stream, num_measured=count, num_warmups=config["num_warmups"]
        )
    if clients and source.fits_in(clients):
        clients, stream = None, None
    if stream and not (stream.request_rate or clients):
        clients = DEFAULT_CLIENTS * config["replicas"]
        if len(source.trace.arrival_order()) <= clients:
            clients, stream = None, None
    return Load(clients, config["warmup"], stream, num_warmups=config["num_warmups"])

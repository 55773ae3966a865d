"""Which kind of clients sends a load."""

from collections.abc import Callable

from jsim.request import Request
from jsim.sim.clients import Clients, Load, TraceClients
from jsim.sim.clock import Clock
from jsim.sim.requests import Requests
from jsim.traces.trace import Trace


def new_clients(
    clock: Clock,
    trace: Trace,
    requests: Requests,
    load: Load,
    send: Callable[[Request], None],
    *,
    serves_any: bool,
) -> Clients:
    """A stream of which every request is refused would never end."""
    if not (load.stream and serves_any):
        return TraceClients(clock, trace, requests, load, send)
    from jsim.sim.session_clients import SessionClients
    from jsim.sim.steady_clients import SteadyClients

    return (SessionClients if load.sessions else SteadyClients)(clock, trace, requests, load, send)

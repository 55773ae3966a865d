"""Simulate the KV cache of an LLM server, and see where every byte goes.

    import jsim

    print(jsim.run(workload="arxivqa", alloc="jenga"))

The names in `__all__` are the public interface, and later releases keep it. All submodules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jsim._version import __version__
from jsim.errors import InputError

__all__ = ["InputError", "Result", "__version__", "run"]

if TYPE_CHECKING:
    from jsim.api import run
    from jsim.results.result import Result
else:
    # Loaded on first use, so that `jsim --help` does not wait for NumPy.
    _HOMES = {"run": "jsim.api", "Result": "jsim.results.result"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jsim' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__

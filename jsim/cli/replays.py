"""`jsim replay`."""

from typing import Any

import jsim
from jsim.cli.command import Output, command
from jsim.config.replay import ReplayOptions


@command(ReplayOptions, argument="FILES...")
def replay(**options: Any) -> Output:
    """Check jsim against a benchmark of your server, and calibrate it.

    FILES are results of vllm bench serve or of SGLang's benchmark. Their requests are simulated under the
    same load. A file records neither the GPU nor vLLM's flags, so give those.

    jsim replay result.json --gpu h100 --serve launch.sh --out checked
    jsim replay light.json heavy.json --gpu h100 --calibrate server.toml
    """
    result = jsim.replay(**options)
    return Output(result.summary, result)

"""Tokens for a trace, which has only lengths: the same wherever it says that two requests are."""

import numpy as np

from jsim.gpu_validate.kernels.batches import Ints
from jsim.traces.trace import Trace


def token_ids(trace: Trace, row: int, vocabulary: int) -> Ints:
    """A request's images, text and output. The output is fed to the model whatever that predicts."""
    positions = np.arange(trace.input_len.item(row) + trace.output_len.item(row))
    segments, ends = np.array([*trace.segments[row], (-1 - row, 0)], np.int64).T
    names = segments[np.searchsorted(ends[:-1], positions, side="right")]
    return (_mixed(_mixed(names) + positions) >> 32) % vocabulary


def _mixed(values: Ints) -> Ints:
    """A multiplicative hash, which wraps around."""
    for _ in range(2):
        values = (values ^ values >> 29) * 0x2545F4914F6CDD1D
    return values

"""The recurrences in Triton. Each reads its state from the pool and saves it there, with no copy between.

Mamba's scan is untuned: on an H200 it takes nearly three times as long as the shipped profiles estimate.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from jsim.gpu_validate.kernels.batches import CONVOLUTION_TILE, Scans
from jsim.gpu_validate.kernels.interface import DeltaShape
from jsim.gpu_validate.kernels.triton_addresses import field_arguments, locate
from jsim.gpu_validate.kernels.views import Field

_CONVOLUTION_CHANNELS = 256
_VALUE_BLOCK = 32


class _ScanTiling(NamedTuple):
    tokens: int
    channels: int
    warps: int
    stages: int


_DECODE, _PREFILL = _ScanTiling(1, 128, 4, 1), _ScanTiling(16, 16, 4, 3)


def convolve(x: Tensor, weight: Tensor, bias: Tensor, state: Field, scans: Scans) -> Tensor:
    output, (taps, channels) = x.new_empty(x.shape), weight.shape
    _convolve[len(scans.tiles), triton.cdiv(channels, _CONVOLUTION_CHANNELS)](
        x, weight, bias, output, scans.tiles, scans.sequences, scans.run_ends, scans.table, x.stride(0),
        offset=state.offset, **field_arguments(state), CHANNELS=channels, TAPS=taps,
        PAST=triton.next_power_of_2(taps - 1), TOKENS=CONVOLUTION_TILE if len(scans.prefills) else 1,
        BLOCK=_CONVOLUTION_CHANNELS,
    )  # fmt: skip
    return output


@triton.jit
def _convolve(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    tiles: tl.tensor,
    sequences: tl.tensor,
    run_ends: tl.tensor,
    table: tl.tensor,
    x_stride: tl.tensor,
    memory: tl.tensor,
    offset: tl.int64,
    stride: tl.int64,
    PIECES: tl.constexpr,
    PIECE: tl.constexpr,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    PAST: tl.constexpr,
    TOKENS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Only a sequence's first tile reads its state, so that tile also saves it."""
    sequence = sequences + tl.load(tiles + 2 * tl.program_id(0)) * 4
    first, start = tl.load(tiles + 2 * tl.program_id(0) + 1), tl.load(sequence)
    source, stop_run = tl.load(sequence + 1), tl.load(sequence + 3)
    stop = tl.load(run_ends + stop_run - 1)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    live, past = channel < CHANNELS, table + tl.maximum(source, 0) * PIECES

    token = first + tl.arange(0, TOKENS)[:, None]
    total = tl.zeros((TOKENS, BLOCK), tl.float32) + tl.load(bias + channel, live, 0.0)
    for tap in tl.static_range(TAPS):
        inputs = _inputs(
            x, x_stride, token + tap - (TAPS - 1), channel, live & (token < stop), start, source,
            memory, past, offset, stride, PIECE, CHANNELS, TAPS,
        )  # fmt: skip
        total += inputs * tl.load(weight + tap * CHANNELS + channel, live, 0.0)
    tl.store(
        output + token.to(tl.int64) * CHANNELS + channel, total * tl.sigmoid(total), live & (token < stop)
    )

    if first == start:
        age = tl.arange(0, PAST)[:, None]
        kept = live & (age < TAPS - 1)
        for run in range(tl.load(sequence + 2), stop_run):
            last = _inputs(
                x, x_stride, tl.load(run_ends + run) - (TAPS - 1) + age, channel, kept, start, source,
                memory, past, offset, stride, PIECE, CHANNELS, TAPS,
            )  # fmt: skip
            tl.debug_barrier()  # the last run's page may be the source
            within = tl.minimum(age, TAPS - 2) * CHANNELS + channel % CHANNELS
            tl.store(memory + locate(table + run * PIECES, offset, within, stride, PIECE), last, kept)


@triton.jit
def _resumes(live: tl.tensor, source: tl.tensor) -> tl.tensor:
    """`live & (source >= 0)`, which Triton 3.9's interpreter cannot take as a mask."""
    return tl.where(live, source, -1) >= 0


@triton.jit
def _inputs(
    x: tl.tensor,
    x_stride: tl.tensor,
    token: tl.tensor,
    channel: tl.tensor,
    live: tl.tensor,
    start: tl.tensor,
    source: tl.tensor,
    memory: tl.tensor,
    past: tl.tensor,
    offset: tl.tensor,
    stride: tl.tensor,
    PIECE: tl.constexpr,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """Of this step, or for tokens before the sequence's `start` from its state."""
    fresh = tl.load(x + token.to(tl.int64) * x_stride + channel, live & (token >= start), 0.0)
    within = tl.minimum(token - start + TAPS - 1, TAPS - 2) * CHANNELS + channel % CHANNELS
    saved = tl.load(
        memory + locate(past, offset, within, stride, PIECE), _resumes(live & (token < start), source), 0.0
    )
    return fresh.to(tl.float32) + saved


def selective_scan(
    x: Tensor, dt: Tensor, bc: Tensor, z: Tensor, a: Tensor, d: Tensor, state: Field, scans: Scans
) -> Tensor:
    output, (channels, size) = x.new_empty(x.shape), a.shape
    for chosen, tiling in ((scans.decodes, _DECODE), (scans.prefills, _PREFILL)):
        if len(chosen):
            _selective_scan[triton.cdiv(channels, tiling.channels), len(chosen)](
                x.contiguous(), dt.contiguous(), bc, z, a, d, output, chosen, scans.sequences, scans.run_ends,
                scans.table, bc.stride(0), z.stride(0), offset=state.offset, **field_arguments(state),
                CHANNELS=channels, SIZE=size, PADDED_SIZE=triton.next_power_of_2(size), TOKENS=tiling.tokens,
                BLOCK=tiling.channels, STAGES=tiling.stages, num_warps=tiling.warps,
            )  # fmt: skip
    return output


@triton.jit
def _then(decay: tl.tensor, h: tl.tensor, next_decay: tl.tensor, next_h: tl.tensor) -> tl.tensor:
    return decay * next_decay, h * next_decay + next_h


@triton.jit
def _selective_scan(
    xs: tl.tensor,
    dts: tl.tensor,
    bcs: tl.tensor,
    zs: tl.tensor,
    rates: tl.tensor,
    skips: tl.tensor,
    output: tl.tensor,
    chosen: tl.tensor,
    sequences: tl.tensor,
    run_ends: tl.tensor,
    table: tl.tensor,
    bc_stride: tl.tensor,
    z_stride: tl.tensor,
    memory: tl.tensor,
    offset: tl.int64,
    stride: tl.int64,
    PIECES: tl.constexpr,
    PIECE: tl.constexpr,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    TOKENS: tl.constexpr,
    BLOCK: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """A parallel scan of [tokens, channels, size] at a time. A token past the end has a step of 0."""
    sequence = sequences + tl.load(chosen + tl.program_id(1)) * 4
    start, source = tl.load(sequence), tl.load(sequence + 1)
    channel, n = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, PADDED_SIZE)[None, :]
    live = (channel < CHANNELS)[:, None] & (n < SIZE)
    within = (channel % CHANNELS)[:, None] * SIZE + n % SIZE
    a, d = tl.load(rates + within, live, 0.0), tl.load(skips + channel, channel < CHANNELS, 0.0)
    past = locate(table + tl.maximum(source, 0) * PIECES, offset, within, stride, PIECE)
    h = tl.load(memory + past, _resumes(live, source), 0.0).to(tl.float32)

    for run in range(tl.load(sequence + 2), tl.load(sequence + 3)):
        stop = tl.load(run_ends + run)
        for first in tl.range(start, stop, TOKENS, num_stages=STAGES):
            token = (first + tl.arange(0, TOKENS)[:, None]).to(tl.int64)
            real, at = (token < stop) & (channel < CHANNELS), token * CHANNELS + channel
            x, dt = tl.load(xs + at, real, 0.0).to(tl.float32), tl.load(dts + at, real, 0.0).to(tl.float32)
            z = tl.load(zs + token * z_stride + channel, real, 0.0).to(tl.float32)
            b = tl.load(bcs + token * bc_stride + n, (token < stop) & (n < SIZE), 0.0)
            c = tl.load(bcs + token * bc_stride + SIZE + n, (token < stop) & (n < SIZE), 0.0)
            step = tl.where(real, tl.maximum(dt, 0.0) + tl.log(1 + tl.exp(-tl.abs(dt))), 0.0)
            decay, states = tl.exp(step[:, :, None] * a[None]), (step * x)[:, :, None] * b[:, None, :]
            if TOKENS > 1:
                decay, states = tl.associative_scan((decay, states), 0, _then)
            states += decay * h[None]
            tl.store(output + at, (tl.sum(states * c[:, None, :], 2) + d * x) * z * tl.sigmoid(z), real)
            h = tl.sum(tl.where(tl.arange(0, TOKENS)[:, None, None] == TOKENS - 1, states, 0.0), 0)
        start = stop
        tl.debug_barrier()
        tl.store(memory + locate(table + run * PIECES, offset, within, stride, PIECE), h, live)


def delta_rule(
    qkv: Tensor, decay: Tensor, beta: Tensor, shape: DeltaShape, state: Field, scans: Scans
) -> Tensor:
    output = qkv.new_empty((len(qkv), shape.value_heads, shape.value_dim))
    _delta_rule[triton.cdiv(shape.value_dim, _VALUE_BLOCK), shape.value_heads, len(scans.sequences)](
        qkv, decay.contiguous(), beta.contiguous(), output, scans.sequences, scans.run_ends, scans.table,
        qkv.stride(0), offset=state.offset, **field_arguments(state), KEY_HEADS=shape.key_heads,
        HEADS=shape.value_heads, KEY_DIM=shape.key_dim, VALUE_DIM=shape.value_dim,
        PADDED_KEY_DIM=triton.next_power_of_2(shape.key_dim), BLOCK=_VALUE_BLOCK, num_warps=2,
    )  # fmt: skip
    return output


@triton.jit
def _delta_rule(
    qkv: tl.tensor,
    decays: tl.tensor,
    betas: tl.tensor,
    output: tl.tensor,
    sequences: tl.tensor,
    run_ends: tl.tensor,
    table: tl.tensor,
    qkv_stride: tl.tensor,
    memory: tl.tensor,
    offset: tl.int64,
    stride: tl.int64,
    PIECES: tl.constexpr,
    PIECE: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    PADDED_KEY_DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Token by token, even in a prefill, where a serving engine's kernel works on chunks."""
    head, sequence = tl.program_id(1), sequences + tl.program_id(2) * 4
    start, source = tl.load(sequence), tl.load(sequence + 1)
    i, j = tl.arange(0, PADDED_KEY_DIM), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = (i < KEY_DIM)[:, None] & (j < VALUE_DIM)
    within = (head * KEY_DIM + i % KEY_DIM)[:, None] * VALUE_DIM + j % VALUE_DIM
    past = locate(table + tl.maximum(source, 0) * PIECES, offset, within, stride, PIECE)
    s = tl.load(memory + past, _resumes(live, source), 0.0).to(tl.float32)
    key_head = head // (HEADS // KEY_HEADS)

    for run in range(tl.load(sequence + 2), tl.load(sequence + 3)):
        stop = tl.load(run_ends + run)
        for number in tl.range(0, stop - start, num_stages=3):
            token = (start + number).to(tl.int64)
            row, gate = qkv + token * qkv_stride, token * HEADS + head
            q = tl.load(row + key_head * KEY_DIM + i, i < KEY_DIM, 0.0).to(tl.float32)
            k = tl.load(row + (KEY_HEADS + key_head) * KEY_DIM + i, i < KEY_DIM, 0.0).to(tl.float32)
            v = tl.load(row + 2 * KEY_HEADS * KEY_DIM + head * VALUE_DIM + j, j < VALUE_DIM, 0.0)
            q *= tl.rsqrt((tl.sum(q * q) + 1e-6) * KEY_DIM)
            k *= tl.rsqrt(tl.sum(k * k) + 1e-6)
            s *= tl.exp(tl.load(decays + gate).to(tl.float32))
            s += k[:, None] * (tl.load(betas + gate) * (v - tl.sum(s * k[:, None], 0)))[None, :]
            tl.store(output + gate * VALUE_DIM + j, tl.sum(s * q[:, None], 0), j < VALUE_DIM)
        start = stop
        tl.debug_barrier()
        tl.store(memory + locate(table + run * PIECES, offset, within, stride, PIECE), s, live)

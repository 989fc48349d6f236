"""The operators in Triton, each tuned over its warps and tiles when it first runs."""

import torch
import triton
import triton.language as tl

FLOAT = torch.float32
WARPS = [triton.Config({}, num_warps=warps) for warps in (1, 2, 4, 8, 16)]
ROUTER_TILES = [
    triton.Config({"tokens": tokens, "step": step}, num_warps=warps)
    for tokens in (1, 4, 16)
    for step in (512, 2048)
    for warps in (4, 8)
]


def padded(size: int) -> int:
    """The length of the tile that holds `size` elements."""
    return int(triton.next_power_of_2(size))


@triton.autotune(ROUTER_TILES, key=["m", "k", "n"])
@triton.jit
def router(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    logits: tl.tensor,
    m: tl.constexpr,
    k: tl.constexpr,
    n: tl.constexpr,
    tokens: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Multiplies without tensor cores, since `tl.dot` would be TF32."""
    expert = tl.program_id(0) % n
    token = tl.program_id(0) // n * tokens + tl.arange(0, tokens)
    sums = tl.zeros((tokens, step), tl.float32)
    for start in range(0, k, step):
        at = start + tl.arange(0, step)
        w = tl.load(weight + expert * k + at, at < k, 0.0).to(tl.float32)
        inside = (token < m)[:, None] & (at < k)[None, :]
        sums += tl.load(x + token[:, None] * k + at[None, :], inside, 0.0).to(tl.float32) * w
    total = tl.sum(sums, 1)
    if bias is not None:
        total += tl.load(bias + expert).to(tl.float32)
    tl.store(logits + token * n + expert, total, token < m)


@triton.autotune(WARPS, key=["skip_rows", "hidden"])
@triton.jit
def skip_rmsnorm(
    x: tl.tensor,
    skip: tl.tensor,
    gamma: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    residual: tl.tensor,
    epsilon: float,
    skip_rows: int,
    hidden: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    """Holds the row in registers."""
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, padded)
    inside = at < hidden
    total = tl.load(x + row * hidden + at, inside, 0.0).to(tl.float32)
    total += tl.load(skip + row % skip_rows * hidden + at, inside, 0.0).to(tl.float32)
    if bias is not None:
        total += tl.load(bias + at, inside, 0.0).to(tl.float32)
    if residual is not None:
        tl.store(residual + row * hidden + at, total, inside)
    scale = tl.rsqrt(tl.sum(total * total) / hidden + epsilon)
    tl.store(output + row * hidden + at, total * scale * tl.load(gamma + at, inside), inside)


@triton.autotune(WARPS, key=["heads", "seq", "head_size", "d"])
@triton.jit
def gated_rel_pos_bias(
    query: tl.tensor,
    query_bias: tl.tensor,
    rel_pos: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eco_a: tl.tensor,
    output: tl.tensor,
    heads: tl.constexpr,
    seq: tl.constexpr,
    head_size: tl.constexpr,
    d: tl.constexpr,
    padded_seq: tl.constexpr,
    padded_head: tl.constexpr,
    padded_d: tl.constexpr,
) -> None:
    """Computes the row's gate while the row loads."""
    row = tl.program_id(0).to(tl.int64)
    batch, head, position = row // (heads * seq), row // seq % heads, row % seq
    j, h, e = tl.arange(0, padded_seq), tl.arange(0, padded_head), tl.arange(0, padded_d)
    values = tl.load(rel_pos + row % (heads * seq) * seq + j, j < seq)

    start = ((batch * seq + position) * heads + head) * head_size
    q = tl.load(query + start + h, h < head_size, 0.0).to(tl.float32)
    q += tl.load(query_bias + head * head_size + h, h < head_size, 0.0)
    inside = (h < head_size)[:, None] & (e < d)[None, :]
    w = tl.load(weight + h[:, None] * d + e[None, :], inside, 0.0)
    p = tl.sum(q[:, None] * w, 0) + tl.load(bias + e, e < d, 0.0)
    u = tl.sigmoid(tl.sum(tl.where(e < d // 2, p, 0.0)))
    r = tl.sigmoid(tl.sum(tl.where(e < d // 2, 0.0, p)))
    gate = u * (r * tl.load(eco_a + head) - 1) + 2
    tl.store(output + row * seq + j, gate * values, j < seq)

"""The Triton kernels of the set that work on rows and elements."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def silu_product(gates: tl.tensor, values: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gates + at, at < n).to(tl.float32)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(values + at, at < n), at < n)


@triton.jit  # type: ignore[untyped-decorator]
def dropout(x: tl.tensor, out: tl.tensor, seed: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(seed, at) > 0.1, tl.load(x + at) / 0.9, 0.0))


@triton.jit  # type: ignore[untyped-decorator]
def log_sum_exp(logits: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    top, total = -float("inf"), 0.0
    for first in range(0, width, BLOCK):
        x = tl.load(logits + tl.program_id(0) * width + first + tl.arange(0, BLOCK)).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
        top = higher
    tl.store(out + tl.program_id(0), top + tl.log(total))


@triton.jit  # type: ignore[untyped-decorator]
def norm_gradient(x: tl.tensor, slopes: tl.tensor, weights: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at).to(tl.float32)
    slope = tl.load(slopes + at).to(tl.float32) * tl.load(weights + tl.arange(0, WIDTH))
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH)
    tl.store(out + at, scale * (slope - row * scale * scale * tl.sum(slope * row) / WIDTH))


@triton.jit  # type: ignore[untyped-decorator]
def running_sums(x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.cumsum(tl.load(x + at)))


@triton.jit  # type: ignore[untyped-decorator]
def transpose(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    rows, columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + columns[:, None] * n + rows, tl.load(x + rows[:, None] * n + columns).T)


@triton.jit  # type: ignore[untyped-decorator]
def descriptor_scale(x: tl.tensor, out: tl.tensor, M: tl.constexpr, N: tl.constexpr) -> None:
    corner = [tl.program_id(0) * M, tl.program_id(1) * N]
    out.store(corner, x.load(corner) * 2)


@triton.jit  # type: ignore[untyped-decorator]
def column_means(
    x: tl.tensor, out: tl.tensor, rows: tl.tensor, width: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    columns = tl.program_id(0) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for first in range(0, rows, M):
        sums += tl.load(x + (first + tl.arange(0, M)[:, None]) * width + columns)
    tl.store(out + columns, tl.sum(sums, 0) / rows)


@triton.jit  # type: ignore[untyped-decorator]
def quantize(x: tl.tensor, codes: tl.tensor, scales: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at).to(tl.float32)
    scale = tl.max(tl.abs(row)) / 127
    tl.store(codes + at, (row / scale).to(tl.int8))
    tl.store(scales + tl.program_id(0), scale)


@triton.jit  # type: ignore[untyped-decorator]
def sort_rows(x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.sort(tl.load(x + at)))


@triton.jit  # type: ignore[untyped-decorator]
def row_softmax(x: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + columns, columns < width, -1e4).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * width + columns, weights / tl.sum(weights), columns < width)


@triton.jit  # type: ignore[untyped-decorator]
def rotate_heads(x: tl.tensor, angles: tl.tensor, out: tl.tensor, HEADS: tl.constexpr, HALF: tl.constexpr) -> None:
    angle = tl.load(angles + tl.program_id(0) * HALF + tl.arange(0, HALF))
    at = (tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + tl.arange(0, HALF)
    first, second = tl.load(x + at), tl.load(x + at + HALF)
    tl.store(out + at, first * tl.cos(angle) - second * tl.sin(angle))
    tl.store(out + at + HALF, first * tl.sin(angle) + second * tl.cos(angle))


@triton.jit  # type: ignore[untyped-decorator]
def matrix_vector(a: tl.tensor, x: tl.tensor, out: tl.tensor, k: tl.tensor, M: tl.constexpr, K: tl.constexpr) -> None:
    rows = tl.program_id(0) * M + tl.arange(0, M)
    sums = tl.zeros((M, K), tl.float32)
    for first in range(0, k, K):
        depth = first + tl.arange(0, K)
        sums += tl.load(a + rows[:, None] * k + depth) * tl.load(x + depth)
    tl.store(out + rows, tl.sum(sums, 1))


@triton.jit  # type: ignore[untyped-decorator]
def momentum(weights: tl.tensor, slopes: tl.tensor, speeds: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    speed = 0.9 * tl.load(speeds + at) + tl.load(slopes + at)
    tl.store(speeds + at, speed)
    tl.store(weights + at, tl.load(weights + at) - 0.01 * speed)


@triton.jit  # type: ignore[untyped-decorator]
def scale_and_shift(x: tl.tensor, weights: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr) -> None:
    columns = tl.arange(0, WIDTH)
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * WIDTH + columns
    rows = tl.load(x + at).to(tl.float32)
    centred = rows - tl.sum(rows, 1)[:, None] / WIDTH
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / WIDTH + 1e-5)
    tl.store(out + at, normal * tl.load(weights + columns) + tl.load(weights + WIDTH + columns))


@triton.jit  # type: ignore[untyped-decorator]
def greedy_tokens(logits: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    tops, places = tl.full((BLOCK,), -1e30, tl.float32), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        x = tl.load(logits + tl.program_id(0) * width + columns).to(tl.float32)
        tops, places = tl.maximum(tops, x), tl.where(x > tops, columns, places)
    tl.store(out + tl.program_id(0), tl.max(tl.where(tops == tl.max(tops), places, 0)))


@triton.jit  # type: ignore[untyped-decorator]
def split_decode(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, span: tl.tensor, N: tl.constexpr, D: tl.constexpr
) -> None:
    """A block has one query and a span of its keys. It stores a partial result, and after that its log-sum-exp."""
    split = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    query = tl.load(q + tl.program_id(0) * D + tl.arange(0, D)).to(tl.float32)
    top, total, sums = -1e30, 0.0, tl.zeros((D,), tl.float32)
    for first in range(0, span, N):
        at = (split * span + first + tl.arange(0, N)[:, None]) * D + tl.arange(0, D)
        scores = tl.sum(query * tl.load(k + at), 1) * 0.09
        higher = tl.maximum(top, tl.max(scores))
        weights, shrink = tl.exp(scores - higher), tl.exp(top - higher)
        total = total * shrink + tl.sum(weights)
        sums = sums * shrink + tl.sum(weights[:, None] * tl.load(v + at), 0)
        top = higher
    tl.store(out + split * (D + 16) + tl.arange(0, D), sums / total)
    tl.store(out + split * (D + 16) + D, top + tl.log(total))


@triton.jit  # type: ignore[untyped-decorator]
def capped_loss_gradient(logits: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    """The gradient of the cross entropy, for logits that a tanh caps at 30."""
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    squashed = 2 * tl.sigmoid(tl.load(logits + at, columns < width, 0.0).to(tl.float32) / 15) - 1
    capped = tl.where(columns < width, 30 * squashed, -1e30)
    weights = tl.exp(capped - tl.max(capped))
    slopes = weights / tl.sum(weights) - (columns == tl.program_id(0) * 997 % width)
    tl.store(out + at, slopes * (1 - squashed * squashed), columns < width)


@triton.jit  # type: ignore[untyped-decorator]
def modulated_norm(
    x: tl.tensor, residual: tl.tensor, controls: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Each 256 rows share a gate, a scale and a shift, as the tokens of an image do in a diffusion transformer."""
    columns = tl.arange(0, BLOCK)
    is_inside = columns < width
    at, own = tl.program_id(0) * width + columns, controls + tl.program_id(0) // 256 * 3 * width + columns
    update = tl.load(x + at, is_inside, 0.0).to(tl.float32) * tl.load(own, is_inside, 0.0)
    row = tl.load(residual + at, is_inside, 0.0) + update
    tl.store(residual + at, row, is_inside)
    centred = tl.where(is_inside, row - tl.sum(row) / width, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-6)
    scale, shift = tl.load(own + width, is_inside), tl.load(own + 2 * width, is_inside)
    tl.store(out + at, normal + normal * scale + shift, is_inside)


@triton.jit  # type: ignore[untyped-decorator]
def short_convolution(
    x: tl.tensor, filters: tl.tensor, out: tl.tensor, width: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    """A causal filter of four taps along the rows, for each column."""
    rows, columns = tl.program_id(1) * M + tl.arange(0, M)[:, None], tl.program_id(0) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for tap in tl.static_range(4):
        earlier = tl.load(x + (rows - tap) * width + columns, rows >= tap, 0.0).to(tl.float32)
        sums += earlier * tl.load(filters + tap * width + columns)
    tl.store(out + rows * width + columns, sums * tl.sigmoid(sums))


@triton.jit  # type: ignore[untyped-decorator]
def gated_norm(
    x: tl.tensor, gates: tl.tensor, weights: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """An RMS norm in two passes over a row, whose result a SiLU gates."""
    start = tl.program_id(0) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        part = tl.load(x + start + columns, columns < width, 0.0).to(tl.float32)
        squares += part * part
    scale = 1 / tl.sqrt(tl.sum(squares) / width + 1e-6)
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        is_inside = columns < width
        normal = tl.load(x + start + columns, is_inside, 0.0) * scale * tl.load(weights + columns, is_inside, 0.0)
        gate = tl.load(gates + start + columns, is_inside, 0.0).to(tl.float32)
        tl.store(out + start + columns, normal * gate * tl.sigmoid(gate), is_inside)


@triton.jit  # type: ignore[untyped-decorator]
def geglu_gradient(
    gates: tl.tensor, values: tl.tensor, slopes: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """The gradients of a row that a GELU gates, which replace its inputs."""
    columns = tl.arange(0, BLOCK)
    at, is_inside = tl.program_id(0) * width + columns, columns < width
    gate = tl.load(gates + at, is_inside, 0.0).to(tl.float32)
    value, slope = tl.load(values + at, is_inside, 0.0), tl.load(slopes + at, is_inside, 0.0).to(tl.float32)
    share = 0.5 + 0.5 * tl.erf(gate * 0.70710678)
    tl.store(gates + at, slope * value * (share + gate * 0.39894228 * tl.exp(-0.5 * gate * gate)), is_inside)
    tl.store(values + at, slope * gate * share, is_inside)


@triton.jit  # type: ignore[untyped-decorator]
def compensated_adam(
    weights: tl.tensor,
    errors: tl.tensor,
    slopes: tl.tensor,
    means: tl.tensor,
    roots: tl.tensor,
    n: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """AdamW all in bf16, which keeps the root of its second moment and carries what the weights round away."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = at < n
    weight, slope = tl.load(weights + at, is_inside).to(tl.float32), tl.load(slopes + at, is_inside).to(tl.float32)
    mean = 0.9 * tl.load(means + at, is_inside).to(tl.float32) + 0.1 * slope
    root = tl.load(roots + at, is_inside).to(tl.float32)
    root = tl.sqrt(0.95 * root * root + 0.05 * slope * slope)
    change = tl.load(errors + at, is_inside) - 3e-4 * (mean / (root + 1e-8) + 0.1 * weight)
    rounded = (weight + change).to(tl.bfloat16)
    tl.store(weights + at, rounded, is_inside)
    tl.store(errors + at, change - (rounded - weight), is_inside)
    tl.store(means + at, mean, is_inside)
    tl.store(roots + at, root, is_inside)

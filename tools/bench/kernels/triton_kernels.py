"""The Triton kernels of the set."""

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
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for first in range(tl.program_id(2) * K, k, tl.num_programs(2) * K):
        depth = first + tl.arange(0, K)
        left, right = tl.load(a + rows[:, None] * k + depth), tl.load(b + columns * k + depth[:, None])
        sums = tl.dot(left, right.to(left.dtype), sums, input_precision="ieee" if MODE == "ieee" else None)
    if MODE == "atomic":
        tl.atomic_add(c + rows[:, None] * n + columns, sums, sem="relaxed")
    else:
        tl.store(c + rows[:, None] * n + columns, sums * tl.sigmoid(sums) if MODE == "silu" else sums)


@triton.jit  # type: ignore[untyped-decorator]
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:
    head = tl.program_id(1) * length * D + tl.arange(0, D)
    rows = tl.program_id(0) * M + tl.arange(0, M)
    queries = tl.load(q + head + rows[:, None] * D)
    top, total, sums = tl.full((M,), -1e30, tl.float32), tl.zeros((M,), tl.float32), tl.zeros((M, D), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * M if CAUSAL else length, N):
        keys = first + tl.arange(0, N)
        scores = tl.dot(queries, tl.load(k + head + keys[:, None] * D).T) * 0.18
        if CAUSAL:
            scores = tl.where(rows[:, None] >= keys, scores, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total = total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + head + keys[:, None] * D), sums * shrink[:, None])
        top = higher
    tl.store(out + head + rows[:, None] * D, sums / total[:, None])


@triton.jit  # type: ignore[untyped-decorator]
def linear_attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: tl.tensor, CHUNK: tl.constexpr, D: tl.constexpr
) -> None:
    rows = tl.arange(0, CHUNK)
    state = tl.zeros((D, D), tl.float32)
    for first in range(0, length, CHUNK):
        at = (tl.program_id(0) * length + first + rows[:, None]) * D + tl.arange(0, D)
        queries, keys, values = tl.load(q + at), tl.load(k + at), tl.load(v + at)
        scores = tl.where(rows[:, None] >= rows, tl.dot(queries, keys.T), 0.0).to(queries.dtype)
        tl.store(out + at, tl.dot(scores, values, tl.dot(queries, state.to(queries.dtype))))
        state = tl.dot(keys.T, values, state)


@triton.jit  # type: ignore[untyped-decorator]
def descriptor_matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    for tile in range(tl.program_id(0), n // M * (n // N), tl.num_programs(0)):
        row, column = tile // (n // N) * M, tile % (n // N) * N
        sums = tl.zeros((M, N), tl.float32)
        for first in range(0, k, K):
            sums = tl.dot(a.load([row, first]), b.load([column, first]).T, sums)
        c.store([row, column], sums.to(tl.float16))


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

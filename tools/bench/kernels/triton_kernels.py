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


@triton.jit  # type: ignore[untyped-decorator]
def gated_matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """B is [k, 2n], with the gates before the values. Blocks go down groups of four rows of tiles."""
    group, within = tl.program_id(0) // (4 * (n // N)), tl.program_id(0) % (4 * (n // N))
    rows, columns = (4 * group + within % 4) * M + tl.arange(0, M), within // 4 * N + tl.arange(0, N)
    depth = tl.arange(0, K)
    left, right = a + rows[:, None] * k + depth, b + depth[:, None] * 2 * n + columns
    gates, values = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
    for first in range(0, k, K):
        x = tl.load(left, depth < k - first, 0.0)
        gates = tl.dot(x, tl.load(right, depth[:, None] < k - first, 0.0), gates)
        values = tl.dot(x, tl.load(right + n, depth[:, None] < k - first, 0.0), values)
        left += K
        right += K * 2 * n
    tl.store(c + rows[:, None] * n + columns, gates * tl.sigmoid(gates) * values)


@triton.jit  # type: ignore[untyped-decorator]
def nibble_matmul(
    a: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Each 32 bits of `codes` hold eight weights along the depth."""
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), tl.float32)
    for first in range(0, k, K):
        depth = first + tl.arange(0, K)
        words = tl.load(codes + depth[:, None] // 8 * n + columns).to(tl.int32, bitcast=True)
        levels = ((words >> depth[:, None] % 8 * 4 & 15) - 8).to(tl.float16)
        weights = levels * tl.load(scales + first // 128 * n + columns)
        sums = tl.dot(tl.load(a + rows[:, None] * k + depth), weights, sums)
    tl.store(c + rows[:, None] * n + columns, sums)


@triton.jit  # type: ignore[untyped-decorator]
def expert_matmul(
    tokens: tl.tensor,
    weights: tl.tensor,
    gates: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    count: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """An expert has one tile of rows, not all in use. The bits of a row's gate also choose its token."""
    expert = tl.program_id(1)
    rows, columns = expert * M + tl.arange(0, M), tl.program_id(0) * N + tl.arange(0, N)
    is_used = tl.arange(0, M)[:, None] < M - expert * 7 % (M // 2)
    gate = tl.load(gates + rows)
    sources = (gate.to(tl.int32, bitcast=True) & 0xFFFFF) % count
    sums = tl.zeros((M, N), tl.float32)
    for first in range(0, k, K):
        depth = first + tl.arange(0, K)
        left = tl.load(tokens + sources[:, None] * k + depth, is_used, 0.0)
        sums = tl.dot(left, tl.load(weights + (expert * n + columns) * k + depth[:, None]), sums)
    tl.store(out + rows[:, None] * n + columns, sums * gate[:, None], is_used)


@triton.jit  # type: ignore[untyped-decorator]
def attention_gradient(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    slopes: tl.tensor,
    logs: tl.tensor,
    deltas: tl.tensor,
    key_slopes: tl.tensor,
    value_slopes: tl.tensor,
    length: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    D: tl.constexpr,
) -> None:
    head = tl.program_id(1) * length
    own = (head + tl.program_id(0) * N + tl.arange(0, N)[:, None]) * D + tl.arange(0, D)
    keys, values = tl.load(k + own), tl.load(v + own)
    key_sums, value_sums = tl.zeros((N, D), tl.float32), tl.zeros((N, D), tl.float32)
    for first in range(0, length, M):
        rows = head + first + tl.arange(0, M)
        at = rows[:, None] * D + tl.arange(0, D)
        queries, slope = tl.load(q + at), tl.load(slopes + at)
        weights = tl.exp2(tl.dot(keys, queries.T) * 0.18 - tl.load(logs + rows) - 9)
        value_sums = tl.dot(weights.to(slope.dtype), slope, value_sums)
        score_slopes = weights * (tl.dot(values, slope.T) - tl.load(deltas + rows))
        key_sums = tl.dot(score_slopes.to(queries.dtype), queries, key_sums)
    tl.store(key_slopes + own, key_sums * 0.125)
    tl.store(value_slopes + own, value_sums)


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
def descriptor_attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    head = tl.program_id(1) * length
    queries = q.load([head + tl.program_id(0) * M, 0])
    top, total, sums = tl.full((M,), -1e30, tl.float32), tl.zeros((M,), tl.float32), tl.zeros((M, 64), tl.float32)
    for first in range(head, head + length, N):
        scores = tl.dot(queries, k.load([first, 0]).T)
        higher = tl.maximum(top, tl.max(scores, 1) * 0.18)
        weights, shrink = tl.exp2(scores * 0.18 - higher[:, None]), tl.exp2(top - higher)
        total = total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), v.load([first, 0]), sums * shrink[:, None])
        top = higher
    out.store([head + tl.program_id(0) * M, 0], (sums / total[:, None]).to(tl.float16))


@triton.jit  # type: ignore[untyped-decorator]
def paged_decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    pages: tl.tensor,
    longest: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Eight heads share their keys, and are padded to sixteen. Random bits in `table` choose pages of sixteen keys."""
    sequence, heads, depth = tl.program_id(0), tl.arange(0, 16)[:, None], tl.arange(0, D)
    length = longest - sequence * 37 % (longest // 2)
    own = (sequence * 8 + heads) * D + depth
    queries = tl.load(q + own, heads < 8, 0.0)
    top, total, sums = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32), tl.zeros((16, D), tl.float32)
    for first in range(0, length, N):
        tokens = first + tl.arange(0, N)
        is_inside = tokens < length
        bits = tl.load(table + (sequence * longest + tokens) // 16, is_inside, 0.0).to(tl.int32, bitcast=True)
        at = ((bits & 0xFFFFF) % pages * 16 + tokens % 16)[:, None] * D + depth
        scores = tl.where(is_inside, tl.dot(queries, tl.load(k + at, is_inside[:, None], 0.0).T) * 0.127, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total = total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + at, is_inside[:, None], 0.0), sums * shrink[:, None])
        top = higher
    tl.store(out + own, sums / total[:, None], heads < 8)


@triton.jit  # type: ignore[untyped-decorator]
def chunk_outputs(
    x: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    steps: tl.tensor,
    states: tl.tensor,
    out: tl.tensor,
    CHUNK: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """One head's outputs for a chunk of a state-space layer: from the chunk's own inputs, and the state before it."""
    chunk, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    rows, depth = chunk * CHUNK + tl.arange(0, CHUNK), tl.arange(0, D)
    step = tl.abs(tl.load(steps + rows * heads + head)) * 0.1
    logs = -tl.cumsum(step)
    outward, inward = tl.load(c + rows[:, None] * D + depth), tl.load(b + rows[:, None] * D + depth)
    state = tl.load(states + ((chunk * heads + head) * D + depth[:, None]) * D + depth)
    sums = tl.dot(outward, state.to(outward.dtype)) * tl.exp(logs)[:, None]
    decays = tl.exp(tl.where(rows[:, None] >= rows, logs[:, None] - logs, -1e30)) * step
    at = (rows[:, None] * heads + head) * D + depth
    tl.store(out + at, tl.dot((tl.dot(outward, inward.T) * decays).to(outward.dtype), tl.load(x + at), sums))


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

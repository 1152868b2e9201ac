"""The Triton kernels of the set that multiply matrices."""

import triton
import triton.language as tl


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
def adapted_matmul(
    x: tl.tensor,
    weights: tl.tensor,
    down: tl.tensor,
    up: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    RANK: tl.constexpr,
) -> None:
    """A linear layer and its low-rank adapter, which share one pass over the tokens."""
    rows, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.program_id(1) * N + tl.arange(0, N)
    ranks = tl.arange(0, RANK)
    sums, narrow = tl.zeros((M, N), tl.float32), tl.zeros((M, RANK), tl.float32)
    for first in range(0, k, K):
        depth = first + tl.arange(0, K)
        tokens = tl.load(x + rows * k + depth, rows < m, 0.0)
        sums = tl.dot(tokens, tl.load(weights + columns * k + depth[:, None]), sums)
        narrow = tl.dot(tokens, tl.load(down + ranks * k + depth[:, None]), narrow)
    widening = tl.load(up + columns * RANK + ranks[:, None])
    tl.store(out + rows * n + columns, tl.dot((2 * narrow).to(widening.dtype), widening, sums), rows < m)


@triton.jit  # type: ignore[untyped-decorator]
def index_scores(
    q: tl.tensor,
    k: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    heads: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """The scores by which sparse attention chooses keys: a weighted sum over heads of rectified products."""
    rows, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.program_id(1) * N + tl.arange(0, N)
    depth = tl.arange(0, D)
    keys = tl.load(k + columns * D + depth[:, None])
    sums = tl.zeros((M, N), tl.float32)
    for head in range(heads):
        scores = tl.dot(tl.load(q + (rows * heads + head) * D + depth), keys)
        sums += tl.maximum(scores, 0.0) * tl.load(weights + rows * heads + head)
    tl.store(out + rows * length + columns, sums)


@triton.jit  # type: ignore[untyped-decorator]
def strided_convolution(
    x: tl.tensor,
    filters: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    side: tl.tensor,
    channels: tl.tensor,
    n: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Filters of 3×3 halve square images, whose channels come last, to `side` pixels a side."""
    pixels, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.program_id(1) * N + tl.arange(0, N)
    image, top, left = pixels // (side * side), pixels // side % side * 2 - 1, pixels % side * 2 - 1
    sums = tl.zeros((M, N), tl.float32)
    for step in range(9 * channels // K):
        tap, depth = step % 9, step // 9 * K + tl.arange(0, K)
        row, column = top + tap // 3, left + tap % 3
        at = ((image * 2 * side + row) * 2 * side + column) * channels + depth
        patch = tl.load(x + at, (row >= 0) & (column >= 0), 0.0)
        sums = tl.dot(patch, tl.load(filters + (columns * 9 + tap) * channels + depth[:, None]), sums)
    tl.store(out + pixels * n + columns, tl.maximum(sums + tl.load(bias + columns), 0.0))


@triton.jit  # type: ignore[untyped-decorator]
def query_gradient(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    results: tl.tensor,
    slopes: tl.tensor,
    logs: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """The gradient of causal attention for a block of queries, which recomputes their weights."""
    head, rows = tl.program_id(1) * length, tl.program_id(0) * M + tl.arange(0, M)[:, None]
    own = (head + rows) * D + tl.arange(0, D)
    queries, slope, log = tl.load(q + own), tl.load(slopes + own), tl.load(logs + head + rows) + 9
    delta = tl.sum(slope.to(tl.float32) * tl.load(results + own), 1)[:, None]
    sums = tl.zeros((M, D), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * M, N):
        columns = first + tl.arange(0, N)
        at = (head + columns[:, None]) * D + tl.arange(0, D)
        keys = tl.load(k + at)
        weights = tl.where(rows >= columns, tl.exp2(tl.dot(queries, keys.T) * 0.18 - log), 0.0)
        sums = tl.dot((weights * (tl.dot(slope, tl.load(v + at).T) - delta)).to(keys.dtype), keys, sums)
    tl.store(out + own, sums * 0.125)

"""Right Triton kernels. Tiles are 32 x 32 x 32, and a block's place is (column, row, split or head)."""

# ruff: noqa: ANN001, ANN201

import triton
import triton.language as tl


@triton.jit
def span(axis: tl.constexpr):
    return tl.program_id(axis) * 32 + tl.arange(0, 32)


@triton.jit
def tile(base, rows, columns, pitch):
    return base + rows[:, None] * pitch + columns[None, :]


@triton.jit
def product(A, B, m, n, K, begin, end):
    """Rows m of A times rows n of B, over k in begin..end."""
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(begin, end, 32):
        k = k0 + tl.arange(0, 32)
        acc = tl.dot(tl.load(tile(A, m, k, K)), tl.load(tile(B, n, k, K)).T, acc)
    return acc


@triton.jit
def gemm(A, B, C, N, K):
    """C = A B^T, in the type of the buffers."""
    m, n = span(1), span(0)
    tl.store(tile(C, m, n, N), product(A, B, m, n, K, 0, K))


@triton.jit
def wrapped_rows(A, B, C, M, N, K):
    """C = A B^T. Rows past M wrap round to the first rows, and are not stored."""
    m, n = span(1), span(0)
    tl.store(tile(C, m, n, N), product(A, B, m % M, n, K, 0, K), mask=m[:, None] < M)


@triton.jit
def tf32x3(A, B, C, N, K):
    """C = A B from three tf32 products of the high and low parts."""
    m, n = span(1), span(0)
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, K, 16):
        k = k0 + tl.arange(0, 16)
        acc = tl.dot(tl.load(tile(A, m, k, K)), tl.load(tile(B, k, n, N)), acc, input_precision="tf32x3")
    tl.store(tile(C, m, n, N), acc)


@triton.jit
def int4_weights(A, W, scales, C, N, K):
    """C = A W, where W is [K / 8, N] words of eight int4 along k, with a scale for each 32 k."""
    m, n = span(1), span(0)
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, K, 32):
        k = k0 + tl.arange(0, 32)
        nibbles = (tl.load(tile(W, k // 8, n, N)) >> (k % 8 * 4)[:, None]) & 15
        w = (nibbles - 8).to(tl.float16) * tl.load(scales + k0 // 32 * N + n)[None, :]
        acc = tl.dot(tl.load(tile(A, m, k, K)), w, acc)
    tl.store(tile(C, m, n, N), acc)


@triton.jit
def int4_halves(A, W, scales, C, N, K):
    """C = A W^T, where byte j of a row of W holds k = j and k = j + K / 2, so each byte enters two products."""
    m, n = span(1), span(0)
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, K // 2, 32):
        packed = tl.load(tile(W, n, k0 + tl.arange(0, 32), K // 2))
        for half in tl.static_range(2):
            first = k0 + half * (K // 2)
            scale = tl.load(scales + n * (K // 32) + first // 32)
            w = (((packed >> 4 * half) & 15).to(tl.float16) - 8) * scale[:, None]
            acc = tl.dot(tl.load(tile(A, m, first + tl.arange(0, 32), K)), w.T, acc)
    tl.store(tile(C, m, n, N), acc)


@triton.jit
def pretiled(A, W, C, N, K):
    """C = A W^T, where W is stored [N / 32, K / 32, 32, 32]."""
    m, i = span(1), tl.arange(0, 32)
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, K, 32):
        w = tl.load(tile(W + (tl.program_id(0) * K + k0) * 32, i, i, 32))
        acc = tl.dot(tl.load(tile(A, m, k0 + i, K)), w.T, acc)
    tl.store(tile(C, m, span(0), N), acc)


@triton.jit
def conv(X, F, Y, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, filters: tl.constexpr):
    """A 3 x 3 convolution of NHWC images with zero padding: a row is a pixel, and k a tap and a channel."""
    pixel, n = span(1)[:, None], span(0)
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, 9 * C, 32):
        k = k0 + tl.arange(0, 32)
        dy, dx = (k // C // 3 - 1)[None, :], (k // C % 3 - 1)[None, :]
        y, x = pixel // W % H + dy, pixel % W + dx
        inside = (k[None, :] < 9 * C) & (y >= 0) & (y < H) & (x >= 0) & (x < W)
        patch = tl.load(X + (pixel + dy * W + dx) * C + k[None, :] % C, mask=inside, other=0.0)
        acc = tl.dot(patch, tl.load(tile(F, k, n, filters), mask=k[:, None] < 9 * C, other=0.0), acc)
    tl.store(tile(Y, span(1), n, filters), acc)


@triton.jit
def split_k_atomics(A, B, C, N, K):
    """C = A B^T; each block along z adds 64 k with atomics."""
    m, n, begin = span(1), span(0), tl.program_id(2) * 64
    tl.atomic_add(tile(C, m, n, N), product(A, B, m, n, K, begin, begin + 64), sem="relaxed")


@triton.jit
def split_k_workspace(A, B, C, parts, done, M, N, K):
    """C = A B^T; each block along z leaves 64 k in `parts`, [splits, M, N], and the last to finish adds them."""
    m, n, z = span(1), span(0), tl.program_id(2)
    tl.store(tile(parts + z * M * N, m, n, N), product(A, B, m, n, K, z * 64, z * 64 + 64))
    tl.debug_barrier()
    if tl.atomic_add(done + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), 1) == K // 64 - 1:
        total = tl.zeros((32, 32), tl.float32)
        for part in range(K // 64):
            total += tl.load(tile(parts + part * M * N, m, n, N), cache_modifier=".cg")
        tl.store(tile(C, m, n, N), total)


@triton.jit
def batched(A, B, C, heads, M, N, K):
    """C[b, :, h] = A[b, h] B[h]^T: the batch shares B, and C is [batch, M, heads, N]."""
    m, n, z = span(1), span(0), tl.program_id(2)
    acc = product(A + z * M * K, B + z % heads * N * K, m, n, K, 0, K)
    tl.store(tile(C + (z // heads * M * heads + z % heads) * N, m, n, heads * N), acc)


@triton.jit
def attend(q, k, v, visible, top, total, out):
    """One step of an online softmax."""
    scores = tl.where(visible, tl.dot(q, k.T) * 32**-0.5, float("-inf"))
    now = tl.maximum(top, tl.max(scores, 1))
    p, decay = tl.exp(scores - now[:, None]), tl.exp(top - now)
    return now, total * decay + tl.sum(p, 1), tl.dot(p.to(tl.float16), v, out * decay[:, None])


@triton.jit
def nothing_seen():
    return tl.full((32,), float("-inf"), tl.float32), tl.zeros((32,), tl.float32), tl.zeros((32, 32), tl.float32)


@triton.jit
def gqa_causal(Q, K, V, Out, S, group):
    """Causal attention on [heads, S, 32], where `group` query heads share a key head."""
    m, d, head = span(0), tl.arange(0, 32), tl.program_id(1)
    q = tl.load(tile(Q, head * S + m, d, 32))
    top, total, out = nothing_seen()
    for n0 in range(0, tl.program_id(0) * 32 + 32, 32):
        keys = head // group * S + n0 + d
        k, v = tl.load(tile(K, keys, d, 32)), tl.load(tile(V, keys, d, 32))
        top, total, out = attend(q, k, v, n0 + d[None, :] <= m[:, None], top, total, out)
    tl.store(tile(Out, head * S + m, d, 32), out / total[:, None])


@triton.jit
def fused_qkv(X, Out, S, D):
    """Attention whose Q, K and V lie side by side in one [S, 3 D] buffer, with heads of 32 columns."""
    m, d = span(0), span(1)
    q = tl.load(tile(X, m, d, 3 * D))
    top, total, out = nothing_seen()
    for n0 in range(0, S, 32):
        keys = n0 + tl.arange(0, 32)
        k, v = tl.load(tile(X + D, keys, d, 3 * D)), tl.load(tile(X + 2 * D, keys, d, 3 * D))
        top, total, out = attend(q, k, v, True, top, total, out)
    tl.store(tile(Out, m, d, D), out / total[:, None])


@triton.jit
def paged(Q, K, V, table, Out, length):
    """Decoding for 32 heads of each sequence, whose keys lie in pages of 8; sequences share their first pages."""
    heads, d = span(0), tl.arange(0, 32)
    q = tl.load(tile(Q, heads, d, 32))
    top, total, out = nothing_seen()
    for n0 in range(0, length, 32):
        slots = tl.load(table + tl.program_id(0) * 8 + (n0 + d) // 8) * 8 + d % 8
        k, v = tl.load(tile(K, slots, d, 32)), tl.load(tile(V, slots, d, 32))
        top, total, out = attend(q, k, v, n0 + d[None, :] < length, top, total, out)
    tl.store(tile(Out, heads, d, 32), out / total[:, None])


@triton.jit
def rotated(X, cos, sin, rows):
    d = tl.arange(0, 32)
    partner = tl.load(tile(X, rows, d ^ 16, 32)) * tl.where(d < 16, -1.0, 1.0)[None, :]
    c, s = tl.load(tile(cos, rows, d % 16, 16)), tl.load(tile(sin, rows, d % 16, 16))
    return (partner * s + tl.load(tile(X, rows, d, 32)) * c).to(tl.float16)


@triton.jit
def rope(Q, K, cos, sin, scores, S):
    """Q K^T after a rotary embedding, so each operand's element comes from two columns and two tables."""
    m, n = span(1), span(0)
    tl.store(tile(scores, m, n, S), tl.dot(rotated(Q, cos, sin, m), rotated(K, cos, sin, n).T))


@triton.jit
def backward(Q, K, V, dO, L, delta, dQ, dK, dV, S):
    """dV = P^T dO, dK = dS^T Q and dQ += dS K, where P = exp(Q K^T / 4 - L) and dS = P (dO V^T - delta)."""
    n, d = span(0), tl.arange(0, 16)
    k, v = tl.load(tile(K, n, d, 16)), tl.load(tile(V, n, d, 16))
    dk, dv = tl.zeros((32, 16), tl.float32), tl.zeros((32, 16), tl.float32)
    for m0 in range(0, S, 32):
        m = m0 + tl.arange(0, 32)
        q, do = tl.load(tile(Q, m, d, 16)), tl.load(tile(dO, m, d, 16))
        p = tl.exp(tl.dot(q, k.T) / 4 - tl.load(L + m)[:, None])
        ds = (p * (tl.dot(do, v.T) - tl.load(delta + m)[:, None])).to(tl.float16)
        dv = tl.dot(p.to(tl.float16).T, do, dv)
        dk = tl.dot(ds.T, q, dk)
        tl.atomic_add(tile(dQ, m, d, 16), tl.dot(ds, k), sem="relaxed")
    tl.store(tile(dK, n, d, 16), dk)
    tl.store(tile(dV, n, d, 16), dv)


@triton.jit
def swiglu(A, W, C, N, K):
    """C = silu(A G^T) * (A U^T), where G and U are the halves of W: two products meet in each result."""
    m, n = span(1), span(0)
    gate, up = product(A, W, m, n, K, 0, K), product(A, W, m, N + n, K, 0, K)
    tl.store(tile(C, m, n, N), gate * tl.sigmoid(gate) * up)


@triton.jit
def mirrored(A, C, N, K):
    """C = A A^T; tiles below the diagonal are stored a second time, transposed."""
    m, n = span(1), span(0)
    if tl.program_id(0) <= tl.program_id(1):
        acc = product(A, A, m, n, K, 0, K)
        tl.store(tile(C, m, n, N), acc)
        if tl.program_id(0) < tl.program_id(1):
            tl.store(tile(C, n, m, N), acc.T)


@triton.jit
def experts(A, W, slots, expert, gates, C, N, K):
    """Each token goes to two experts: rows are gathered by `slots`, scaled, and scattered to [tokens, 2, N]."""
    slot, n = tl.load(slots + span(1)), span(0)
    acc = product(A, W + tl.load(expert + tl.program_id(1)) * N * K, slot // 2, n, K, 0, K)
    tl.store(tile(C, slot, n, N), acc * tl.load(gates + slot)[:, None])


@triton.jit
def lora(A, W, down, up, C, N, K):
    """C = A W^T + (A down^T) up^T: one accumulator adds two products, whose k both start at 0."""
    m, n, r = span(1), span(0), tl.arange(0, 32)
    narrow = product(A, down, m, r, K, 0, K).to(tl.float16)
    tl.store(tile(C, m, n, N), tl.dot(narrow, tl.load(tile(up, n, r, 32)).T, product(A, W, m, n, K, 0, K)))


@triton.jit
def complex_real(A, B, C, N, K):
    """The real part of A B^T from planes [2, M, K] and [2, N, K]: the accumulator takes each k twice."""
    m, n, M = span(1), span(0), tl.num_programs(1) * 32
    acc = tl.zeros((32, 32), tl.float32)
    for k0 in range(0, K, 32):
        k = k0 + tl.arange(0, 32)
        acc = tl.dot(tl.load(tile(A, m, k, K)), tl.load(tile(B, n, k, K)).T, acc)
        acc = tl.dot(-tl.load(tile(A, M + m, k, K)), tl.load(tile(B, N + n, k, K)).T, acc)
    tl.store(tile(C, m, n, N), acc)


@triton.jit
def linear_attention(Q, K, V, Out, S):
    """Out = tril(Q K^T) V in chunks: the sum of K^T V so far is both an accumulator and an operand."""
    d = tl.arange(0, 32)
    state = tl.zeros((32, 32), tl.float32)
    for m0 in range(0, S, 32):
        m = m0 + d
        q, k, v = tl.load(tile(Q, m, d, 32)), tl.load(tile(K, m, d, 32)), tl.load(tile(V, m, d, 32))
        near = tl.where(d[None, :] <= d[:, None], tl.dot(q, k.T), 0.0).to(tl.float16)
        tl.store(tile(Out, m, d, 32), tl.dot(near, v, tl.dot(q, state.to(tl.float16))))
        state = tl.dot(k.T, v, state)


@triton.jit
def block_sparse(blocks, columns, B, C, N):
    """C = A B, where each 32 rows of A have two 32 x 32 blocks, and `columns` says which k they hold."""
    n, i = span(0), tl.arange(0, 32)
    acc = tl.zeros((32, 32), tl.float32)
    for block in range(tl.program_id(1) * 2, tl.program_id(1) * 2 + 2):
        k = tl.load(columns + block) * 32 + i
        acc = tl.dot(tl.load(tile(blocks, block * 32 + i, i, 32)), tl.load(tile(B, k, n, N)), acc)
    tl.store(tile(C, span(1), n, N), acc)

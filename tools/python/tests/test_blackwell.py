"""Triton's kernels for Blackwell. They come out right only if tensor memory is addressed as the compiler expects."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import lanescope

TARGETS = [100, 120]


def checked(target, launch, /, **references):
    """Runs a launch against references in f64, and gives its report and its PTX."""
    with lanescope.triton.simulate(target, reference=lambda **_: references) as runs:
        kernel = launch()
    assert {it["kind"] for it in runs[0].data["findings"]} <= {"bank-conflict"}, str(runs[0])
    return runs[0], kernel.asm["ptx"]


@triton.jit
def matmul(a, b, c, K: tl.constexpr, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr, ALONG_K: tl.constexpr):
    rows, columns, ks = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, N), tl.arange(0, STEP)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for k in range(0, K, STEP):
        x = tl.load(a + rows[:, None] * K + (k + ks)[None, :])
        if ALONG_K:
            y = tl.load(b + columns[None, :] * K + (k + ks)[:, None])
        else:
            y = tl.load(b + columns[None, :] + (k + ks)[:, None] * N)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
    tl.store(c + rows[:, None] * N + columns[None, :], total)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "result", "m", "n", "along_k"),
    [
        (torch.half, torch.float, 128, 128, False),
        (torch.half, torch.half, 128, 64, True),
        (torch.bfloat16, torch.float, 64, 32, True),
        (torch.float, torch.float, 128, 32, True),
        (torch.float8_e4m3fn, torch.float, 64, 128, False),
        (torch.float8_e5m2, torch.float, 256, 64, True),
        (torch.int8, torch.int32, 128, 64, True),
    ],
)
def test_a_product(target, dtype, result, m, n, along_k):
    torch.manual_seed(0)
    a, b = ((4 * torch.randn(shape)).to(dtype) for shape in [(2 * m, 192), (n, 192) if along_k else (192, n)])
    c = torch.zeros(2 * m, n, dtype=result)
    expected = a.double() @ (b.double().T if along_k else b.double())
    report, ptx = checked(target, lambda: matmul[(2,)](a, b, c, 192, m, n, 64, along_k, num_stages=2), c=expected)
    assert ("tcgen05.mma" in ptx) == (target == 100 and dtype != torch.int8)
    assert report.data["operands"]["checked"] == report.data["operands"]["count"] > 0


@triton.jit
def persistent_matmul(a, b, c, TILES: tl.constexpr, K: tl.constexpr, SPECIALIZES: tl.constexpr):
    for tile in tl.range(tl.program_id(0), TILES, tl.num_programs(0), flatten=True, warp_specialize=SPECIALIZES):
        total = tl.zeros((128, 64), tl.float32)
        for k in range(0, K, 64):
            total = tl.dot(a.load([tile // 2 * 128, k]), b.load([tile % 2 * 64, k]).T, total)
        c.store([tile // 2 * 128, tile % 2 * 64], total.to(tl.float16))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("specializes", [False, True])
def test_a_persistent_product_with_descriptors(target, specializes):
    torch.manual_seed(0)
    a, b, c = torch.randn(384, 256).half(), torch.randn(128, 256).half(), torch.zeros(384, 128).half()
    maps = [TensorDescriptor.from_tensor(it, box) for it, box in [(a, [128, 64]), (b, [64, 64]), (c, [128, 64])]]
    _, ptx = checked(target, lambda: persistent_matmul[(2,)](*maps, 6, 256, specializes), c=a.double() @ b.double().T)
    assert "cp.async.bulk.tensor" in ptx and (target == 120 or ("setmaxnreg" in ptx) == specializes)


@triton.jit
def attention(q, k, v, out, LENGTH: tl.constexpr, SPECIALIZES: tl.constexpr):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    queries = q.load([tl.program_id(0) * 128, 0])
    peak, weight, total = (
        tl.full((128,), -1e30, tl.float32),
        tl.zeros((128,), tl.float32),
        tl.zeros((128, 64), tl.float32),
    )
    for start in tl.range(0, LENGTH, 64, warp_specialize=SPECIALIZES):
        scores = tl.dot(queries, k.load([start, 0]).T) * (0.125 * 1.44269504)
        scores = tl.where(rows[:, None] >= start + tl.arange(0, 64)[None, :], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, change = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight, peak = weight * change + tl.sum(weights, 1), new_peak
        total = tl.dot(weights.to(tl.float16), v.load([start, 0]), total * change[:, None])
    tl.store(out + rows[:, None] * 64 + tl.arange(0, 64)[None, :], total / weight[:, None])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("specializes", [False, True])
def test_causal_attention(target, specializes):
    torch.manual_seed(0)
    inputs = [torch.randn(256, 64).half() for _ in range(3)]
    out = torch.zeros(256, 64)
    maps = [TensorDescriptor.from_tensor(it, [rows, 64]) for it, rows in zip(inputs, [128, 64, 64], strict=True)]
    batch = [it.double()[None] for it in inputs]
    expected = torch.nn.functional.scaled_dot_product_attention(*batch, is_causal=True)[0]
    _, ptx = checked(target, lambda: attention[(2,)](*maps, out, 256, specializes, num_stages=2), out=expected)
    assert ("tcgen05.st" in ptx) == (target == 100)


@triton.jit
def scales_of(scales, k, STEP: tl.constexpr, IS_BLOCKED: tl.constexpr, COUNT: tl.constexpr):
    """The scales of 128 rows. Blocked ones lie as tensor memory wants them: [k / 4, row % 32, row / 32, k % 4]."""
    if IS_BLOCKED:
        return scales.load([0, k // 4, 0, 0]).reshape(STEP // 4, 32, 4, 4).trans(2, 1, 0, 3).reshape(128, STEP)
    else:
        return tl.load(scales + tl.arange(0, 128)[:, None] * COUNT + k + tl.arange(0, STEP)[None, :])


@triton.jit
def scaled_matmul(a, b, c, of_a, of_b, A: tl.constexpr, B: tl.constexpr, BLOCK: tl.constexpr, IS_BLOCKED: tl.constexpr):
    total = tl.zeros((128, 128), tl.float32)
    for k in range(0, 512, 256):
        x, y = a.load([0, k // (2 if A == "e2m1" else 1)]), b.load([0, k // (2 if B == "e2m1" else 1)])
        x_scales = scales_of(of_a, k // BLOCK, 256 // BLOCK, IS_BLOCKED, 512 // BLOCK)
        y_scales = scales_of(of_b, k // BLOCK, 256 // BLOCK, IS_BLOCKED, 512 // BLOCK)
        total = tl.dot_scaled(x, x_scales, A, y.T, y_scales, B, total)
    tl.store(c + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], total)


def scaled_operand(format, block, is_blocked):
    """A descriptor of 128 × 512 elements, their scales as the kernel takes them, and their values."""
    if format == "e2m1":
        stored = torch.randint(0, 256, (128, 256), dtype=torch.uint8)
        nibbles = torch.stack([stored & 15, stored >> 4], -1).flatten(1).numpy()
        values = torch.from_numpy(nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float64))
    else:
        stored = torch.randn(128, 512).to(torch.float8_e4m3fn)
        values = stored.double()
    if block == 16:
        scales = (torch.rand(128, 32) + 0.5).to(torch.float8_e4m3fn)
        factors = scales.double()
    else:
        scales = torch.randint(124, 130, (128, 16), dtype=torch.uint8)
        factors = (scales.double() - 127).exp2()
    if is_blocked:
        blocked = scales.view(4, 32, -1, 4).permute(2, 1, 0, 3).reshape(1, -1, 2, 256)
        scales = TensorDescriptor.from_tensor(blocked, [1, 64 // block, 2, 256])
    descriptor = TensorDescriptor.from_tensor(stored, [128, stored.shape[1] // 2])
    return descriptor, scales, values * factors.repeat_interleave(block, 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_blocked", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "block"),
    [("e4m3", "e4m3", 32), ("e2m1", "e2m1", 32), ("e2m1", "e2m1", 16), ("e4m3", "e2m1", 32)],
)
def test_a_block_scaled_product(target, first, second, block, is_blocked):
    torch.manual_seed(0)
    (a, of_a, x), (b, of_b, y) = (scaled_operand(it, block, is_blocked) for it in (first, second))
    c = torch.zeros(128, 128)
    _, ptx = checked(
        target,
        lambda: scaled_matmul[(1,)](
            a, b, c, of_a, of_b, first, second, block, is_blocked, num_stages=1 if target == 120 else 2
        ),
        c=x @ y.T,
    )
    assert "block_scale" in ptx or (target == 120 and first != second)


@triton.jit
def move_rows(source, target, taken, given):
    lines = tl.arange(0, 32)
    target.scatter(source.gather(tl.load(taken + lines), 32), tl.load(given + lines), 0)


def test_a_gather_and_a_scatter():
    source, target = torch.arange(64 * 96.0).reshape(64, 96), torch.zeros(64, 32)
    taken, given = (torch.randperm(64)[:32].int() for _ in range(2))
    expected = target.index_copy(0, given.long(), source[taken, 32:64])
    maps = [TensorDescriptor.from_tensor(it, [1, 32]) for it in (source, target)]
    _, ptx = checked(100, lambda: move_rows[(1,)](*maps, taken, given), target=expected)
    assert "gather4" in ptx and "scatter4" in ptx


@pytest.mark.parametrize("target", TARGETS)
def test_other_scales_are_a_mismatch(target):
    torch.manual_seed(0)
    (a, of_a, x), (b, of_b, y) = (scaled_operand("e4m3", 32, False) for _ in range(2))
    with lanescope.triton.simulate(target, reference=lambda **_: {"c": x @ y.T}) as runs:
        scaled_matmul[(1,)](a, b, torch.zeros(128, 128), of_a.flip(1), of_b, "e4m3", "e4m3", 32, False, num_stages=1)
    assert [it.kind for it in runs[0].errors] == ["mismatch"]

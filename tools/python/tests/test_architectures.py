"""The architectures that follow published rules: against MMA-Sim's bits, and on Triton's kernels."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from mmasim.nv_ptx import MMA, MMABlockScale, isa_mma

import lanescope

GENERATIONS = {"sm_75": "Turing", "sm_86": "Ampere", "sm_100": "Blackwell", "sm_120": "RTX Blackwell"}
TILES = 48
# The bits of each type's container, those that may be set in it, and the top bit of its exponent.
ENCODINGS = {
    "f32": (32, 0xFFFFFFFF, 30),
    "tf32": (32, 0xFFFFFFFF, 30),
    "bf16": (16, 0xFFFF, 14),
    "f16": (16, 0xFFFF, 14),
    "e5m2": (8, 0xFF, 6),
    "e4m3": (8, 0xFF, 6),
    "e3m2": (8, 0x3F, None),
    "e2m3": (8, 0x3F, None),
    "e2m1": (8, 0x3C, None),
    "ue8m0": (8, 0xFF, 7),
    "ue4m3": (8, 0x7F, 6),
}


def forms(arch):
    names = isa_mma.mma_shape_and_type[GENERATIONS[arch]]
    scaled = isa_mma.mma_block_scale_shape_and_type.get(GENERATIONS[arch], [])
    # `ptxas` 13.0 has no blocks of 16 with ue8m0. The fragments of `m8n8k4` have a test of their own.
    return [(arch, it) for it in names + scaled if "m8n8k4" not in it and "block16.f32.e2m1.e2m1.f32.ue8m0" not in it]


def hard_bits(rng, ty, shape):
    """Tiles of any bits, of exponents near that of 1, of many zeros, and of tiny numbers."""
    bits, mask, top = ENCODINGS[ty]
    words = rng.integers(0, 2**bits, (TILES, *shape), dtype=np.uint64) & mask
    if top:
        high = 15 << (top - 3) if ty in ("f32", "tf32", "bf16", "ue8m0") else 3 << (top - 1)
        near = np.where(words >> top & 1, words & ~np.uint64(high) | 1 << top, words | high ^ 1 << top)
        words = np.where(np.arange(TILES)[:, None, None] % 4 == 0, words, near)
        words[3::8] &= ~np.uint64(high)
    words[2::4] *= rng.random(words[2::4].shape) < 0.3 if ty[0] != "u" else True
    return words.astype(f"u{bits // 8}")


def fragment(matrices, bits):
    """The registers of a 16×K or an 8×K operand, as the PTX manual lays them out: [tile, register, lane]."""
    if bits == 4:
        matrices = matrices[..., 0::2] | matrices[..., 1::2] << 4
    words = np.ascontiguousarray(matrices).view(np.uint32)
    tiles, rows, columns = words.shape
    return words.reshape(tiles, rows // 8, 8, columns // 4, 4).transpose(0, 3, 1, 2, 4).reshape(tiles, -1, 32)


def accumulators(matrices):
    if matrices.itemsize == 2:
        return fragment(matrices, 16)
    return matrices.reshape(TILES, 2, 8, 4, 2).transpose(0, 1, 4, 2, 3).reshape(TILES, 4, 32)


def run_rows(arch, body, rows, outputs):
    """Runs some PTX on the rows `%r0…` of each tile, and gives its rows `%d0…`."""
    count = rows.shape[1]
    loads = "".join(f"ld.global.b32 %r{row}, [%from+{128 * row}];\n" for row in range(count))
    stores = "".join(f"st.global.b32 [%to+{128 * row}], %d{row};\n" for row in range(outputs))
    ptx = f""".version 8.7
        .target {arch}{"a" if len(arch) == 6 else ""}
        .entry k(.param .u64 from, .param .u64 to) {{
        .reg .b32 %r<{count}>, %d<{outputs}>, %t, %b; .reg .b64 %from, %to, %w<4>; .reg .b16 %h; .reg .b8 %byte;
        ld.param.u64 %from, [from]; ld.param.u64 %to, [to]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
        mad.wide.u32 %from, %t, 4, %from; mad.wide.u32 %from, %b, {128 * count}, %from;
        mad.wide.u32 %to, %t, 4, %to; mad.wide.u32 %to, %b, {128 * outputs}, %to;
        {loads}{body}\n{stores}}}"""
    results = np.zeros((len(rows), outputs, 32), np.uint32)
    options = {} if len(arch) == 6 else {"arch": arch}
    report = lanescope.launch(ptx, len(rows), 32, [np.ascontiguousarray(rows), results], checks="none", **options)
    assert report.data["arch"] == arch and "published rules" in str(report)
    return results


def registers(letter, start, count):
    return "{" + ", ".join(f"%{letter}{start + it}" for it in range(count)) + "}"


def as_tensor(words, dtype):
    return torch.from_numpy(np.ascontiguousarray(words).view(np.uint8)).view(dtype)


@pytest.mark.parametrize(("arch", "name"), [it for arch in GENERATIONS for it in forms(arch)])
def test_a_dense_form_has_the_bits_of_mmasim(arch, name):
    is_scaled = "block" in name
    rng = np.random.default_rng(0)
    words = name.split(".")
    model = (MMABlockScale if is_scaled else MMA)(GENERATIONS[arch], name)
    _, ty_a, ty_b, ty_c = words[-5:-1] if is_scaled else words[-4:]
    a, b, c = hard_bits(rng, ty_a, (16, model.k)), hard_bits(rng, ty_b, (8, model.k)), hard_bits(rng, ty_c, (16, 8))
    is_packed = model.k == 64
    parts = [fragment(it >> 2, 4) if is_packed else fragment(it, 8) for it in (a, b)] + [accumulators(c)]
    starts = np.cumsum([0] + [it.shape[1] for it in parts])
    operands = [registers("d", 0, parts[2].shape[1])]
    operands += [registers("r", start, it.shape[1]) for start, it in zip(starts, parts, strict=False)]
    if is_packed:
        a, b = (it[..., 0::2] >> 2 | it[..., 1::2] << 2 for it in (a, b))
    inputs = [as_tensor(a, model.a_type)[:, :, None], as_tensor(b, model.b_type)[:, None]]
    modifiers = ".".join(words[1:])
    if is_scaled:
        blocks = model.k // model.block_size
        modifiers = modifiers.replace(words[2], f"block_scale.scale_vec::{blocks}X")
        lanes = hard_bits(rng, words[-1], (64, 4)).reshape(TILES, 2, 8, 4, 4)
        parts.append(lanes.reshape(TILES, 2, 128).view(np.uint32))
        operands += [f"%r{starts[3]}, {{{4 - blocks}, 1}}, %r{starts[3] + 1}, {{0, 2}}"]
        of_a = np.concatenate([lanes[:, 0, :, 2], lanes[:, 0, :, 3]], 1)[..., 4 - blocks :]
        of_b = lanes[:, 1, :, 2, :blocks]
        inputs += [as_tensor(of_a, model.s_type)[:, :, None], as_tensor(of_b, model.s_type)[:, None]]
    inputs = [it.expand(TILES, 16, 8, -1).contiguous() for it in inputs]
    expected = model.dpa(*inputs[:2], as_tensor(c, model.c_type), *inputs[2:])
    body = f"mma.sync.aligned.{words[0]}.row.col.{modifiers} {', '.join(operands)};"
    results = run_rows(arch, body, np.concatenate(parts, 1), parts[2].shape[1])
    np.testing.assert_array_equal(results, accumulators(expected.contiguous().view(torch.uint8).numpy().view(c.dtype)))


@pytest.mark.parametrize("start", ["f32", "f16"])
def test_turing_adds_quad_pairs_as_mmasim_does(start):
    rng = np.random.default_rng(0)
    model = MMA("Turing", f"m8n8k4.f32.f16.f16.{start}")
    a, b, c = hard_bits(rng, "f16", (32, 4)), hard_bits(rng, "f16", (32, 4)), hard_bits(rng, start, (1, 1))
    # With one value in all of C, the first result of lane 0 is that of its own row and column.
    count = 2 * c.itemsize
    starts = np.broadcast_to(c, (TILES, count, 128 // c.itemsize)).copy().view(np.uint32)
    rows = np.concatenate([it.view(np.uint32).transpose(0, 2, 1) for it in (a, b)] + [starts], 1)
    operands = [registers("d", 0, 8), registers("r", 0, 2), registers("r", 2, 2), registers("r", 4, count)]
    results = run_rows("sm_75", f"mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.{start} {', '.join(operands)};", rows, 8)
    inputs = [as_tensor(it[:, 0], torch.float16) for it in (a, b)]
    expected = model.dpa(*inputs, as_tensor(c[:, 0], model.c_type)[:, 0])
    np.testing.assert_array_equal(results[:, 0, 0], expected.numpy().view(np.uint32))


@pytest.mark.parametrize(
    ("ty", "dtype"),
    [("e2m1", ml_dtypes.float4_e2m1fn), ("e2m3", ml_dtypes.float6_e2m3fn), ("e3m2", ml_dtypes.float6_e3m2fn)],
)
def test_conversions_of_narrow_floats_round_as_ml_dtypes_does(ty, dtype):
    x = (np.arange(-2048, 2048, dtype=np.float32) / 64).reshape(-1, 2, 32)
    to = "%byte" if ty == "e2m1" else "%h"
    body = f"cvt.rn.satfinite.{ty}x2.f32 {to}, %r1, %r0; cvt.rn.f16x2.{ty}x2 %d0, {to};"
    halves = run_rows("sm_120", body, x.view(np.uint32), 1).view(np.uint16).reshape(-1, 32, 2).transpose(0, 2, 1)
    largest = float(ml_dtypes.finfo(dtype).max)
    np.testing.assert_array_equal(halves, x.clip(-largest, largest).astype(dtype).astype(np.float16).view(np.uint16))


def test_a_scale_is_rounded_up_or_down_to_a_power_of_two():
    x = np.resize(np.float32([0, 2**-127, 2**-126 * 0.75, 1, -1.25, 3e38, np.inf, np.nan]), (1, 1, 32))
    body = "".join(
        f"cvt.{modifiers}.ue8m0x2.f32 %d{row}, %r0, %r0;" for row, modifiers in enumerate(["rz", "rp", "rp.satfinite"])
    )
    assert (run_rows("sm_120", body, x.view(np.uint32), 3)[0, :, :8] // 257).tolist() == [
        [0, 0, 0, 127, 127, 254, 255, 255],
        [0, 0, 1, 127, 128, 255, 255, 255],
        [0, 0, 1, 127, 128, 254, 254, 255],
    ]


def test_pairs_of_f32_and_maxima_of_three():
    x = np.random.default_rng(0).standard_normal((1, 4, 32), np.float32)
    body = """mov.b64 %w0, {%r0, %r1}; mov.b64 %w1, {%r2, %r3}; mul.rn.f32x2 %w0, %w0, %w1; mov.b64 {%d0, %d1}, %w0;
        max.abs.f32 %d2, %r0, %r1, %r2; min.f32 %d3, %r0, %r1, %r2;"""
    results = run_rows("sm_100", body, x.view(np.uint32), 4).view(np.float32)
    a, b, c, d = x[0]
    np.testing.assert_array_equal(results[0], [a * c, b * d, abs(x[0, :3]).max(0), x[0, :3].min(0)])
    with pytest.raises(lanescope.Error, match="`max.f32` does not exist on sm_86: it needs sm_100"):
        run_rows("sm_86", "max.f32 %d0, %r0, %r1, %r2;", x.view(np.uint32), 1)


@triton.jit
def matmul(a, b, c):
    rows, ks = tl.arange(0, 128), tl.arange(0, 32)
    x, y = tl.load(a + rows[:, None] * 32 + ks[None, :]), tl.load(b + rows[None, :] * 32 + ks[:, None])
    tl.store(c + rows[:, None] * 128 + rows[None, :], tl.dot(x, y))


@pytest.mark.parametrize(("target", "dtype"), [(75, torch.half), (86, torch.bfloat16), (120, torch.float8_e4m3fn)])
def test_a_triton_product_agrees_with_f64(target, dtype):
    torch.manual_seed(0)
    a, b, c = torch.randn(128, 32).to(dtype), torch.randn(128, 32).to(dtype), torch.zeros(128, 128)
    with lanescope.triton.simulate(target, reference=lambda a, b, **_: {"c": a.double() @ b.double().T}) as runs:
        matmul[(1,)](a, b, c)
    assert runs[0].ok and runs[0].data["arch"] == f"sm_{target}", runs[0]

"""Single instructions of sm_100, on whole images of shared and tensor memory."""

import numpy as np
import pytest
import torch
from mmasim.nv_ptx import TCGen05MMA, TCGen05MMABlockScale, isa_tcgen05mma
from test_architectures import as_tensor, hard_bits, registers, run_rows

import lanescope

SHARED_BYTES = 16384
COLUMNS = 64
# The descriptors have these in their upper halves: no swizzle, and 128 bytes between groups of eight rows.
FIELDS = 0x4008
CODES = {"f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}


def run(body, shared, tensor, blocks=1, by_all=False):
    """Runs some PTX in each cluster, on images [block, byte] and [block, lane, column]. Gives tensor memory afterwards.

    `%a` and `%b` describe the tiles at bytes 0 and 8192, as `tile` lays them out. Tensor memory starts at address 0.
    """
    group = f"cta_group::{blocks}"
    row = registers("d", 0, COLUMNS)
    each = [(f"%d{column}", f"[%tensor+{4 * column}]") for column in range(COLUMNS)]
    copies = (f"ld.global.b32 %own, [%shared+{i}]; st.shared.b32 [%at+{i}], %own;" for i in range(0, SHARED_BYTES, 512))
    synchronize = "barrier.cluster.arrive; barrier.cluster.wait;"
    ptx = f""".version 8.8
        .target sm_100a
        .entry k(.param .u64 shared, .param .u64 tensor) {{
        .shared .align 1024 .b8 image[{SHARED_BYTES}]; .shared .b64 done; .shared .b32 columns;
        .reg .b32 %d<{COLUMNS}>, %t, %block, %at, %own; .reg .b64 %shared, %tensor, %a, %b; .reg .pred %p, %first, %yes;
        ld.param.u64 %shared, [shared]; ld.param.u64 %tensor, [tensor]; mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x;
        mad.wide.u32 %shared, %block, {SHARED_BYTES}, %shared; mad.wide.u32 %shared, %t, 4, %shared;
        mad.lo.u32 %at, %block, 128, %t; mad.wide.u32 %tensor, %at, {4 * COLUMNS}, %tensor;
        mov.u32 %at, image; bfe.u32 %own, %at, 4, 14; add.u32 %own, %own, 0x800000; mov.b64 %a, {{%own, {FIELDS}}};
        add.u64 %b, %a, 512; mad.lo.u32 %at, %t, 4, %at;
        {"".join(copies)}
        setp.lt.u32 %p, %t, 32; @%p tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [columns], {COLUMNS};
        setp.eq.u32 %first, %t, 0; @%first mbarrier.init.shared.b64 [done], 1; fence.proxy.async; {synchronize}
        and.b32 %own, %t, 96; shl.b32 %own, %own, 16;
        {"".join(f"ld.global.b32 {register}, {address};" for register, address in each)}
        tcgen05.st.sync.aligned.32x32b.x64.b32 [%own], {row}; tcgen05.wait::st.sync.aligned; {synchronize}
        mov.u32 %at, %cluster_ctarank; setp.eq.and.u32 %first, %at, 0, %first; setp.eq.u32 %yes, %t, %t;
        {"" if by_all else "@!%first bra issued;"} {body}
        @%first tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64
            [done], {2**blocks - 1};
        issued: mbarrier.try_wait.parity.shared.b64 %yes, [done], 0; @!%yes bra issued;
        tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.32x32b.x64.b32 {row}, [%own]; tcgen05.wait::ld.sync.aligned;
        {"".join(f"st.global.b32 {address}, {register};" for register, address in each)}
        {synchronize} @%p tcgen05.dealloc.{group}.sync.aligned.b32 0, {COLUMNS}; }}"""
    tensor = np.ascontiguousarray(tensor).copy()
    report = lanescope.launch(ptx, len(shared), 128, [shared, tensor], cluster=blocks, checks="hazards")
    assert not report.errors, report
    return tensor


def tile(rows):
    """The 8,192 bytes of shared memory for [block, row, byte]: chunks of 16 bytes along k lie 2,048 apart."""
    rows = np.ascontiguousarray(rows).view(np.uint8)
    chunks = np.zeros((len(rows), 4, 128, 16), np.uint8)
    chunks[:, : rows.shape[2] // 16, : rows.shape[1]] = rows.reshape(*rows.shape[:2], -1, 16).transpose(0, 2, 1, 3)
    return chunks.reshape(len(rows), -1)


def packed(codes, bits):
    """Sixteen elements of so many bits at the start of each 16 bytes."""
    spread = np.unpackbits(codes.reshape(*codes.shape[:-1], -1, 16, 1), -1, bits, "little")
    dense = np.packbits(spread.reshape(*spread.shape[:-2], -1), -1, "little")
    return np.concatenate([dense, np.full((*dense.shape[:-1], 16 - 2 * bits), 0xA5, np.uint8)], -1).reshape(codes.shape)


def forms():
    names = isa_tcgen05mma.tcgen05mma_shape_and_type["Blackwell"]
    return [it for it in names + isa_tcgen05mma.tcgen05mma_block_scale_shape_and_type["Blackwell"] if "m128n8k" in it]


@pytest.mark.parametrize("name", forms())
def test_a_form_has_the_bits_of_mmasim(name):
    is_scaled = "block" in name
    rng = np.random.default_rng(0)
    words = name.split(".")
    model = (TCGen05MMABlockScale if is_scaled else TCGen05MMA)("Blackwell", name)
    ty_d, *types = words[-4:-1] if is_scaled else words[-3:]
    a, b = (hard_bits(rng, ty, (rows, model.k))[:12] for ty, rows in zip(types, (128, 8), strict=True))
    c = hard_bits(rng, ty_d, (128, 8))[:12]
    tensor = np.zeros((12, 128, COLUMNS), np.uint32)
    tensor[..., :8] = c
    if model.k == 64:
        stored = a, b = [it[..., 0::2] >> 2 | it[..., 1::2] << 2 for it in (a, b)]
        codes = [1, 1]
    else:
        widths = {"e2m1": (2, 4), "e2m3": (0, 6), "e3m2": (0, 6)}
        pairs = zip((a, b), types, strict=True)
        stored = [packed(it >> widths[ty][0], widths[ty][1]) if ty in widths else it for it, ty in pairs]
        codes = [CODES[ty] for ty in types]
    inputs = [as_tensor(a, model.a_type)[:, :, None], as_tensor(b, model.b_type)[:, None]]
    descriptor = codes[0] << 7 | codes[1] << 10 | 1 << 17 | 1 << 27
    kind = words[1]
    scales = ""
    if is_scaled:
        blocks = model.k // model.block_size
        of_a, of_b = (hard_bits(rng, words[-1], (rows, 4))[:12] for rows in (128, 32))
        tensor[..., 16:20] = np.tile(of_a.view(np.uint32).reshape(12, 4, 32).transpose(0, 2, 1), (1, 4, 1))
        tensor[..., 24:25] = np.tile(of_b.view(np.uint32), (1, 4, 1))
        inputs += [as_tensor(of_a[..., 4 - blocks :], model.s_type)[:, :, None]]
        inputs += [as_tensor(of_b[:, :8, :blocks], model.s_type)[:, None]]
        descriptor |= (words[-1] == "ue8m0") << 23 | 4 - blocks << 29
        kind = f"{kind}.block_scale.{words[2]}"
        scales = "[16], [24],"
    else:
        descriptor |= (ty_d == "f32") << 4
    inputs = [it.expand(12, 128, 8, -1).contiguous() for it in inputs]
    expected = model.dpa(*inputs[:2], as_tensor(c, model.c_type), *inputs[2:])
    body = f"tcgen05.mma.cta_group::1.{kind} [0], %a, %b, {descriptor}, {scales} %yes;"
    results = run(body, np.concatenate([tile(it) for it in stored], 1), tensor)[..., :8]
    np.testing.assert_array_equal(
        results.astype(c.dtype), expected.contiguous().view(torch.uint8).numpy().view(c.dtype)
    )


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-8, 8, shape).astype(dtype)


def halves_descriptor(m, n):
    return 1 << 4 | n // 8 << 17 | m // 16 << 24


@pytest.mark.parametrize(
    ("modifiers", "m", "place"),
    [
        ("cta_group::1", 128, lambda m, n: (0, m, n)),
        ("cta_group::1", 64, lambda m, n: (0, m // 16 * 32 + m % 16, n)),
        ("ws.cta_group::1", 64, lambda m, n: (0, n // 32 * 64 + m, n % 32)),
        ("ws.cta_group::1", 32, lambda m, n: (0, n // 16 * 32 + m, n % 16)),
        ("cta_group::2", 256, lambda m, n: (m // 128, m % 128, n)),
        ("cta_group::2", 128, lambda m, n: (m // 64, n // 32 * 64 + m % 64, n % 32)),
    ],
)
def test_each_result_lies_where_the_manual_has_it(modifiers, m, place):
    blocks = int(modifiers[-1])
    a = integers(m, 16)
    b = integers(64, 16)
    shared = np.concatenate([tile(it.reshape(blocks, -1, 16)) for it in (a, b)], 1)
    expected = integers(blocks, 128, COLUMNS, dtype=np.float32)
    results = run(
        f"tcgen05.mma.{modifiers}.kind::f16 [0], %a, %b, {halves_descriptor(m, 64)}, %yes;", shared, expected, blocks
    )
    expected[place(*np.indices((m, 64)))] += a @ b.T
    np.testing.assert_array_equal(results, expected)


def test_an_a_in_tensor_memory_with_negation_scaling_disabled_lanes_and_a_shift():
    a = integers(128, 16)
    b = integers(16, 16)
    tensor = integers(1, 128, COLUMNS, dtype=np.float32)
    tensor[0, :, 32:40] = a.view(np.float32)
    negated = halves_descriptor(128, 16) | 1 << 13
    body = f"tcgen05.mma.cta_group::1.kind::f16.ashift [0], [32], %b, {negated}, {{2, 0, -1, 0}}, %yes, 1;"
    results = run(body, np.concatenate([tile(b[None])] * 2, 1), tensor)
    lanes = np.arange(128)
    enabled = (lanes != 1) & (lanes // 32 != 2)
    tensor[0, enabled, :16] = (tensor[0, :, :16] / 2 - a @ b.T)[enabled]
    tensor[0, :, 32:40] = a.view(np.float32)[np.minimum(lanes + 1, lanes | 31)]
    np.testing.assert_array_equal(results, tensor)


@pytest.mark.parametrize(
    ("shape", "width", "row"),
    [
        ("128x256b", 8, lambda lane: lane),
        ("64x128b.warpx2::02_13", 4, lambda lane: lane % 64),
        ("64x128b.warpx2::01_23", 4, lambda lane: lane // 64 * 32 + lane % 32),
        ("32x128b.warpx4", 4, lambda lane: lane % 32),
    ],
)
def test_a_copy_gives_each_lane_its_row(shape, width, row):
    rows = np.arange(1, 1025, dtype=np.uint32).reshape(1, 128, 8)
    expected = np.zeros((1, 128, COLUMNS), np.uint32)
    results = run(f"tcgen05.cp.cta_group::1.{shape} [4], %a;", np.concatenate([tile(rows)] * 2, 1), expected)
    expected[0, :, 4 : 4 + width] = rows[0, row(np.arange(128)), :width]
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize(("format", "bits", "padding"), [("b4x16_p64", 4, 2), ("b6x16_p32", 6, 0)])
def test_a_copy_widens_packed_elements(format, bits, padding):
    codes = np.random.default_rng(0).integers(0, 2**bits, (1, 128, 16), np.uint8)
    shared = np.concatenate([tile(packed(codes, bits))] * 2, 1)
    tensor = np.zeros((1, 128, COLUMNS), np.uint32)
    results = run(f"tcgen05.cp.cta_group::1.128x128b.b8x16.{format} [0], %a;", shared, tensor)
    np.testing.assert_array_equal(results.view(np.uint8)[..., :16], codes << padding)


@pytest.mark.parametrize(
    ("shape", "count", "place"),
    [
        ("16x64b.x2", 2, lambda t, r: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r)),
        ("16x128b.x2", 4, lambda t, r: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4)),
        ("16x256b.x2", 8, lambda t, r: (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8)),
        ("16x32bx2.x2", 2, lambda t, r: (t % 16, r + t // 16 * 5)),
    ],
)
def test_a_load_gives_each_thread_its_columns(shape, count, place):
    tensor = np.arange(128 * COLUMNS, dtype=np.uint32).reshape(1, 128, -1)
    vector = registers("d", 0, count)
    body = f"""tcgen05.ld.sync.aligned.{shape}.b32 {vector}, [%own+0x100001]{", 5" if "bx2" in shape else ""};
        tcgen05.wait::ld.sync.aligned; tcgen05.st.sync.aligned.32x32b.x{count}.b32 [%own+32], {vector};"""
    results = run(body, np.zeros((1, SHARED_BYTES), np.uint8), tensor, by_all=True)
    threads, positions = np.indices((128, count))
    lanes, columns = place(threads % 32, positions)
    np.testing.assert_array_equal(
        results[0, :, 32 : 32 + count], tensor[0, threads // 32 * 32 + 16 + lanes, 1 + columns]
    )


def through_shared(instruction, matrix, outputs):
    """Runs an `ldmatrix` on 32 rows of 16 bytes, and gives [register, lane, byte]."""
    stores = "".join(f"st.shared.b32 [%b+{4 * word}], %r{word};" for word in range(4))
    body = f""".shared .align 16 .b8 rows[512]; mov.u32 %b, rows; mad.lo.u32 %b, %t, 16, %b;
        {stores} bar.sync 0; {instruction}"""
    return run_rows("sm_120", body, matrix.view(np.uint32).T[None], outputs).view(np.uint8).reshape(outputs, 32, 4)


@pytest.mark.parametrize(("format", "bits"), [("b8", 8), ("b8x16.b4x16_p64", 4), ("b8x16.b6x16_p32", 6)])
def test_matrices_of_bytes_and_of_narrower_elements(format, bits):
    codes = np.random.default_rng(0).integers(0, 2**bits, (32, 16), np.uint8)
    register, lane, byte = np.indices((4, 32, 4))
    operands = f"shared.{format} {registers('d', 0, 4)}, [%b];"
    columns = through_shared(f"ldmatrix.sync.aligned.m16n16.x2.trans.{operands}", packed(codes, bits), 4)
    np.testing.assert_array_equal(
        columns, codes[register // 2 * 16 + lane % 4 * 4 + byte, lane // 4 + register % 2 * 8]
    )
    if bits < 8:
        rows = through_shared(f"ldmatrix.sync.aligned.m8n16.x4.{operands}", packed(codes, bits), 4)
        np.testing.assert_array_equal(rows, codes[register * 8 + lane // 4, lane % 4 * 4 + byte])


def test_the_scalar_instructions_of_sm_100():
    x = np.random.default_rng(0).standard_normal((1, 2, 32), np.float32)
    body = """.shared .align 8 .b8 bytes[256]; mov.u32 %b, bytes; mad.lo.u32 %b, %t, 8, %b;
        st.shared.v2.b32 [%b], {%r0, %r1};
        bar.sync 0; st.bulk.shared::cta [bytes], 128, 0; bar.sync 0; ld.shared.b32 %d0, [%b];
        redux.sync.max.abs.NaN.f32 %d1, %r0, -1; redux.sync.min.f32 %d2, %r0, -1;
        cvt.rn.f16.f32 %h, %r0; add.rn.f32.f16 %d3, %h, %r1;"""
    results = run_rows("sm_100", body, x.view(np.uint32), 4).view(np.float32)[0]
    a, b = x[0]
    expected = [np.where(np.arange(32) < 16, 0, a), abs(a).max(), a.min(), a.astype(np.float16) + b]
    np.testing.assert_array_equal(results, np.broadcast_arrays(*expected))


@pytest.mark.parametrize("requests", [0, 1, 9])
def test_each_block_is_either_started_or_cancelled(requests):
    ptx = f""".version 8.8
        .target sm_100
        .entry k(.param .u64 out) {{
        .shared .align 16 .b8 answer[16]; .shared .b64 done;
        .reg .b32 %own, %tile, %turn, %parity; .reg .b64 %out, %at; .reg .b128 %answer; .reg .pred %p;
        ld.param.u64 %out, [out]; mov.u32 %own, %ctaid.x; mov.u32 %tile, %own; mov.u32 %turn, 0;
        mbarrier.init.shared.b64 [done], 1;
        work: mad.wide.u32 %at, %tile, 32, %out; st.global.v8.b32 [%at], {{%own, 0, 0, 0, 0, 0, 0, %turn}};
        setp.eq.u32 %p, %turn, {requests}; @%p ret;
        mbarrier.arrive.expect_tx.shared.b64 _, [done], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [answer], [done];
        and.b32 %parity, %turn, 1; add.u32 %turn, %turn, 1;
        wait: mbarrier.try_wait.parity.shared.b64 %p, [done], %parity; @!%p bra wait;
        ld.shared.b128 %answer, [answer]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %answer; @!%p ret;
        clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %tile, %answer; bra work; }}"""
    out = np.full((8, 8), -1, np.int32)
    report = lanescope.launch(ptx, 8, 1, [out], arch="sm_100")
    assert report.ok and (out[:, 0] + out[:, 7]).tolist() == list(range(8)) and out[:, 7].max() == min(requests, 2), (
        report
    )


@pytest.mark.parametrize(("dtype", "bits"), [("u4_padded", 4), ("u6_padded", 6)])
def test_a_tensor_map_spreads_packed_elements_and_packs_them_again(dtype, bits):
    codes = np.random.default_rng(0).integers(0, 2**bits, (4, 128), np.uint8)
    spread = packed(codes, bits).reshape(4, 8, 16)
    source = np.ascontiguousarray(spread[..., : 2 * bits]).reshape(4, -1)
    again = np.zeros((4, 96), np.uint8)
    ptx = f""".version 8.8
        .target sm_120a
        .entry k(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128], .param .u64 bytes) {{
        .shared .align 128 .b8 loaded[512]; .shared .align 128 .b8 stored[512]; .shared .b64 done;
        .reg .b32 %t, %at, %r<4>; .reg .b64 %map, %bytes; .reg .pred %p, %first;
        mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0;
        ld.param.u64 %bytes, [bytes]; mad.wide.u32 %bytes, %t, 16, %bytes;
        mov.u32 %at, stored; mad.lo.u32 %at, %t, 16, %at;
        ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%bytes]; st.shared.v4.b32 [%at], {{%r0, %r1, %r2, %r3}};
        @%first mbarrier.init.shared.b64 [done], 1; fence.proxy.async; bar.sync 0; @!%first bra wait;
        mbarrier.arrive.expect_tx.shared.b64 _, [done], {source.size}; mov.u64 %map, from; cvta.param.u64 %map, %map;
        cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [loaded], [%map, {{0, 0}}], [done];
        mov.u64 %map, to; cvta.param.u64 %map, %map;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {{0, 0}}], [stored];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
        wait: mbarrier.try_wait.parity.shared.b64 %p, [done], 0; @!%p bra wait;
        mov.u32 %at, loaded; mad.lo.u32 %at, %t, 16, %at;
        ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%at]; st.global.v4.b32 [%bytes], {{%r0, %r1, %r2, %r3}}; }}"""
    maps = [
        lanescope.TensorMap(torch.from_numpy(it).clone(), dtype=ty, box=[128, 4])
        for it, ty in [(source, dtype), (again, "u6_padded")]
    ]
    exchanged = codes.copy()
    lanescope.launch(ptx, 1, 32, [*maps, exchanged], checks="none")
    np.testing.assert_array_equal(exchanged.reshape(4, 8, 16)[..., : 2 * bits], spread[..., : 2 * bits])
    np.testing.assert_array_equal(maps[1].array.numpy().reshape(4, 8, 12), packed(codes, 6).reshape(4, 8, 16)[..., :12])

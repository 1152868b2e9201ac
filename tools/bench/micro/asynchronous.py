"""Microbenchmarks of `wgmma`, the copy engine, `mbarrier`s and clusters. Every wait gives up after some tries."""

from collections.abc import Iterator

from kernel import Bench, repeat

ACCUMULATORS = "{" + ", ".join(f"%x{i}" for i in range(64)) + "}"
COLUMNS = 128
BARRIERS = 32768
SHARED = BARRIERS + 16
# %u0 is the address of two barriers for one arrival each, and %p holds in one lane of each warp.
SETUP = f"""add.u32 %u0, %tile, {BARRIERS}; elect.sync _|%p, -1;
setp.eq.u32 %again, %t, 0;
@%again mbarrier.init.shared.b64 [%u0], 1; @%again mbarrier.init.shared.b64 [%u0+8], 1;
bar.sync 0;"""
MAP = "mov.u64 %at, map; cvta.param.u64 %at, %at;"
TENSOR_LOAD = "@%p cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def wait(barrier: str) -> str:
    return f"""{{ .reg .pred %done, %more; .reg .b32 %tries, %parity; mov.u32 %tries, 0; and.b32 %parity, %trip, 1;
retry: mbarrier.try_wait.parity.shared.b64 %done, [{barrier}], %parity;
@%done bra passed; add.u32 %tries, %tries, 1; setp.lt.u32 %more, %tries, 100; @%more bra retry; trap;
passed: }}"""


def products() -> Iterator[Bench]:
    # Both operands are K-major, with the 128-byte swizzle.
    setup = "bfe.u32 %u0, %tile, 4, 14; mov.b64 %at, {%u0, 0x40000040};"
    wgmma = f"wgmma.mma_async.sync.aligned.m64n{COLUMNS}k16.f32.f16.f16 {ACCUMULATORS}, %at, %at, 1, 1, 1, 0, 0;"
    end = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    for count in [1, 17]:
        body = f"wgmma.fence.sync.aligned;\n{repeat(wgmma, count)}\n{end}"
        yield Bench(f"wgmma-{count}", body, warps=4, setup=setup, target="sm_90a")
    for columns in [32, 64]:
        for source, a in [("shared", "%at"), ("registers", "{%y, %z, %y, %z}")]:
            sums = ", ".join(f"%x{i}" for i in range(columns // 2))
            majors = "0, 0" if source == "shared" else "0"
            narrow = (
                f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{sums}}}, {a}, %at, 1, 1, 1, {majors};"
            )
            for count, warps in [(1, 4), (17, 4), (17, 8)]:
                body = f"wgmma.fence.sync.aligned;\n{repeat(narrow, count)}\n{end}"
                yield Bench(
                    f"wgmma-{columns}-{source}-{count}-{warps}-warps", body, 1, 32, warps, setup=setup, target="sm_90a"
                )
    # The second warpgroup does something else meanwhile.
    others = {
        "float": repeat("fma.rn.f32 X, X, %y, %z;", 1024, 8),
        "loads": "mad.lo.u32 %s, %lane, 16, %tile;" + repeat("ld.volatile.shared.v4.u32 V, [%s];", 48, 8),
    }
    for name, other in others.items():
        body = f"wgmma.fence.sync.aligned;\n{repeat(wgmma, 17)}\n{end}\nbra both;\nother:\n{other}\nboth:"
        roles = f"{setup} shr.u32 %u1, %t, 7; shfl.sync.idx.b32 %u1, %u1, 0, 31, -1; setp.ne.u32 %p, %u1, 0;"
        yield Bench(f"wgmma-beside-{name}", f"@%p bra.uni other;\n{body}", 1, 32, 8, setup=roles, target="sm_90a")


def copy(name: str, body: str, box: tuple[int, int], trips: int = 64) -> Bench:
    return Bench(name, body, trips=trips, setup=SETUP + MAP, box=box, data=1 << 16, shared=SHARED)


def loads(copies: str, size: int) -> str:
    return f"@%p mbarrier.arrive.expect_tx.shared.b64 _, [%u0], {size};\n{copies}\n{wait('%u0')}"


def copies() -> Iterator[Bench]:
    load = f"{TENSOR_LOAD} [%tile+AT], [%at, {{0, 0}}], [%u0];"
    for count in [1, 17]:
        yield copy(f"tensor-load-{count}", loads(repeat(load, count, stride=128), 128 * count), (32, 1))
    for words in [4, 32]:
        yield copy(f"tensor-load-rows-of-{4 * words}", loads(repeat(load, 1), 1024 * words), (words, 256))
    yield copy("first-tensor-load", loads(repeat(load, 1), 128), (32, 1), trips=1)
    plain = "@%p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%data], 128, [%u0];"
    yield copy("first-bulk-load", loads(plain, 128), (32, 1), trips=1)
    store = "@%p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%at, {0, 0}], [%tile];"
    for name, read in [("read", ".read"), ("complete", "")]:
        body = f"{store} cp.async.bulk.commit_group; cp.async.bulk.wait_group{read} 0;"
        yield copy(f"tensor-store-{name}", body, (32, 1))


def barriers() -> Iterator[Bench]:
    arrive = "@%p mbarrier.arrive.shared.b64 _, [{}];"
    first = f"{arrive.format('%u0')}\n{wait('%u0+8')}"
    second = f"{wait('%u0')}\n{arrive.format('%u0+8')}"
    body = f"setp.ge.u32 %again, %t, 32; @%again bra second;\n{first}\nbra both;\nsecond: {second}\nboth:"
    yield Bench("mbarrier-to-and-fro", body, 2, warps=2, setup=SETUP, shared=SHARED)
    for name, order in [("relaxed", ".relaxed"), ("releasing", "")]:
        body = repeat(f"barrier.cluster.arrive{order}.aligned; barrier.cluster.wait.aligned;", 8)
        yield Bench(f"cluster-barrier-{name}", body, 8, blocks=2, cluster=2)
    both = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
    setup = "mov.u32 %u1, %cluster_ctarank; xor.b32 %u1, %u1, 1; mapa.shared::cluster.u32 %u0, %tile, %u1;"
    for count in [1, 33]:
        chain = repeat("ld.volatile.shared::cluster.u32 %x0, [%u0]; mad.lo.u32 %u0, %x0, %zero, %u0;", count)
        yield Bench(f"peer-loads-{count}", f"{both}\n{chain}\n{both}", blocks=2, cluster=2, setup=setup)
    yield Bench("fence-proxy", repeat("fence.proxy.async.shared::cta; add.u32 %x0, %x0, %z;", 8), 8)


def benches() -> Iterator[Bench]:
    yield from products()
    yield from copies()
    yield from barriers()

"""Microbenchmarks of `wgmma`, the copy engine, `mbarrier`s and clusters. Every wait gives up after some tries."""

from collections.abc import Iterator

from arithmetic import registers
from kernel import Bench, repeat

ACCUMULATORS = registers(0, 64)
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


def group(wgmma: str, count: int) -> str:
    """A group of `wgmma`s, from its fence to its wait."""
    end = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    return f"wgmma.fence.sync.aligned;\n{repeat(wgmma, count)}\n{end}"


def products() -> Iterator[Bench]:
    # Both operands are K-major, with the 128-byte swizzle.
    setup = "bfe.u32 %u0, %tile, 4, 14; mov.b64 %at, {%u0, 0x40000040};"
    wgmma = f"wgmma.mma_async.sync.aligned.m64n{COLUMNS}k16.f32.f16.f16 {ACCUMULATORS}, %at, %at, 1, 1, 1, 0, 0;"
    for count in [1, 17]:
        body = group(wgmma, count)
        yield Bench(f"wgmma-{count}", body, warps=4, setup=setup, target="sm_90a")
    for columns in [32, 64]:
        for source, a in [("shared", "%at"), ("registers", "{%y, %z, %y, %z}")]:
            sums = registers(0, columns // 2)
            majors = "0, 0" if source == "shared" else "0"
            narrow = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {sums}, {a}, %at, 1, 1, 1, {majors};"
            for count, warps in [(1, 4), (17, 4), (17, 8)]:
                body = group(narrow, count)
                yield Bench(
                    f"wgmma-{columns}-{source}-{count}-{warps}-warps", body, 1, 32, warps, setup=setup, target="sm_90a"
                )
    # The second warpgroup does something else meanwhile.
    others = {
        "float": repeat("fma.rn.f32 X, X, %y, %z;", 1024, 8),
        # Only the low halves are used, so these are multiplications of 32 bits.
        "multiply": repeat("cvt.u32.u64 %u2, W; mul.wide.u32 W, %u2, %y;", 512, 8),
        "loads": "mad.lo.u32 %s, %lane, 16, %tile;" + repeat("ld.volatile.shared.v4.u32 V, [%s];", 48, 8),
    }
    for name, other in others.items():
        body = f"{group(wgmma, 17)}\nbra both;\nother:\n{other}\nboth:"
        roles = f"{setup} shr.u32 %u1, %t, 7; shfl.sync.idx.b32 %u1, %u1, 0, 31, -1; setp.ne.u32 %p, %u1, 0;"
        if name == "multiply":
            yield Bench("multiply-without-wgmma", other, 512, 32, 4)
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


def queued_copies() -> Iterator[Bench]:
    """Each `cp.async` has 16 lines. A long chain of arithmetic follows, which hides all but the warps' own wait."""
    setup = "shr.u32 %u0, %t, 1; and.b32 %u1, %t, 1; mad.wide.u32 %at, %u0, 512, %data; "
    setup += "mad.wide.u32 %at, %u1, 16, %at; mad.lo.u32 %s, %t, 16, %tile; setp.eq.u32 %p, %zero, 0;"
    chain = repeat("fma.rn.f32 X, X, %y, %z;", 256) + "xor.b32 %sum, %sum, %x0; cp.async.wait_group 1;"
    for count in [1, 2, 4, 8]:
        copies = repeat("cp.async.cg.shared.global [%s+#*2048], [%at+AT], 16;", count, stride=32)
        waits = {
            "queued": f"{copies} cp.async.commit_group; bar.red.popc.u32 %x0, 0, %p;",
            "overtaken": f"{copies} cp.async.commit_group; ld.volatile.shared.u32 %x0, [%tile+32000];",
            # The branch of a loop, here of one trip, waits until the copies have read their registers.
            "released": f"""mov.u32 %x0, 0; inner: .pragma "nounroll"; mad.wide.u32 %at, %zero, %x0, %at; {copies}
cp.async.commit_group; add.u32 %x0, %x0, 1; setp.le.u32 %p, %x0, %zero; @%p bra inner;""",
        }
        for name, body in waits.items():
            yield Bench(f"{name}-copies-{count}", f"{body}\n{chain}", warps=4, setup=setup, data=1 << 16)


def made_maps() -> Iterator[Bench]:
    """What a kernel does to use a tensor map of its own making."""
    publish = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
    publish += "[%data], [%tile], 128;"
    acquire = "fence.proxy.tensormap::generic.acquire.gpu [%data], 128;"
    for name, body in [("publish", publish), ("publish-and-acquire", publish + acquire)]:
        yield Bench(f"map-{name}", body, trips=16, target="sm_90a")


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
    yield from queued_copies()
    yield from made_maps()
    yield from barriers()

"""Shared memory, the caches, DRAM, and the launching of blocks."""

from collections.abc import Iterator
from dataclasses import replace

from arithmetic import INSTRUCTIONS, product
from kernel import MULTIPROCESSORS, Bench, repeat

MIB = 1 << 20
MATRIX = "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
# For a bare kernel: %at is the thread's 16 bytes of the data.
ADDRESS = (
    "ld.param.u64 %data, [data];\nmov.u32 %t, %tid.x;\nmov.u32 %b, %ctaid.x;\nmov.u32 %x9, %ntid.x;\n"
    "mad.lo.u32 %t, %b, %x9, %t;\nmad.wide.u32 %at, %t, 16, %data;\n"
)
FOLD = "lop3.b32 %sum, %sum, %x0, %x1, 0x96; lop3.b32 %sum, %sum, %x2, %x3, 0x96;"
UNLIKELY_STORE = "setp.eq.u32 %p, %x0, 123456789;\n@%p st.global.u32 [%at], %t;"
KEEP_ADDRESS = f"cvt.u32.u64 %x0, %at;\n{UNLIKELY_STORE}"


def in_tile(stride: int) -> str:
    return f"mad.lo.u32 %s, %lane, {stride}, %tile;"


def in_rows(row: int, width: int, pitch: int = 2048) -> str:
    """Each thread has `width` bytes of a row of `row` bytes."""
    lanes = row // width
    return (
        f"div.u32 %u0, %t, {lanes}; rem.u32 %u1, %t, {lanes}; mad.wide.u32 %at, %u0, {pitch}, %data; "
        f"mad.wide.u32 %at, %u1, {width}, %at; mad.lo.u32 %s, %t, {width}, %tile;"
    )


def shared() -> Iterator[Bench]:
    clear = "st.shared.v4.u32 [%s], {%zero, %zero, %zero, %zero}; bar.sync 0;"
    loads = {"b32": "ld.volatile.shared.u32 X", "v4": "ld.volatile.shared.v4.u32 V", "matrix": f"{MATRIX} V"}
    for name, stride in [("b32", 4), ("b32", 128), ("v4", 16), ("matrix", 16), ("matrix", 128)]:
        last = "%x0" if name == "b32" else "%x3"
        chase = repeat(f"{loads[name]}, [%s]; add.u32 %s, %s, {last};", 32)
        yield Bench(
            f"shared-{name}-{stride}-latency", chase, 32, setup=in_tile(max(stride, 16)) + clear + in_tile(stride)
        )
        use = "xor.b32 %sum, %sum, %x#;" if name == "b32" else ""
        body = "add.u32 %s, %s, %zero;\n" + repeat(f"{loads[name]}, [%s+AT]; {use}", 16, 16, 1024)
        for warps in [1, 2, 16]:
            yield Bench(f"shared-{name}-{stride}-{warps}-warps", body, 16, 256, warps, setup=in_tile(stride))
    # An address that might be global keeps `ptxas` from using a shared load.
    generic = "cvt.u64.u32 %at, %s; cvta.shared.u64 %at, %at; setp.eq.u32 %p, %zero, 0; selp.b64 %at, %at, %data, %p;"
    chase = repeat("ld.u32 X, [%at]; mad.wide.u32 %at, X, 1, %at;", 32)
    yield Bench("generic-latency", chase, 32, setup=in_tile(16) + clear + in_tile(4) + generic)
    body = "mad.wide.u32 %to, %zero, %trip, %at;\n" + repeat("ld.u32 X, [%to+AT]; xor.b32 %sum, %sum, X;", 16, 16, 1024)
    for warps in [1, 16]:
        yield Bench(f"generic-{warps}-warps", body, 16, 256, warps, setup=in_tile(4) + generic)
    stores = {"b32": ("st.volatile.shared.u32 [%s+AT], %t;", 4), "v4": ("st.volatile.shared.v4.u32 [%s+AT], V;", 16)}
    stores["atomic"] = ("red.shared.max.u32 [%s+AT], %t;", 4)
    for name, (text, stride) in stores.items():
        for warps in [1, 16]:
            yield Bench(
                f"shared-store-{name}-{warps}-warps", repeat(text, 32, 1, 512), 32, 128, warps, setup=in_tile(stride)
            )
    # In a loop of one store, the sum has to stay in the register that the store reads.
    again = 'mov.u32 %u0, 0;\ninner:\n.pragma "nounroll";\nst.volatile.shared.u32 [%s], %u0; add.u32 %u0, %u0, 1;'
    yield Bench("shared-store-again", f"{again} setp.lt.u32 %p, %u0, %trips; @%p bra inner;", 64, setup=in_tile(4))
    yield Bench("shared-atomic-latency", repeat("atom.shared.max.u32 X, [%s], X;", 32), 32, setup=in_tile(4))

    # The requests that still wait in the queue overlap the chain that follows them.
    chain = (
        'mov.u32 %u0, 0;\ninner:\n.pragma "nounroll";\n'
        + repeat(INSTRUCTIONS["float"].replace("X", "%x63"), 128)
        + "\nadd.u32 %u0, %u0, %z; setp.lt.u32 %p, %u0, 48; @%p bra inner;"
    )
    for count, warps in [(0, 1), (48, 1), (48, 4), (48, 8)]:
        body = (
            repeat("ld.volatile.shared.u32 X, [%s];", count, 48) + chain + repeat("xor.b32 %sum, %sum, X;", count, 48)
        )
        body += "bar.sync 0;"
        yield Bench(f"queue-{count}-{warps}-warps", body, 1, 16, warps, setup=in_tile(128))

    # These measure whether loads and products overlap when neither waits for the other.
    for warps in [4, 16]:
        steps = [f"{MATRIX} {{%x56, %x57, %x58, %x59}}, [%s+{512 * i}]; xor.b32 %sum, %sum, %x56;" for i in range(16)]
        body = "\n".join(
            f"{step}\n{product('f16', 2 * i % 8)}\n{product('f16', (2 * i + 1) % 8)}" for i, step in enumerate(steps)
        )
        yield Bench(
            f"matrix-beside-mma-{warps}-warps", "add.u32 %s, %s, %zero;\n" + body, 16, 128, warps, setup=in_tile(16)
        )


def broadcasts() -> Iterator[Bench]:
    """Loads whose lanes share addresses, and accesses to local memory."""
    for lanes in [32, 16, 2]:
        setup = f"div.u32 %u0, %lane, {lanes}; mad.lo.u32 %s, %u0, 16, %tile; mad.wide.u32 %at, %u0, 16, %data;"
        body = "add.u32 %s, %s, %zero;\n" + repeat("ld.volatile.shared.v4.u32 V, [%s+AT];", 16, 16, 1024)
        yield Bench(f"shared-v4-for-{lanes}-lanes", body, 16, 64, 16, setup=setup)
        for name, load in [("b32", "u32 X, [%to+AT]; xor.b32 %sum, %sum, X;"), ("v4", f"v4.u32 V, [%to+AT]; {FOLD}")]:
            body = "mad.wide.u32 %to, %zero, %trip, %at;\n" + repeat(f"ld.global.ca.{load}", 8, 1, 256)
            yield Bench(f"l1-{name}-for-{lanes}-lanes", body, 8, 64, 16, setup=setup)
    setup = ".local .align 4 .b8 own[64]; mov.u64 %at, own; mad.wide.u32 %at, %t, %zero, %at;"
    load = "ld.local.u32 X, [%to+AT]; xor.b32 %sum, %sum, X;"
    for name, access in [("load", load), ("store", "st.local.u32 [%to+AT], %trip;")]:
        body = "mad.wide.u32 %to, %zero, %trip, %at;\n" + repeat(access, 8, 8, 4) + "ld.local.u32 %x9, [%at+60];"
        yield Bench(f"local-{name}-16-warps", body, 8, 64, 16, setup=setup)


def latencies() -> Iterator[Bench]:
    def chase(name: str, load: str, width: int, step: int, trips: int = 16, blocks: int = 1) -> Bench:
        setup = f"mad.lo.u32 %u0, %b, 32, %t; mad.wide.u32 %at, %u0, {width}, %data; {in_tile(16)}"
        body = repeat(f"{load} mad.lo.u32 %u0, %x0, %zero, {step}; mad.wide.u32 %at, %u0, 1, %at;", 16)
        return Bench(name, body, 16, trips, 1, blocks, setup, data=4096 + 16 * trips * step)

    word = "ld.global.cg.u32 X, [%at];"
    vector = "ld.global.cg.v4.u32 V, [%at]; lop3.b32 %x0, %x0, %x1, %x3, 0x96;"
    yield chase("l1-latency", "ld.global.ca.u32 X, [%at];", 4, 0, trips=128)
    own_word = "st.global.u32 [%at], %t; mad.wide.u32 %to, %zero, 4, %at; ld.global.ca.u32 X, [%to];"
    yield chase("l1-after-store-latency", own_word, 4, 4224)
    yield chase("l2-latency", word, 4, 4224)
    yield chase("l2-wide-latency", vector, 16, 4224)
    yield chase("l2-scattered-latency", word, 128, 4224)
    for blocks in [4, 8, 32, MULTIPROCESSORS]:
        yield chase(f"l2-latency-on-{blocks}", word, 4, 128 * blocks, blocks=blocks)
        yield chase(f"l2-common-latency-on-{blocks}", word, 0, 4224, blocks=blocks)
    yield chase("dram-latency", word, 4, 128 * MULTIPROCESSORS, blocks=MULTIPROCESSORS, trips=768)
    yield chase("atomic-latency", "atom.global.max.u32 X, [%at], %zero;", 4, 4224)
    wait = "cp.async.commit_group; cp.async.wait_group 0;"
    yield chase("copy-latency", f"cp.async.cg.shared.global [%s], [%at], 16; {wait} mov.u32 X, %zero;", 16, 4224)
    yield Bench("fence", repeat("st.global.u32 [%data+AT], %t; fence.acq_rel.gpu;", 16, stride=128), 16, 8)
    yield Bench("fence-block", repeat("st.shared.u32 [%tile+AT], %t; fence.acq_rel.cta;", 16, stride=128), 16, 32)
    for name, lanes in [("constant", "%zero"), ("constant-scattered", "%lane")]:
        setup = f"mov.u64 %at, table; mad.wide.u32 %at, {lanes}, 4, %at; mad.wide.u32 %at, %t, %zero, %at;"
        yield Bench(
            f"{name}-latency", repeat("ld.const.u32 X, [%at]; mad.wide.u32 %at, X, 1, %at;", 32), 32, setup=setup
        )
    setup = "mov.u64 %at, table; mad.wide.u32 %at, %t, %zero, %at;"
    for bits, value in [(32, "X"), (64, "W")]:
        loads = repeat(f"ld.const.u{bits} {value}, [%at+AT];", 8, 8, 16)
        sums = repeat(f"cvt.u32.u{bits} %u0, {value}; xor.b32 %sum, %sum, %u0;", 8, 8)
        if bits == 64:
            sums += repeat("mov.b64 {%u0, %u1}, W; xor.b32 %sum, %sum, %u1;", 8, 8)
        body = f"{loads}{sums} mad.wide.u32 %at, %sum, 1, %at;"
        yield Bench(f"constant-{bits}-interval", body, 8, warps=32, setup=setup)
    local_array = ".local .align 4 .b8 own[256]; mov.u64 %at, own; mad.wide.u32 %at, %t, %zero, %at;"
    swap = "st.local.u32 [%at], %zero; mad.wide.u32 %to, %zero, 4, %at; "
    swap += "ld.local.u32 X, [%to]; mad.wide.u32 %at, X, 1, %at;"
    yield Bench("local-latency", repeat(swap, 16), 16, setup=local_array)


def rates() -> Iterator[Bench]:
    def sweep(name: str, text: str, width: int, row: int, blocks: int = 1, warps: int = 16, more: str = "") -> Bench:
        """Each trip has eight accesses, and moves on through 4 MiB, where each block starts at a place of its own."""
        size = 32 * warps * width // row * 1024
        moves = f"add.u32 %u2, %b, %trip; mul.lo.u32 %u2, %u2, {size}; and.b32 %u2, %u2, {4 * MIB - 1}; "
        body = (
            moves
            + "mad.wide.u32 %to, %u2, 1, %at;\n"
            + "\n".join(
                text.replace("X", f"%x{i}").replace("AT", str(128 * i)).replace("TO", str(8192 * i)) for i in range(8)
            )
        )
        return Bench(name, body + more, 8, 64, warps, blocks, in_rows(row, width, 1024), data=4 * MIB, shared=65536)

    word = "ld.global.{}.u32 X, [%to+AT]; xor.b32 %sum, %sum, X;"
    vector = "ld.global.cg.v4.u32 {%x0, %x1, %x2, %x3}, [%to+AT]; " + FOLD
    copy = "cp.async.cg.shared.global [%s+TO], [%to+AT], 16;"
    wait = "\ncp.async.commit_group; cp.async.wait_group 2;"
    accesses = {
        "load-4": (word.format("cg"), 4, [128, 32, 4]),
        "load-16": (vector, 16, [128, 32]),
        "store-4": ("st.global.u32 [%to+AT], %t;", 4, [128, 32, 16, 4]),
        "store-8": ("st.global.v2.u32 [%to+AT], {%t, %y};", 8, [32]),
        "store-16": ("st.global.v4.u32 [%to+AT], {%x0, %x1, %x2, %x3};", 16, [128, 64]),
        "copy-16": (copy, 16, [128, 64, 32]),
        "copy-4": ("cp.async.ca.shared.global [%s+TO], [%to+AT], 4;", 4, [128]),
        "reduce-4": ("red.global.add.f32 [%to+AT], %zero;", 4, [128]),
    }
    for name, (text, width, rows) in accesses.items():
        more = wait if name.startswith("copy") else ""
        for row in rows:
            yield sweep(f"{name}-rows-of-{row}", text, width, row, more=more)
        if name in ["load-16", "store-16", "copy-16"]:
            for blocks in [16, 33, 50, MULTIPROCESSORS // 2, 88, 110, MULTIPROCESSORS]:
                yield sweep(f"{name}-on-{blocks}", text, width, 128, blocks, more=more)
    for row, pitch in [(128, 144), (128, 160), (64, 80)]:
        padded = sweep(f"copy-16-rows-of-{row}-into-{pitch}", copy, 16, row, more=wait)
        setup = f"{padded.setup} mad.lo.u32 %s, %u0, {pitch}, %tile; mad.lo.u32 %s, %u1, 16, %s;"
        yield replace(padded, setup=setup, shared=100 << 10)
    yield sweep("copy-16-alone", copy, 16, 128, warps=1, more=wait)
    loads = repeat(f"{MATRIX} V, [%s+AT]; xor.b32 %sum, %sum, %x0;", 16, 1, 512)
    yield sweep("copy-beside-matrix", copy, 16, 128, more=f"{wait} add.u32 %s, %s, %zero;\n{loads}")
    generic = repeat("ld.u32 %u3, [%wy+AT]; xor.b32 %sum, %sum, %u3;", 32, 1, 128)
    beside = sweep("copy-beside-generic", copy, 16, 128, more=f"{wait} mad.wide.u32 %wy, %zero, %trip, %wy; {generic}")
    address = "mad.lo.u32 %u3, %lane, 4, %tile; cvt.u64.u32 %wy, %u3; cvta.shared.u64 %wy, %wy; "
    yield replace(beside, setup=f"{beside.setup} {address} setp.eq.u32 %p, %zero, 0; selp.b64 %wy, %wy, %data, %p;")
    store = "st.global.v4.u32 [%to+AT], {%x4, %x5, %x6, %x7};"
    yield sweep(
        "store-beside-matrix", store, 16, 128, more=f"add.u32 %s, %s, %zero;\n{loads}\n{loads.replace('+', '+8192+')}"
    )
    # After its copies, each warp has four rounds of loads that depend on each other.
    rounds = repeat(f"{MATRIX} V, [%u3+AT];", 4, 4, 512)
    rounds += "lop3.b32 %u4, %x0, %x4, %x8, 0x96; xor.b32 %u4, %u4, %x12; mad.lo.u32 %u3, %u4, %zero, %u3;\n"
    for row, pitch in [(128, 128), (64, 64), (64, 80)]:
        more = f"\ncp.async.commit_group; {4 * rounds} cp.async.wait_group 1; bar.sync 0;"
        stage = sweep(f"copy-before-matrix-{pitch}", copy, 16, row, warps=8, more=more)
        setup = f"{stage.setup} mad.lo.u32 %s, %u0, {pitch}, %tile; mad.lo.u32 %s, %u1, 16, %s;"
        yield replace(stage, setup=f"{setup} mad.lo.u32 %u3, %lane, 16, %tile;")
    body = "mad.wide.u32 %to, %zero, %trip, %at;\n" + repeat(word.format("ca"), 8, 8, 128)
    for row in [128, 32, 4]:
        setup = in_rows(row, 4, 1152).replace("%t,", "%lane,")
        yield Bench(f"l1-rows-of-{row}", body, 8, 64, 16, setup=setup, data=MIB)
    # In these, the rows lie in different banks.
    yield Bench(
        "l1-shifted", body, 8, 64, 16, setup="mad.wide.u32 %at, %lane, 4, %data; add.u64 %at, %at, 4;", data=MIB
    )
    for row, pitch in [(4, 132), (4, 160), (4, 1028), (4, 1156), (16, 1168), (32, 1056), (32, 1184), (64, 1216)]:
        setup = in_rows(row, 4, pitch).replace("%t,", "%lane,")
        yield Bench(f"l1-rows-of-{row}-at-{pitch}", body, 8, 64, 16, setup=setup, data=MIB)
    # An address that might differ between lanes keeps `ptxas` from adding within the warp first.
    setup = "setp.eq.u32 %p, %lane, %zero; mad.wide.u32 %at, %t, %zero, %data;"
    yield Bench("reduce-one-word", repeat("@%p red.global.add.u32 [%at], %y;", 8), 8, 16, 4, MULTIPROCESSORS, setup)


def bare(name: str, body: str, warps: int = 1, blocks: int = 1, shared: int = 0, data: int = 4096) -> Bench:
    return Bench(name, body, 1, 1, warps, blocks, data=data, shared=shared, bare=True)


def launches() -> Iterator[Bench]:
    for warps in [1, 8, 32]:
        yield bare(f"empty-{warps}-warps", "", warps)
        yield bare(f"empty-waves-{warps}-warps", "", warps, 64 * MULTIPROCESSORS)
    yield bare("empty-waves-in-turn", "", 4, 64 * MULTIPROCESSORS, shared=200 * 1024)
    yield bare("first-parameter", ADDRESS + KEEP_ADDRESS)
    yield bare("first-load", f"{ADDRESS}ld.global.u32 %x0, [%at];\n{UNLIKELY_STORE}")
    yield bare("first-load-all", f"{ADDRESS}ld.global.u32 %x0, [%at];\n{UNLIKELY_STORE}", 1, MULTIPROCESSORS, data=MIB)
    store = f"{ADDRESS}st.global.u32 [%at], %t;"
    yield bare("first-store", store)
    yield bare("store-waves-in-turn", store, 4, 64 * MULTIPROCESSORS, shared=200 * 1024, data=32 * MIB)
    for count in [4, 16, 64]:
        burst = repeat("st.global.v4.u32 [%at+AT], {%t, %t, %t, %t};", count, stride=2048)
        yield bare(f"store-burst-{count}", ADDRESS + burst, 4, data=MIB)
        burst = repeat("cp.async.cg.shared.global [%x1+AT], [%at+AT], 16;", count, stride=2048)
        burst = f"mad.lo.u32 %x1, %t, 16, 1024;\n{burst}\ncp.async.wait_all;"
        yield bare(f"copy-burst-{count}", ADDRESS + burst, 4, shared=2048 * count, data=MIB)
    vector = "{%x0, %x1, %x2, %x3}"
    for size in [4, 8, 12, 16, 20, 24, 32, 64, 256]:
        half = size * MIB // 2
        copy = f"{ADDRESS}ld.global.v4.u32 {vector}, [%at];\nst.global.v4.u32 [%at+{half}], {vector};"
        yield bare(f"stream-{size}", copy, 16, half // 8192, data=size * MIB)


def benches() -> Iterator[Bench]:
    for family in [shared, broadcasts, latencies, rates, launches]:
        yield from family()

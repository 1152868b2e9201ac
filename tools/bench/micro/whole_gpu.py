"""What shows only when all multiprocessors work, or when one block waits for another. Every wait is bounded."""

from collections.abc import Iterator
from dataclasses import replace

from arithmetic import INSTRUCTIONS
from asynchronous import MAP, SETUP, SHARED, TENSOR_LOAD, loads
from kernel import MULTIPROCESSORS, Bench, repeat
from memory import ADDRESS, KEEP_ADDRESS, MIB, UNLIKELY_STORE, bare

FOOTPRINTS = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 96]


def footprints() -> Iterator[Bench]:
    vector = "{%x0, %x1, %x2, %x3}"
    load = f"{ADDRESS}ld.global.v4.u32 {vector}, [%at];\nlop3.b32 %x0, %x0, %x1, %x3, 0x96;\n"
    for size in FOOTPRINTS:
        bodies = {
            "read": load + UNLIKELY_STORE,
            "write": ADDRESS + "st.global.v4.u32 [%at], {%t, %t, %t, %t};",
            "update": f"{load}st.global.v4.u32 [%at], {vector};",
        }
        for name, body in bodies.items():
            yield bare(f"{name}-{size}", body, 16, size * MIB // 8192, data=size * MIB)


def resident_reads() -> Iterator[Bench]:
    """One wave of blocks reads a footprint, with one line of each warp in flight. So the time shows how many miss."""
    blocks = 2 * MULTIPROCESSORS
    stride = 4 * 1024 * blocks
    setup = "mad.lo.u32 %u0, %b, 1024, %t; mad.wide.u32 %at, %u0, 4, %data;"
    body = f"ld.global.u32 %x0, [%at]; mad.lo.u32 %u0, %x0, %zero, {stride}; mad.wide.u32 %at, %u0, 1, %at;"
    for size in FOOTPRINTS[1:-2]:
        yield Bench(f"resident-read-{size}", body, 1, size, 32, blocks, setup, data=size * stride)


def sparse_reads() -> Iterator[Bench]:
    """Fewer warps read a footprint, with enough in flight. The profiler evicts less between their passes."""
    for warps in [8, 16]:
        stride = 512 * warps * 2 * MULTIPROCESSORS
        setup = f"mad.lo.u32 %u0, %b, {32 * warps}, %t; mad.wide.u32 %at, %u0, 16, %data;"
        body = repeat("ld.global.v4.u32 V, [%at+AT];", 4, 4, stride) + f"add.u64 %at, %at, {4 * stride};"
        body += repeat("xor.b32 %sum, %sum, X;", 16, 16)
        for size in [16, 24, 32]:
            trips = size // 4 * 8 // warps
            name = f"read-{size}-by-{2 * warps}-warps"
            yield Bench(name, body, 1, trips, warps, 2 * MULTIPROCESSORS, setup, data=4 * stride * trips, shared=0)


def starts() -> Iterator[Bench]:
    yield bare("empty-all", "", 4, MULTIPROCESSORS)
    yield bare("empty-all-full", "", 8, 8 * MULTIPROCESSORS)
    yield bare("empty-all-large", "", 4, MULTIPROCESSORS, shared=200 << 10)
    yield replace(bare("empty-all-clusters", "", 4, MULTIPROCESSORS), cluster=2)
    yield replace(bare("empty-waves-clusters", "", 4, 16 * MULTIPROCESSORS), cluster=4)
    yield bare("first-parameter-all", ADDRESS + KEEP_ADDRESS, 1, MULTIPROCESSORS)
    for count in [256, 1024]:
        code = repeat(INSTRUCTIONS["float"], count, 8)
        yield Bench(f"fetch-once-{count}-all", code, count, trips=1, blocks=MULTIPROCESSORS)


def long_starts() -> Iterator[Bench]:
    """With four warps for each scheduler, the fetch of the code keeps up. So the rest is a delay at the start."""
    for count in [128, 256, 512, 1024, 2048]:
        for name, blocks in [("", 1), ("-all", MULTIPROCESSORS)]:
            code = repeat(INSTRUCTIONS["float"], count, 8)
            yield Bench(f"start-{count}{name}", code, count, trips=1, warps=16, blocks=blocks)


def shared_tiles() -> Iterator[Bench]:
    """Groups of blocks copy the same 128 KiB at the same time, as a row or a column of a GEMM's grid does."""
    boxes = "".join(
        f"add.u32 %u2, %u1, {i // 2 * 128}; {TENSOR_LOAD} [%tile+{i % 2 * 16384}], [%at, {{{i % 2 * 32}, %u2}}], [%u0];"
        for i in range(8)
    )
    groups = {f"row-of-{size}": f"div.u32 %u1, %b, {size};" for size in [1, 2, 12, MULTIPROCESSORS]}
    groups |= {f"column-of-{size}": f"rem.u32 %u1, %b, {MULTIPROCESSORS // size};" for size in [4, 12]}
    for name, group in groups.items():
        setup = f"{SETUP}{MAP} {group} mul.lo.u32 %u1, %u1, 512;"
        bench = Bench(f"boxes-of-{name}", loads(boxes, 8 * 16384), 8, 16, 1, MULTIPROCESSORS, setup, box=(32, 128))
        yield replace(bench, data=MULTIPROCESSORS << 17, shared=SHARED)


def dispatch() -> Iterator[Bench]:
    """Each block stays long enough for the next to come, so that no multiprocessor is ever idle."""
    for warps in [1, 2, 4, 8, 16]:
        stay = repeat("shfl.sync.bfly.b32 %x0, %x0, 1, 31, -1;", 16 + 2 * warps)
        body = f"mov.u32 %x0, %tid.x;\nsetp.ge.u32 %p, %x0, 32;\n@%p ret;\n{ADDRESS}{stay}\n{UNLIKELY_STORE}"
        for waves in [1, 2, 4, 32]:
            yield bare(f"dispatch-{warps}-warps-{waves}-waves", body, warps, waves * MULTIPROCESSORS)
        yield bare(f"dispatch-{warps}-warps-shared", body, warps, 32 * MULTIPROCESSORS, shared=16 << 10)
        yield replace(bare(f"dispatch-{warps}-warps-clusters", body, warps, 32 * MULTIPROCESSORS), cluster=2)


def turnarounds() -> Iterator[Bench]:
    """Two blocks fit, and the first stays half as long. So one always keeps the multiprocessor active."""
    half = repeat("shfl.sync.bfly.b32 %x0, %x0, 1, 31, -1;", 32)
    stay = f"{ADDRESS}mov.u32 %x0, %tid.x;\nsetp.ge.u32 %p, %x0, 32;\n@%p ret;\n{half}\n"
    stay += f"setp.lt.u32 %p, %b, {MULTIPROCESSORS};\n@%p bra end;\n{half}\nend:\n"
    for name, end in [("", UNLIKELY_STORE), ("-store", "st.global.u32 [%data], %x0;")]:
        for warps in [1, 8, 32]:
            for waves in [8, 32]:
                blocks = waves * MULTIPROCESSORS
                yield bare(f"turnaround{name}-{warps}-warps-{waves}-waves", stay + end, warps, blocks, 100 << 10)
    for waves in [8, 32]:
        yield bare(f"turnaround-alone-{waves}-waves", stay + UNLIKELY_STORE, 1, waves * MULTIPROCESSORS, 200 << 10)


def full_waves() -> Iterator[Bench]:
    """One wave of blocks that fill all multiprocessors, and do next to nothing."""
    load = "and.b32 %t, %t, 255;\nmad.wide.u32 %to, %t, 4, %data;\nld.global.u32 %x0, [%to];\n"
    store = "mad.wide.u32 %to, %t, 4, %data;\nst.global.u32 [%to], %t;"
    for name, body in [("parameter", KEEP_ADDRESS), ("load", load + UNLIKELY_STORE), ("store", store)]:
        for blocks in [2, 4, 8]:
            yield bare(f"full-{name}-{blocks}", ADDRESS + body, 8, blocks * MULTIPROCESSORS, data=2 * MIB)


def special_registers() -> Iterator[Bench]:
    """One wave of blocks that fill all multiprocessors. Each reads some more special registers than its own index."""
    for name, registers in [
        ("no", []),
        ("thread", ["tid.y", "tid.z", "laneid"]),
        ("block", ["ctaid.y", "ctaid.z", "smid"]),
    ]:
        reads = "".join(f"mov.u32 %x1, %{register};\nmad.wide.u32 %at, %x1, 16, %at;\n" for register in registers)
        yield bare(f"full-{name}-registers", ADDRESS + reads + KEEP_ADDRESS, 8, 8 * MULTIPROCESSORS)


def batches() -> Iterator[Bench]:
    """A warp waits for the slowest of several loads."""
    for count in [1, 4, 16]:
        for blocks in [1, 16, MULTIPROCESSORS]:
            for name, own in [("own", 128), ("common", 0)]:
                stride = 128 * MULTIPROCESSORS
                setup = f"mad.wide.u32 %at, %b, {own}, %data; mad.wide.u32 %at, %t, 4, %at;"
                body = repeat("ld.global.u32 X, [%at+AT];", count, count, stride)
                body += repeat("xor.b32 %sum, %sum, X;", count, count)
                body += f"mad.lo.u32 %u0, %sum, %zero, {count * stride}; mad.wide.u32 %at, %u0, 1, %at;"
                trips = 128 // count
                yield Bench(f"batch-{count}-{name}-on-{blocks}", body, 1, trips, 1, blocks, setup, data=129 * stride)


def signals() -> Iterator[Bench]:
    wait = """{ .reg .pred %more; .reg .b32 %tries, %seen; mov.u32 %tries, 0;
retry: ld.volatile.global.u32 %seen, [%at]; add.u32 %tries, %tries, 1; setp.lt.u32 %more, %tries, 1000;
setp.lt.and.u32 %more, %seen, %u0, %more; @%more bra retry; }"""
    # Block 0 waits for the value of the trip before, and block 1 for that of this trip.
    setup = "setp.eq.u32 %p, %t, 0; mad.wide.u32 %at, %b, 1024, %data; xor.b32 %u1, %b, 1; "
    setup += "mad.wide.u32 %to, %u1, 1024, %data;"
    for name, post in [("store", "st.volatile.global.u32 [%to], %u1;"), ("atomic", "red.global.max.u32 [%to], %u1;")]:
        body = f"add.u32 %u0, %trip, %b; {wait}\nadd.u32 %u1, %trip, 1; @%p {post}"
        yield Bench(f"signal-{name}", body, 2, blocks=2, setup=setup, is_random=False)
    own = "mad.lo.u32 %u0, %b, 256, %t; mad.wide.u32 %at, %u0, 4, %data;"
    for name, store in [("alone", ""), ("after-store", "st.global.u32 [%at], %t;")]:
        for order in ["acq_rel", "sc"]:
            body = repeat(f"{store} fence.{order}.gpu; add.u32 %x0, %x0, %z;", 4)
            for warps, blocks in [(1, 1), (8, MULTIPROCESSORS)]:
                yield Bench(f"fence-{order}-{name}-on-{blocks}", body, 4, 8, warps, blocks, own, data=MIB)


def clusters() -> Iterator[Bench]:
    own = "mad.lo.u32 %u0, %b, 256, %t; mad.wide.u32 %at, %u0, 16, %data;"
    for name, store in [("alone", ""), ("after-store", "st.global.v4.u32 [%at], {%t, %t, %t, %t};")]:
        body = repeat(f"{store} barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", 2)
        for blocks in [2, MULTIPROCESSORS]:
            yield Bench(f"cluster-barrier-{name}-on-{blocks}", body, 2, 8, 8, blocks, own, data=MIB, cluster=2)


def atomics() -> Iterator[Bench]:
    for name, stride, width in [("lines", 4, ""), ("sectors", 32, ""), ("vectors", 16, ".v4")]:
        setup = f"mad.lo.u32 %u0, %b, 256, %t; mad.wide.u32 %at, %u0, {stride}, %data;"
        value = "{%y, %y, %y, %y}" if width else "%y"
        body = repeat(f"red.global.add{width}.f32 [%at+AT], {value};", 4, stride=8192)
        for blocks in [MULTIPROCESSORS // 2, MULTIPROCESSORS]:
            yield Bench(f"reduce-{name}-on-{blocks}", body, 4, 16, 8, blocks, setup, data=2 * MIB)
    body = repeat("red.global.add.f32 [%at], %y;", 4)
    yield Bench("reduce-one-line", body, 4, 16, 4, MULTIPROCESSORS, "mad.wide.u32 %at, %lane, 4, %data;")
    body = "@%p atom.global.add.u32 %u0, [%data], %z; add.u32 %sum, %sum, %u0;"
    yield Bench("atomic-one-word", body, 1, 16, 32, MULTIPROCESSORS, "setp.eq.u32 %p, %lane, 0; mov.u32 %u0, 0;")


def scattered() -> Iterator[Bench]:
    """Each lane has a line of its own, within 2 MiB."""
    address = "mad.lo.u32 %u0, %b, 512, %t; mad.lo.u32 %u0, %trip, 7919, %u0; and.b32 %u0, %u0, 16383; "
    address += "mad.wide.u32 %at, %u0, 128, %data;\n"
    accesses = {"load": "ld.global.cg.u32 X, [%at+AT]; xor.b32 %sum, %sum, X;", "store": "st.global.u32 [%at+AT], %t;"}
    for name, access in accesses.items():
        yield Bench(
            f"{name}-sectors-on-132", address + repeat(access, 4, 4, 32), 4, 8, 16, MULTIPROCESSORS, data=2 * MIB
        )


def pieces() -> Iterator[Bench]:
    """Stores of one or two whole sectors of each line, as an epilogue makes them, within 2 MiB."""
    for width in [8, 16]:
        address = "mad.lo.u32 %u0, %b, 512, %t; shr.u32 %u0, %u0, 2; mad.lo.u32 %u0, %trip, 7919, %u0; "
        address += "and.b32 %u0, %u0, 16383; mad.wide.u32 %at, %u0, 128, %data; and.b32 %u1, %t, 3; "
        address += f"mad.wide.u32 %at, %u1, {width}, %at;\n"
        store = f"st.global.v{width // 4}.u32 [%at+AT], {{{', '.join(['%t'] * (width // 4))}}};"
        count = 32 // width
        body = address + repeat(store, count, stride=4 * width)
        for blocks in [MULTIPROCESSORS // 2, MULTIPROCESSORS]:
            yield Bench(f"store-pieces-of-{4 * width}-on-{blocks}", body, count, 16, 16, blocks, data=2 * MIB)


def boxes() -> Iterator[Bench]:
    """Boxes of 128 rows of 128 bytes. The blocks all take the same ones, or each their own."""
    load = f"{TENSOR_LOAD} [%tile+AT], [%at, {{#*32, %u1}}], [%u0];"
    store = "@%p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%at, {0, %u1}], [%tile]; "
    store += "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
    bodies = {f"load-{count}": loads(repeat(load, count, stride=16384), 16384 * count) for count in [1, 2]}
    for name, body in (bodies | {"store": store}).items():
        sharings = [("alone", 0, 1), ("common", 0, MULTIPROCESSORS), ("own", 128, MULTIPROCESSORS)]
        for sharing, rows, blocks in [*sharings, ("own-on-66", 128, MULTIPROCESSORS // 2)]:
            setup = f"{SETUP}{MAP} mul.lo.u32 %u1, %b, {rows};"
            bench = Bench(f"box-{name}-{sharing}", body, trips=32, blocks=blocks, setup=setup, box=(32, 128))
            yield replace(bench, data=MULTIPROCESSORS << 15, shared=SHARED)


def benches() -> Iterator[Bench]:
    for family in [
        footprints,
        resident_reads,
        starts,
        long_starts,
        shared_tiles,
        sparse_reads,
        dispatch,
        turnarounds,
        full_waves,
        special_registers,
        batches,
        signals,
        clusters,
        atomics,
        scattered,
        pieces,
        boxes,
    ]:
        yield from family()

"""Latencies and issue intervals of the arithmetic and tensor pipes, and the cost of control flow."""

from collections.abc import Iterator

from kernel import MULTIPROCESSORS, Bench, repeat

INSTRUCTIONS = {
    "float": "fma.rn.f32 X, X, %y, %z;",
    "logic": "shf.l.wrap.b32 X, X, %y, %z;",
    "multiply": "mad.lo.u32 X, X, %y, %z;",
    "multiply-wide": "cvt.u32.u64 %u0, W; mad.wide.u32 W, %u0, %y, W;",
    "half": "fma.rn.f16x2 X, X, %y, %z;",
    "double": "fma.rn.f64 W, W, %wy, %wy;",
    "special": "ex2.approx.ftz.f32 X, X;",
    "pack": "cvt.rn.f16x2.f32 X, X, %y;",
    "unpack-fp8": "cvt.u16.u32 %h, X; cvt.rn.f16x2.e4m3x2 X, %h;",
    "to-float": "cvt.rn.f32.s32 X, X;",
    "to-integer": "cvt.rni.s32.f32 X, X;",
    "count": "popc.b32 X, X;",
    "select": "setp.lt.f32 %p, X, %y; selp.b32 X, %z, %t, %p;",
    "guard": "setp.lt.f32 %p, X, %y; @%p fma.rn.f32 X, X, %y, %z;",
    "float-and-logic": "fma.rn.f32 X, X, %y, %z; shf.l.wrap.b32 X, X, %y, %z;",
    "divide-f32": "div.rn.f32 X, %y, X;",
    "root-f32": "sqrt.rn.f32 X, X;",
    "divide-zero": "and.b32 X, X, %zero; div.rn.f32 X, X, %y;",
    "root-zero": "and.b32 X, X, %zero; sqrt.rn.f32 X, X;",
    "divide-f64": "div.rn.f64 W, %wy, W;",
    "divide-32": "div.s32 X, %y, X;",
    "divide-64": "div.u64 W, %wy, W; or.b64 W, W, 0x100000000;",
    "shuffle": "shfl.sync.bfly.b32 X, X, 1, 31, -1;",
    "vote": "setp.gt.u32 %p, X, %t; vote.sync.ballot.b32 X, %p, -1;",
    "redux": "add.u32 X, X, %t; redux.sync.max.u32 X, X, -1;",
    "match": "match.any.sync.b32 X, X, -1;",
    "movmatrix": "movmatrix.sync.aligned.m8n8.trans.b16 X, X;",
}

# Each opcode, with the numbers of registers of A, B and C.
PRODUCTS = {
    "f16": ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 4, 2, 4),
    "f16-k8": ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", 2, 1, 4),
    "f16-f16": ("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", 4, 2, 2),
    "tf32": ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", 4, 2, 4),
    "int8": ("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", 4, 2, 4),
    "int8-k16": ("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32", 2, 1, 4),
    "int4": ("mma.sync.aligned.m16n8k64.row.col.s32.s4.s4.s32", 4, 2, 4),
    "b1": ("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc", 4, 2, 4),
    "fp8": ("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", 4, 2, 4),
    "sparse": ("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", 4, 4, 4),
}


def registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%x{first + i}" for i in range(count)) + "}"


def product(kind: str, chain: int) -> str:
    """Eight chains make a warp tile of two fragments of A by four of B."""
    opcode, a, b, c = PRODUCTS[kind]
    sums = registers(4 * chain, c)
    metadata = ", %kept, 0" if kind == "sparse" else ""
    return (
        f"{opcode} {sums}, {registers(32 + chain // 4 * 4, a)}, {registers(40 + chain % 4 * 4, b)}, {sums}{metadata};"
    )


def benches() -> Iterator[Bench]:
    for name, text in INSTRUCTIONS.items():
        count = 16 if name.startswith(("divide", "root")) else 128
        yield Bench(f"{name}-latency", repeat(text, count), count)
        yield Bench(f"{name}-interval", repeat(text, count, 8), count, warps=16)
    for name in ["float", "logic"]:
        yield Bench(f"{name}-alone", repeat(INSTRUCTIONS[name], 128, 8), 128, trips=256)
    # No neighbours share a factor in the first. The second is a tile of 4×4 sums, in which four in a row do.
    three = [(i % 16, i % 7, i % 5) for i in range(256)]
    tile = [(i % 16, i % 4 + i // 16 % 2 * 4, i // 4 % 8) for i in range(256)]
    for name, sums in [("three", three), ("tile", tile)]:
        body = "\n".join(f"fma.rn.f32 %x{c}, %x{16 + a}, %x{24 + b}, %x{c};" for c, a, b in sums)
        yield Bench(f"float-of-{name}", body, 256, warps=16)

    # An fp8 product is several instructions, most of which would leave a loop whose factors stay the same.
    changed = "".join(f"add.u32 %x{i}, %x{i}, %zero;\n" for i in [*range(32, 42), 44, 45, 48, 49, 52, 53])
    yield Bench("mma-fp8-interval", changed + "\n".join(product("fp8", i) for i in range(8)), 8, 256, 16)
    for kind in [kind for kind in PRODUCTS if kind != "fp8"]:
        yield Bench(f"mma-{kind}-latency", "\n".join([product(kind, 0)] * 32), 32)
        yield Bench(f"mma-{kind}-interval", "\n".join(product(kind, i % 8) for i in range(64)), 64, warps=16)
    double = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%w#, %w1#}, {%wy}, {%wy}, {%w#, %w1#};"
    yield Bench("mma-f64-latency", "\n".join([repeat(double, 1)] * 32), 32)
    yield Bench("mma-f64-interval", "\n".join([repeat(double, 6)] * 8), 48, warps=16)
    for warps in [4, 8]:
        yield Bench(f"mma-f16-{warps}-warps", "\n".join(product("f16", i % 8) for i in range(64)), 64, warps=warps)
    # These measure how many of its scheduler's issue slots an mma leaves free.
    for name, warps in [("float", 4), ("float", 16), ("logic", 16)]:
        others = [INSTRUCTIONS[name].replace("X", f"%x{56 + i}") for i in range(8)]
        body = "\n".join(line for i in range(32) for line in [product("f16", i % 8), *others])
        yield Bench(f"mma-beside-{name}-{warps}-warps", body, 32, warps=warps)

    yield Bench("register-latency", "mov.u32 %u0, %warpid; add.u32 %x0, %x0, %u0;", trips=2048)
    skip = "setp.{} %p, %trip, AT; @%p bra skip#; st.volatile.shared.u32 [%tile], %t; bar.warp.sync -1; {}skip#:"
    long = "fma.rn.f32 %x0, %x0, %y, %z; " * 12
    yield Bench("branch-taken", repeat(skip.format("ne.u32", long), 16, stride=-1000), 16)
    leave = "setp.eq.u32 %p, %trip, X; @%p bra out#;"
    exits = "bra on;\n" + repeat("out#: st.global.u32 [%data+AT], %t; bar.sync 0; exit;", 16, stride=4) + "\non:"
    yield Bench("branch-not-taken", repeat(leave, 16, 16) + exits, 16)
    divergent = f"setp.lt.u32 %p, %lane, 1#; @%p bra skip#; st.volatile.shared.u32 [%tile], %t; {long}skip#:"
    yield Bench("branch-parted", repeat(divergent, 8), 8)
    function = (
        ".func (.param .b32 r) next(.param .b32 a)\n{\n.reg .b32 %v;\nld.param.b32 %v, [a];\n"
        "mul.lo.u32 %v, %v, %v;\nst.param.b32 [r], %v;\nret;\n}"
    )
    call = "{ .param .b32 a; .param .b32 r; st.param.b32 [a], X; call (r), next, (a); ld.param.b32 X, [r]; }"
    yield Bench("call", repeat(call, 16), 16, functions=function)
    for warps in [1, 4, 8, 16, 32]:
        yield Bench(f"barrier-{warps}-warps", repeat("bar.sync 0;", 32), 32, warps=warps)
    for count in [256, 1024, 4096, 16384]:
        code = repeat(INSTRUCTIONS["float"], count, 8)
        yield Bench(f"fetch-once-{count}", code, count, trips=1)
        yield Bench(f"fetch-looped-{count}", code, count, trips=16, warps=4)
    far = repeat(INSTRUCTIONS["float"], 128, 8)
    jumps = repeat(skip.format("ne.u32", far), 16, stride=-1000).replace("%trip, 0;", "%trip, 9;")
    yield Bench("fetch-jump", jumps, 16, 1)
    yield Bench("fetch-jump-all", jumps, 16, 1, blocks=MULTIPROCESSORS)

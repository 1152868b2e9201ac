"""Writes `data/hopper/copies.*`: a kernel of im2col and interleaved loads, and its launch file.

Then record them with `lanescope crosscheck copies.toml --backend cuda --record copies.golden`.
"""

import math
import random
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "data/hopper"
TILE_BYTES = 4096
HALF_BYTES = 2
SWIZZLES = {16: "none", 32: "32B", 64: "64B", 128: "128B"}

HEAD = """// Written by generate/tensor_copies.py. Block i shows its shared memory after the load through map i.
.version 8.7
.target sm_90a
.address_size 64
.visible .entry copies(.param .u64 out{maps})
{{
.reg .pred %p;
.reg .b16 %h<3>;
.reg .b32 %t, %b, %at, %tries, %word;
.reg .b64 %map, %out;
.shared .align 1024 .b8 tile[{size}];
.shared .b64 full;
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %at, tile; mad.lo.u32 %at, %t, 4, %at;
st.shared.u32 [%at], 0xa5a5a5a5;
setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [full], 1;
fence.proxy.async; bar.sync 0;
@!%p bra loaded;
"""
TAIL = """loaded: mov.u32 %tries, 0;
retry: add.u32 %tries, %tries, 1; setp.gt.u32 %p, %tries, 1000; @%p trap;
mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra retry;
ld.param.u64 %out, [out]; mad.wide.u32 %out, %b, {size}, %out; mad.wide.u32 %out, %t, 4, %out;
ld.shared.u32 %word, [%at]; st.global.u32 [%out], %word;
}}
"""


@dataclass
class Load:
    keys: dict[str, object]
    start: list[int]
    size: int
    # Only an im2col load has offsets.
    offsets: list[int]

    def ptx(self, index: int) -> str:
        moves = "".join(f"mov.b16 %h{axis}, {offset}; " for axis, offset in enumerate(self.offsets))
        registers = ", ".join(f"%h{axis}" for axis in range(len(self.offsets)))
        mode, offsets = (".im2col", f", {{{registers}}}") if self.offsets else ("", "")
        return (
            f"setp.eq.u32 %p, %b, {index}; mov.u64 %map, map{index}; cvta.param.u64 %map, %map; {moves}\n"
            f"@%p mbarrier.arrive.expect_tx.shared.b64 _, [full], {self.size};\n"
            f"@%p cp.async.bulk.tensor.{len(self.start)}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes "
            f"[tile], [%map, {{{', '.join(map(str, self.start))}}}], [full]{offsets};\n"
        )


def im2col(rng: random.Random, axes: int) -> Load:
    channels, pixels = rng.choice([8, 16, 32, 64]), rng.randint(5, 32)
    extents = [rng.randint(4, 6) for _ in range(axes)]
    lower, upper = ([rng.randint(-2, 0) for _ in range(axes)] for _ in range(2))
    keys: dict[str, object] = {
        "dims": [72, *extents, 2],
        "lower_corner": lower,
        "upper_corner": upper,
        "channels": channels,
        "pixels": pixels,
        "element_strides": [1, *(rng.randint(1, 2) for _ in range(axes)), 1],
        "swizzle": SWIZZLES[channels * HALF_BYTES],
        "oob_fill": rng.choice(["zero", "nan"]),
    }
    corner = [rng.randrange(low, extent + high) for low, extent, high in zip(lower, extents, upper, strict=True)]
    start = [rng.choice([0, 8, 64]), *corner, rng.randint(0, 1)]
    return Load(keys, start, channels * pixels * HALF_BYTES, [rng.randint(0, 2) for _ in range(axes)])


def interleaved(rng: random.Random, unit: int) -> Load:
    dims = [9, 5, 3, 2]
    box = [8, rng.randint(2, 4), 1, 2]
    keys: dict[str, object] = {
        "dims": dims,
        "strides": [unit * math.prod(dims[:axis]) for axis in range(1, 4)],
        "box": box,
        "interleave": f"{unit}B",
        "swizzle": SWIZZLES[unit],
    }
    return Load(keys, [rng.randint(-2, 4), rng.randint(-1, 3), rng.randint(0, 2), 0], unit * math.prod(box), [])


def main() -> None:
    rng = random.Random(0)
    loads = [im2col(rng, axes) for axes in [1, 2, 3] * 6] + [interleaved(rng, unit) for unit in [16, 32] * 3]
    names = [f"map{index}" for index in range(len(loads))]
    maps = "".join(f",\n.param .align 64 .b8 {name}[128]" for name in names)
    body = "".join(load.ptx(index) for index, load in enumerate(loads))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "copies.ptx").write_text(HEAD.format(maps=maps, size=TILE_BYTES) + body + TAIL.format(size=TILE_BYTES))
    lines = [
        f'ptx = "copies.ptx"\ngrid = {len(loads)}\nblock = {TILE_BYTES // 4}\nargs = {["out", *names]}\n\n[buffers]',
        'image = { dtype = "f16", shape = [32768], fill = "normal" }',
        f'out = {{ dtype = "u16", shape = [{len(loads)}, {TILE_BYTES // HALF_BYTES}] }}\n\n[tensor_maps]',
    ]
    for name, load in zip(names, loads, strict=True):
        keys = ", ".join(f"{key} = {value!r}" for key, value in load.keys.items())
        lines.append(f"{name} = {{ buffer = 'image', {keys} }}")
    (FOLDER / "copies.toml").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

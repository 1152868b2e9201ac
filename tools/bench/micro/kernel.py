"""The frame of every microbenchmark: a loop around some PTX, as a case that can be recorded and simulated."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MULTIPROCESSORS = 132

# Each benchmark has %x0…%x63 and %w0…%w15, whose values the compiler cannot know. Those that it names are kept alive
# by a store that never happens. %zero is 0, %t the thread, %tile 32 KiB of shared memory, and %data a
# buffer of noise.
FRAME = """.version 8.7
.target {target}
.address_size 64
.const .align 4 .b8 table[4096];
.extern .shared .align 128 .b8 tile[];
{functions}
.visible .entry bench(.param .u64 data, .param .u32 trips, .param .u32 zero{map})
{{
.reg .pred %p, %again;
.reg .b16 %h;
.reg .b32 %t, %b, %lane, %trips, %trip, %zero, %tile, %s, %y, %z, %kept, %sum, %x<64>, %u<8>;
.reg .b64 %data, %at, %to, %wy, %w<16>;
mov.u32 %t, %tid.x;
mov.u32 %b, %ctaid.x;
and.b32 %lane, %t, 31;
ld.param.u64 %data, [data];
cvta.to.global.u64 %data, %data;
ld.param.u32 %trips, [trips];
ld.param.u32 %zero, [zero];
mov.u32 %tile, tile;
mad.lo.u32 %y, %t, %zero, 0x3f800001;
mad.lo.u32 %z, %t, %zero, 3;
mad.lo.u32 %kept, %t, %zero, 0x44444444;
mov.b64 %wy, {{%z, %y}};
mov.u32 %trip, 0;
mov.u32 %sum, 0;
{start}
{setup}
again:
.pragma "nounroll";
{body}
add.u32 %trip, %trip, 1;
setp.lt.u32 %again, %trip, %trips;
@%again bra again;
{end}
setp.eq.u32 %p, %sum, 0x12345679;
@%p st.global.u32 [%data], %sum;
ret;
}}
"""

BARE = """.version 8.7
.target sm_90
.address_size 64
.visible .entry bench(.param .u64 data, .param .u32 trips, .param .u32 zero)
{{
.reg .pred %p;
.reg .b32 %t, %b, %x<64>;
.reg .b64 %data, %at, %to;
{body}
ret;
}}
"""


@dataclass
class Bench:
    name: str
    body: str
    # The number of measured operations in one trip of one warp.
    operations: int = 1
    trips: int = 64
    warps: int = 1
    blocks: int = 1
    setup: str = ""
    functions: str = ""
    data: int = 4096
    is_random: bool = True
    shared: int = 32768
    # Whether the body runs once in `BARE`, without the loop and the prepared registers of `FRAME`.
    bare: bool = False
    target: str = "sm_90"
    cluster: int = 1
    # The box of the parameter `map`, a tensor map of the data as rows of 64 words.
    box: tuple[int, int] | None = None

    def ptx(self) -> str:
        if self.bare:
            return BARE.format(body=self.body)
        words = (self.setup + self.body).translate(str.maketrans(",;{}[]+", "       ")).split()
        narrow = [i for i in range(64) if f"%x{i}" in words]
        wide = [i for i in range(16) if f"%w{i}" in words]
        start = [f"mad.lo.u32 %x{i}, %y, %zero, {0x3F800000 + i};" for i in narrow]
        start += [f"mad.wide.u32 %w{i}, %y, %zero, {0x3FF0000000000000 + i};" for i in wide]
        end = [f"xor.b32 %sum, %sum, %x{i};" for i in narrow]
        end += [f"mov.b64 {{%u0, %u1}}, %w{i};\nlop3.b32 %sum, %sum, %u0, %u1, 0x96;" for i in wide]
        parts = {"start": "\n".join(start), "end": "\n".join(end), "setup": self.setup, "body": self.body}
        parts["map"] = ", .param .align 64 .b8 map[128]" if self.box else ""
        return FRAME.format(functions=self.functions, target=self.target, **parts).replace("; ", ";\n")

    def write(self, parent: Path) -> Path:
        folder = parent / self.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.ptx").write_text(self.ptx())
        cluster = f"cluster = [{self.cluster}]\n" if self.cluster > 1 else ""
        arguments = ["data", self.trips, 0] + (["map"] if self.box else [])
        fill = ', fill = "normal"' if self.is_random else ""
        launch = (
            f'ptx = "kernel.ptx"\ngrid = [{self.blocks}]\nblock = [{32 * self.warps}]\nshared = {self.shared}\n'
            f"{cluster}args = {arguments}\n[buffers]\n"
            f'data = {{ dtype = "f32", shape = [{self.data // 4}]{fill} }}\n'
        )
        if self.box:
            launch += f'[tensor_maps.map]\nbuffer = "data"\ndims = [64, {self.data // 256}]\nstrides = [256]\n'
            launch += f"box = {list(self.box)}\n"
        (folder / "launch.toml").write_text(launch)
        return folder


def repeat(template: str, count: int, chains: int = 1, stride: int = 0) -> str:
    """`X` and `W` become the registers of a chain, `V` four of them, and `AT` a multiple of the stride."""

    def instantiate(index: int) -> str:
        chain = index % chains
        vector = "{" + ", ".join(f"%x{(4 * chain + i) % 64}" for i in range(4)) + "}"
        text = template.replace("AT", str(index * stride)).replace("V", vector)
        return text.replace("X", f"%x{chain}").replace("W", f"%w{chain}").replace("#", str(index))

    return "\n".join(map(instantiate, range(count)))

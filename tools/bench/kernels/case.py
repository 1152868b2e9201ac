"""The kinds of case, and short ways to write the common ones."""

from dataclasses import dataclass, field

K = 1 << 10
M = 1 << 20


@dataclass
class Buffer:
    dtype: str
    elements: int
    is_random: bool = True
    # The row length and the box of a buffer that is passed as a Triton descriptor.
    descriptor: tuple[int, int, int] | None = None


def f32(elements: int) -> Buffer:
    return Buffer("f32", elements)


def f16(elements: int) -> Buffer:
    return Buffer("f16", elements)


def bf16(elements: int) -> Buffer:
    return Buffer("bf16", elements)


def e4m3(elements: int) -> Buffer:
    return Buffer("e4m3", elements)


def zeros(elements: int, dtype: str = "f32") -> Buffer:
    return Buffer(dtype, elements, is_random=False)


@dataclass
class Cuda:
    kernel: str
    grid: list[int]
    block: list[int]
    arguments: list[Buffer | int]

    @property
    def name(self) -> str:
        return self.kernel.replace("_", "-")


@dataclass
class Triton:
    name: str
    kernel: str
    grid: list[int]
    arguments: list[Buffer | int]
    constants: list[int | str]
    options: dict[str, int] = field(default_factory=dict)
    target: int = 80


@dataclass
class Scenario:
    name: str
    command: str


Case = Cuda | Triton | Scenario


def gemm(kernel: str, n: int, k: int, tile: int, threads: int, dtype: str = "f32", result: str = "f32") -> Cuda:
    return Cuda(kernel, [n // tile] * 2, [threads], [*[Buffer(dtype, n * k)] * 2, zeros(n * n, result), n, k])


def matmul(name: str, size: list[int], tile: list[int], types: str, mode: str = "", **settings: int) -> Triton:
    """`size` has m, n and k, and `types` those of A, B and C."""
    m, n, k = size
    a, b, c = types.split()
    operands = [Buffer(dtype, rows * k, is_random=dtype[0] in "fb") for dtype, rows in [(a, m), (b, n)]]
    grid = [m // tile[0], n // tile[1], settings.pop("splits", 1)]
    target = settings.pop("target", 80)
    return Triton(name, "matmul", grid, [*operands, zeros(m * n, c), n, k], [*tile, mode], settings, target)


def attention(name: str, heads: int, length: int, constants: list[int], target: int, **options: int) -> Triton:
    elements = heads * length * constants[2]
    arguments: list[Buffer | int] = [*[f16(elements)] * 3, zeros(elements, "f16"), length]
    return Triton(name, "attention", [length // constants[0], heads], arguments, [*constants], options, target)


def linear_attention(name: str, target: int) -> Triton:
    return Triton(
        name, "linear_attention", [24], [*[f16(768 * K)] * 3, zeros(768 * K, "f16"), 512], [64, 64], {}, target
    )


def descriptor_matmul(name: str, n: int, k: int, tile: list[int], blocks: int, **options: int) -> Triton:
    operands = [Buffer("f16", n * k, descriptor=(k, rows, tile[2])) for rows in tile[:2]]
    result = Buffer("f16", n * n, False, (n, tile[0], tile[1]))
    return Triton(name, "descriptor_matmul", [blocks], [*operands, result, n, k], [*tile], options, 90)


def descriptor_attention(name: str, heads: int, length: int, tile: list[int], **options: int) -> Triton:
    """The heads have size 64, and `tile` has a block's queries and the keys of one step."""
    elements = heads * length * 64
    operands = [Buffer("f16", elements, descriptor=(64, rows, 64)) for rows in [tile[0], tile[1], tile[1]]]
    result = Buffer("f16", elements, False, (64, tile[0], 64))
    grid = [length // tile[0], heads]
    return Triton(name, "descriptor_attention", grid, [*operands, result, length], [*tile], options, 90)

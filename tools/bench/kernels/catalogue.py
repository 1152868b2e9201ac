"""The launches of the set. Some are held out: the cycle model is never tuned on those."""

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


CLASSIC: list[Case] = [
    Cuda("saxpy", [1000], [256], [f32(256000), f32(256000), 256000]),
    Cuda("add_vectors", [528], [256], [f32(2 * M), f32(2 * M), zeros(2 * M), M // 2]),
    Cuda("gelu", [1536], [256], [f16(768 * K), zeros(768 * K, "f16")]),
    Cuda("fill", [3 * K], [256], [zeros(3 * M), 768 * K]),
    Cuda("adam", [K], [512], [f32(M // 2), f32(M // 2), f32(M // 2), zeros(M // 2)]),
    Cuda("split_channels", [600], [256], [f32(450 * K), zeros(450 * K), 150 * K]),
    Cuda("strided_copy", [K], [128], [f32(2 * M), zeros(128 * K), 16]),
    Cuda("naive_transpose", [24, 96], [32, 8], [f32(576 * K), zeros(576 * K), 768]),
    Cuda("quantize_rows", [2 * K], [128], [f32(M), zeros(M, "i8"), zeros(8 * K)]),
    Cuda("rotary", [2 * K], [64], [f32(256 * K), zeros(256 * K), 128]),
    Cuda("option_prices", [K], [256], [f32(256 * K), zeros(256 * K)]),
    Cuda("tree_sum", [2 * K], [256], [f32(M // 2), zeros(2 * K)]),
    Cuda("dot", [264], [512], [f32(3 * M), f32(3 * M), zeros(1), 3 * M]),
    Cuda("column_sums", [16], [128], [f32(M // 2), zeros(2 * K), 256, 2 * K]),
    Cuda("rms_norm", [256], [256], [f16(M), f16(4 * K), zeros(M, "f16"), 4 * K]),
    Cuda("warp_softmax", [256], [128], [f32(500 * K), zeros(500 * K), 500]),
    Cuda("block_scan", [400], [512], [f32(200 * K), zeros(200 * K)]),
    Cuda("histogram", [132], [256], [f32(M), zeros(256, "i32"), M]),
    Cuda("bitonic_sort", [64], [512], [f32(64 * K), zeros(64 * K)]),
    Cuda("recurrence", [48], [64], [f32(384 * K), f32(384 * K), zeros(384 * K), 128]),
    Cuda("heat_3d", [4, 32], [32, 4], [f32(M // 2), zeros(M // 2), 128, 32]),
    Cuda("jacobi", [32, 128], [32, 8], [f32(M), zeros(M), K]),
    Cuda("direct_convolution", [8, 64], [32, 4], [f32(16 * 34 * 34), f32(9 * K), zeros(64 * K), 16]),
    Cuda("blur", [32, 32], [16, 16], [f32(256 * K), f32(25), zeros(256 * K), 512]),
    Cuda("max_pool", [196], [256], [f32(196 * K), zeros(49 * K), 112]),
    Cuda("sparse_rows", [K], [256], [f32(M), f32(50000), zeros(8 * K), 50000]),
    Cuda("embedding", [2 * K], [192], [f32(3 * M), zeros(1536 * K), 4 * K]),
    Cuda("scatter_add", [4 * K], [128], [f32(M // 2), zeros(64 * K), 512]),
    Cuda("bodies", [16], [128], [f32(8 * K), zeros(8 * K), 2 * K]),
    Cuda("search", [256], [128], [zeros(256 * K), zeros(32 * K, "i32"), 256 * K]),
    Cuda("mandelbrot", [576], [256], [zeros(144 * K, "i32"), 384]),
    Cuda("pendulums", [132], [256], [f32(33 * K), zeros(33 * K, "f64"), 32]),
    Cuda("random_points", [264], [256], [zeros(66 * K, "i32"), 100]),
    Cuda("smallest_eight", [64], [128], [f32(M // 2), zeros(64 * K), 64]),
    Cuda("nearest_centre", [128], [256], [f32(M // 2), f32(512), zeros(32 * K, "i32"), 32]),
    Cuda("fourier", [400], [256], [f32(400 * K), zeros(400 * K)]),
    Cuda("naive_gemm", [8, 32], [32, 8], [f32(64 * K), f32(64 * K), zeros(64 * K), 256, 256]),
    gemm("shared_gemm", 384, 128, 16, 256),
    gemm("gemm_4x4", 512, 256, 64, 256),
    gemm("gemm_8x8", 512, 256, 128, 256),
    gemm("spilling_gemm", 512, 128, 128, 256),
    gemm("double_gemm", 384, 128, 64, 256, result="f64"),
    Cuda("gemv", [512], [128], [f16(4 * M), f16(2 * K), zeros(2 * K), 256]),
    gemm("global_wmma", 512, 256, 32, 128, "f16"),
    gemm("shared_wmma", 1024, 256, 64, 128, "f16"),
    Cuda("serial_split_k", [2, 8, 8], [256], [f32(32 * K), f32(32 * K), zeros(4 * K), zeros(16, "i32"), 64, 512]),
    Cuda("grid_barriers", [64], [256], [f32(32 * K), zeros(1, "i32"), 8]),
    Cuda("wavefront", [12], [128], [f32(13 * K), zeros(12, "i32"), 8]),
    Cuda("chained_sums", [32], [256], [f32(8 * K), zeros(32), zeros(32, "i32")]),
    Cuda("last_block_sums", [128], [256], [f32(M // 4), zeros(128), zeros(1, "i32"), M // 4]),
    Triton(
        "triton-silu", "silu_product", [1376], [f16(1376 * K), f16(1376 * K), zeros(1376 * K, "f16"), 1376 * K], [K]
    ),
    Triton("triton-dropout", "dropout", [256], [f32(256 * K), zeros(256 * K), 7], [K]),
    Triton("triton-log-sum-exp", "log_sum_exp", [128], [f16(2 * M), zeros(128), 16 * K], [2 * K], {"num_warps": 8}),
    Triton(
        "triton-norm-gradient", "norm_gradient", [512], [f16(M // 2), f16(M // 2), f32(K), zeros(M // 2, "f16")], [K]
    ),
    Triton("triton-running-sums", "running_sums", [96], [f32(384 * K), zeros(384 * K)], [4 * K], {"num_warps": 8}),
    Triton("triton-transpose", "transpose", [32, 32], [f16(4 * M), zeros(4 * M, "f16"), 2 * K], [64]),
    matmul("triton-silu-matmul", [1024, 1024, 512], [128, 64, 64], "bf16 bf16 bf16", "silu"),
    matmul("triton-ieee-matmul", [512, 512, 256], [64, 64, 32], "f32 f32 f32", "ieee"),
    matmul("triton-split-matmul", [128, 256, 4096], [64, 64, 64], "f16 f16 f32", "atomic", splits=8),
    matmul("triton-mixed-matmul", [16, 4096, 1024], [16, 64, 128], "f16 i8 f16", num_stages=4),
    attention("triton-attention-128", 8, 512, [64, 32, 128, 0], 80, num_stages=2),
    attention("triton-causal-attention", 16, 512, [128, 64, 64, 1], 80, num_warps=8),
    linear_attention("triton-linear-attention", 80),
    Scenario("int4-decode", "int4-gemm --m 16 --n 4096 --k 1024 --tile 16x64x128"),
    Scenario("int4-prefill", "int4-gemm --m 256 --n 2048 --k 512 --tile 64x128x64 --stages 3"),
    Scenario("window-attention", "flash-attention --seq 1024 --heads 6 --window 200 --causal"),
    Cuda("bias_relu", [640], [192], [f32(480 * K), f32(768), zeros(480 * K)]),
    Cuda("to_halves", [264], [256], [f32(1536 * K), zeros(1536 * K, "f16"), 1536 * K]),
    Cuda("layer_norm", [K], [256], [f32(768 * K), f32(768), zeros(768 * K)]),
    Cuda("channel_moments", [64], [256], [f32(784 * K), zeros(128), 16, 784]),
    Cuda("depthwise", [2, 768], [256], [f32(384 * K), f32(3 * K), zeros(384 * K), 512]),
    Cuda("upsample", [1152], [512], [f32(144 * K), zeros(576 * K), 384]),
    Cuda("arg_max", [128], [128], [f32(500 * K), zeros(512, "i32"), 1000]),
    Cuda("decode_attention", [64], [128], [f16(16 * K), f16(M), f16(M), zeros(16 * K, "f16"), 64]),
    Cuda("nibble_gemv", [512], [256], [f32(M), f32(2 * K), zeros(4 * K), 256]),
    Cuda("to_channels_last", [49, 8], [256], [f16(1568 * K), zeros(1568 * K, "f16"), 3136]),
    Cuda("compact", [600], [256], [f32(150 * K), zeros(150 * K), zeros(1, "i32")]),
    Cuda("lattice", [512], [128], [f32(576 * K), zeros(576 * K), 256]),
    Cuda("shortest_paths", [200], [32, 32], [f32(200 * K), zeros(200 * K)]),
    Cuda("tridiagonal", [32], [128], [f32(128 * K), f32(128 * K), zeros(128 * K), 32]),
    Cuda("neighbour_forces", [256], [128], [f32(128 * K), zeros(128 * K), 32 * K]),
    Cuda("double_polynomials", [528], [256], [f32(132 * K), zeros(132 * K, "f64"), 40]),
    Cuda("digests", [792], [256], [f32(198 * K), zeros(198 * K, "i32")]),
    Cuda("small_products", [2000], [256], [f32(500 * K), f32(500 * K), zeros(500 * K)]),
    Cuda("locked_sums", [24], [128], [f32(3 * K), zeros(128), zeros(1, "i32")]),
    gemm("gemm_2x2", 512, 128, 32, 256),
    Triton("triton-column-means", "column_means", [32], [f16(2 * M), zeros(2 * K), K, 2 * K], [32, 64]),
    Triton("triton-quantize", "quantize", [384], [f16(768 * K), zeros(768 * K, "i8"), zeros(384)], [2 * K]),
    Triton("triton-sort", "sort_rows", [256], [f32(128 * K), zeros(128 * K)], [512]),
    matmul("triton-large-tiles", [1024, 1536, 384], [128, 128, 32], "f16 f16 f16", num_stages=4),
    matmul("triton-small-tiles", [384, 384, 768], [32, 32, 64], "bf16 bf16 f32", num_warps=2, num_stages=2),
    matmul("triton-tf32-matmul", [768, 768, 256], [64, 64, 16], "f32 f32 f32", "silu"),
    matmul("triton-skinny-matmul", [32, 2048, 2048], [32, 64, 64], "f16 f16 f32", "atomic", splits=4),
    attention("triton-narrow-attention", 20, 384, [64, 64, 32, 0], 80),
    attention("triton-long-attention", 2, 2048, [32, 128, 64, 1], 80, num_warps=2, num_stages=2),
    Scenario("int4-small-groups", "int4-gemm --m 64 --n 3072 --k 768 --tile 32x64x64 --group 32 --dtype bf16"),
    Scenario("grouped-attention", "flash-attention --seq 384 --heads 32 --kv-heads 4 --head-dim 96 --tile 64x32"),
    Scenario("int8-gemm", "gemm --m 896 --n 1152 --k 1024 --dtype int8 --b-major k --tile 128x64x128 --stages 3"),
    Scenario("ragged-gemm", "gemm --m 1000 --n 520 --k 328 --tile 64x64x32 --stages 4"),
    Cuda("residual_norm", [768], [256], [f16(768 * K), f16(768 * K), f16(K), zeros(768 * K, "f16")]),
    Cuda("cross_entropy", [256], [512], [f32(2000 * K), zeros(256), 8000]),
    Cuda("append_to_cache", [K], [128], [f16(M), f16(M), zeros(4 * M, "f16"), 2 * K]),
    Cuda("route_tokens", [K], [256], [f32(256 * K), zeros(32 * K, "i32"), zeros(32 * K)]),
    Cuda("dequantize", [2 * K], [256], [f32(512 * K), f32(32 * K), zeros(4 * M, "f16")]),
    Cuda("patches", [800], [128], [f32(100 * K), zeros(900 * K), 320]),
    Cuda("batch_norm", [528], [256], [f32(1568 * K), f32(128), zeros(1568 * K), 784, 1568 * K]),
    Cuda("bias_gradient", [96], [32, 8], [f16(1536 * K), zeros(3 * K), 512, 3 * K]),
    Cuda("thread_attention", [128], [128], [f32(256 * K), f32(4 * K), f32(4 * K), zeros(256 * K), 256]),
    Cuda("byte_gemm", [16, 16], [256], [f32(64 * K), f32(64 * K), zeros(256 * K, "i32"), 512, 128]),
    Cuda("long_filter", [512], [256], [f32(129 * K), f32(96), zeros(128 * K), 96]),
    Cuda("edges", [24, 96], [32, 8], [f32(144 * K), zeros(576 * K, "i8"), 768]),
    Cuda("complex_products", [1536], [256], [f32(768 * K), f32(768 * K), zeros(768 * K)]),
    Cuda("hadamard", [1500], [128], [f32(750 * K), zeros(750 * K)]),
    Cuda("page_rank", [384], [256], [f32(96 * K), zeros(96 * K), 96 * K]),
    Cuda("pair_distances", [12, 48], [32, 8], [f32(24 * K), zeros(144 * K), 384, 64]),
    Cuda("newton_roots", [528], [256], [f32(132 * K), zeros(132 * K)]),
    Cuda("extremes", [264], [256], [f32(4 * M), zeros(1, "i32"), M]),
    Cuda("edit_distances", [264], [128], [f32(33 * K), zeros(33 * K), 128]),
    Cuda("padded_transpose", [40, 40], [32, 8], [f32(1600 * K), zeros(1600 * K), 1280]),
    Triton("triton-row-softmax", "row_softmax", [K], [f16(1504 * K), zeros(1504 * K, "f16"), 1504], [2 * K]),
    Triton("triton-rotate-heads", "rotate_heads", [512], [f16(M), f32(32 * K), zeros(M, "f16")], [16, 64]),
    Triton("triton-matrix-vector", "matrix_vector", [256], [f16(4 * M), f16(2 * K), zeros(2 * K), 2 * K], [8, 256]),
    Triton("triton-momentum", "momentum", [1280], [f32(640 * K), f16(640 * K), f32(640 * K)], [512]),
    matmul("triton-wide-tiles", [768, 2048, 512], [64, 256, 32], "f16 f16 f16", num_warps=8, num_stages=3),
    matmul("triton-one-stage", [640, 640, 640], [64, 64, 64], "bf16 bf16 bf16", num_stages=1),
    matmul("triton-flat-matmul", [2048, 1536, 64], [128, 64, 32], "f16 f16 f32", "silu"),
    matmul("triton-small-ieee", [384, 384, 384], [32, 64, 16], "f32 f32 f32", "ieee", num_stages=2),
    matmul("triton-byte-weights", [128, 1536, 1024], [64, 32, 64], "bf16 i8 bf16"),
    attention("triton-wide-attention", 6, 640, [128, 64, 128, 1], 80, num_warps=8, num_stages=2),
    attention("triton-short-attention", 96, 128, [64, 64, 64, 0], 80),
    Scenario("int4-wide-groups", "int4-gemm --m 128 --n 1536 --k 1024 --tile 64x64x128 --group 128"),
    Scenario("causal-attention", "flash-attention --seq 896 --heads 10 --tile 128x64 --causal"),
    Scenario("padded-gemm", "gemm --m 1280 --n 1024 --k 384 --tile 128x128x32 --smem padded --stages 3"),
    Scenario("plain-gemm", "gemm --m 768 --n 640 --k 512 --dtype bf16 --tile 64x128x64 --smem plain --stages 2"),
    Scenario("tf32-gemm", "gemm --m 640 --n 896 --k 256 --dtype tf32 --b-major k --tile 64x64x32 --stages 3"),
    Cuda("relu_gradient", [768], [256], [f32(768 * K), f32(768 * K), zeros(768 * K)]),
    Cuda("softmax_gradient", [384], [256], [f32(576 * K), f32(576 * K), zeros(576 * K), 1536]),
    Cuda("gradient_norm", [264], [512], [f16(3 * M), zeros(1), 1536 * K]),
    Cuda("sign_descent", [1400], [256], [f32(350 * K), f32(350 * K), f32(350 * K)]),
    Cuda("focal_loss", [1800], [256], [f32(450 * K), zeros(450 * K)]),
    Cuda("memory_cell", [320], [512], [f32(640 * K), f32(160 * K), zeros(160 * K, "f16")]),
    Cuda("embedding_bags", [K], [128], [f32(M // 2), zeros(128 * K), 4 * K, 24]),
    Cuda("outer_products", [16, 48], [32, 8], [f32(12 * K), f32(16 * K), zeros(192 * K), 32]),
    Cuda("pool_gradient", [4, 896], [256], [f32(196 * K), zeros(784 * K), 896]),
    Cuda("group_norm", [256], [256], [f16(784 * K), zeros(784 * K, "f16"), 3136]),
    Cuda("cosines", [640], [256], [f32(640 * K), f32(640 * K), zeros(5 * K)]),
    Cuda("box_overlaps", [16, 64], [128], [f32(8 * K), zeros(128 * K, "i32")]),
    Cuda("rotate_image", [16, 64], [32, 8], [f32(256 * K), zeros(256 * K), 512]),
    Cuda("medians", [2 * K], [256], [f32(513 * K), zeros(512 * K)]),
    Cuda("best_paths", [128], [64], [f32(256 * K), f32(4 * K), zeros(8 * K), 32]),
    Cuda("bit_distances", [396], [128], [f32(198 * K), f32(256), zeros(50 * K, "i32"), 64]),
    Cuda("digit_counts", [512], [256], [f32(512 * K), zeros(128 * K, "i32")]),
    Cuda("noisy_samples", [1200], [512], [f32(600 * K), zeros(600 * K), 5]),
    Cuda("discounted_returns", [64], [128], [f32(384 * K), zeros(384 * K), 48]),
    Cuda("gram_tiles", [16, 16], [32, 8], [f32(96 * K), zeros(256 * K), 192]),
    Triton("triton-wide-softmax", "row_softmax", [192], [f16(750 * K), zeros(750 * K, "f16"), 4000], [4 * K]),
    Triton("triton-wide-gradient", "norm_gradient", [256], [f16(M), f16(M), f32(4 * K), zeros(M, "f16")], [4 * K]),
    Triton("triton-long-rows", "matrix_vector", [192], [f16(3 * M), f16(4 * K), zeros(768), 4 * K], [4, 512]),
    Triton("triton-short-sums", "running_sums", [1200], [f32(600 * K), zeros(600 * K)], [512]),
    matmul("triton-tall-tiles", [1536, 768, 448], [256, 64, 32], "f16 f16 f16", num_warps=8, num_stages=3),
    matmul("triton-deep-tiles", [512, 640, 1536], [64, 64, 128], "bf16 bf16 f32", num_stages=2),
    matmul("triton-five-stages", [896, 1024, 640], [128, 64, 32], "f16 f16 f16", "silu", num_stages=5),
    matmul("triton-wide-ieee", [512, 768, 128], [64, 128, 16], "f32 f32 f32", "ieee", num_warps=8),
    matmul("triton-four-splits", [256, 384, 2048], [64, 64, 32], "bf16 bf16 f32", "atomic", splits=4),
    attention("triton-many-heads", 40, 256, [128, 32, 64, 0], 80),
    attention("triton-small-steps", 12, 640, [64, 32, 64, 1], 80, num_stages=4),
    Scenario("int4-thin-tiles", "int4-gemm --m 32 --n 2560 --k 1280 --tile 32x128x64 --group 64 --stages 4"),
    Scenario("wide-attention", "flash-attention --seq 448 --heads 16 --head-dim 128 --dtype bf16"),
    Scenario("eight-warps-gemm", "gemm --m 1536 --n 1024 --k 448 --tile 128x128x64 --warps 4x2"),
    Scenario("small-tiles-gemm", "gemm --m 576 --n 704 --k 896 --b-major k --tile 32x64x64 --stages 3"),
    Scenario("transposed-gemm", "gemm --m 1024 --n 896 --k 320 --a-major m --tile 128x64x32 --stages 4"),
]

GEMM = "gemm --form hopper"
ATTENTION = "flash-attention --form hopper"
HOPPER: list[Case] = [
    Cuda("cluster_norm", [512], [256], [f32(M // 2), zeros(M // 2)]),
    matmul("wgmma-matmul", [1024, 1024, 512], [128, 128, 64], "f16 f16 f16", target=90, num_warps=8),
    Cuda("cluster_halos", [64], [256], [f32(16 * K), zeros(16 * K), 16]),
    matmul("wgmma-wide-matmul", [1024, 2048, 256], [128, 256, 64], "bf16 bf16 bf16", target=90, num_warps=8),
    matmul("wgmma-small-tiles", [1024, 1024, 512], [64, 64, 32], "f16 f16 f32", "silu", target=90, num_stages=4),
    matmul("wgmma-fp8-matmul", [1024, 1024, 1024], [128, 64, 128], "e4m3 e4m3 f16", target=90),
    matmul("wgmma-tf32-matmul", [512, 1024, 256], [64, 128, 32], "f32 f32 f32", target=90),
    matmul("wgmma-split-matmul", [256, 256, 4096], [64, 128, 64], "f16 f16 f32", "atomic", target=90, splits=8),
    matmul("wgmma-mixed-matmul", [64, 4096, 1024], [64, 64, 64], "f16 i8 f16", target=90),
    attention("wgmma-attention", 12, 512, [128, 64, 128, 0], 90, num_warps=8, num_stages=2),
    linear_attention("wgmma-linear-attention", 90),
    attention("wgmma-causal-attention", 24, 512, [64, 64, 64, 1], 90),
    descriptor_matmul("descriptor-matmul", 1024, 512, [128, 64, 64], 128, num_stages=4),
    Triton(
        "descriptor-scale",
        "descriptor_scale",
        [16, 16],
        [Buffer("f16", M, descriptor=(K, 64, 64)), Buffer("f16", M, False, (K, 64, 64))],
        [64, 64],
        target=90,
    ),
    descriptor_matmul("descriptor-persistent", 1536, 256, [64, 64, 64], 132, num_stages=3),
    Scenario("hopper-gemm", f"{GEMM} --m 1024 --n 1536 --k 512 --tile 128x128x64 --stages 4"),
    Scenario("hopper-multicast", f"{GEMM} --m 1024 --n 2048 --k 512 --tile 128x256x64 --cluster 2x1 --stages 3"),
    Scenario("hopper-persistent", f"{GEMM} --m 2048 --n 1536 --k 256 --tile 128x64x64 --persistent 132 --stages 4"),
    Scenario("hopper-two-stages", f"{GEMM} --m 512 --n 512 --k 2048 --tile 64x64x64 --stages 2"),
    Scenario("hopper-attention", f"{ATTENTION} --seq 768 --heads 8 --head-dim 128 --tile 128x128 --overlap pingpong"),
    Scenario("hopper-fp8", f"{GEMM} --m 1024 --n 1024 --k 1024 --dtype e4m3 --tile 128x128x128 --cluster 2x1"),
    Scenario("hopper-small-attention", f"{ATTENTION} --seq 512 --heads 24 --head-dim 128 --tile 64x64 --overlap none"),
    Scenario("hopper-one-stage", f"{ATTENTION} --seq 640 --heads 8 --tile 128x64 --overlap none --stages 1"),
    Scenario("hopper-causal-attention", f"{ATTENTION} --seq 1024 --heads 8 --tile 128x64 --causal"),
    matmul("wgmma-tall-tiles", [2048, 1024, 384], [256, 64, 64], "f16 f16 f16", target=90, num_warps=8),
    matmul("wgmma-two-waves", [2048, 1536, 128], [128, 64, 32], "bf16 bf16 bf16", "silu", target=90),
    matmul("wgmma-deep-matmul", [256, 512, 3072], [64, 32, 128], "f16 f16 f32", target=90, num_stages=4),
    matmul("wgmma-wide-fp8", [1024, 2048, 512], [128, 128, 64], "e4m3 e4m3 bf16", target=90, num_warps=8),
    attention("wgmma-narrow-attention", 20, 384, [64, 128, 32, 0], 90, num_stages=2),
    attention("wgmma-long-attention", 4, 1536, [128, 128, 64, 1], 90, num_warps=8, num_stages=2),
    descriptor_matmul("descriptor-large-tiles", 1280, 384, [128, 128, 64], 100, num_warps=8, num_stages=3),
    descriptor_matmul("descriptor-deep-matmul", 512, 2048, [64, 128, 64], 32, num_stages=5),
    Scenario(
        "hopper-scaled-fp8", f"{GEMM} --m 768 --n 1024 --k 1536 --dtype e4m3 --scale-block 128 --tile 128x128x128"
    ),
    Scenario("hopper-four-blocks", f"{GEMM} --m 1024 --n 1024 --k 768 --dtype bf16 --tile 128x128x64 --cluster 2x2"),
    Scenario("hopper-window-attention", f"{ATTENTION} --seq 1536 --heads 6 --window 300 --tile 128x128"),
    Scenario("hopper-grouped-attention", f"{ATTENTION} --seq 384 --heads 32 --kv-heads 8 --tile 192x64 --stages 3"),
    matmul("wgmma-flat-matmul", [2048, 2048, 64], [128, 128, 32], "f16 f16 f16", target=90, num_warps=8),
    matmul("wgmma-narrow-tiles", [1536, 384, 1024], [128, 32, 64], "bf16 bf16 f32", target=90, num_stages=4),
    matmul("wgmma-fp8-silu", [768, 1536, 768], [64, 128, 128], "e4m3 e4m3 f16", "silu", target=90),
    matmul("wgmma-byte-weights", [128, 2048, 768], [64, 32, 128], "bf16 i8 bf16", target=90),
    attention("wgmma-wide-attention", 8, 640, [128, 64, 128, 1], 90, num_warps=8, num_stages=3),
    attention("wgmma-short-attention", 96, 128, [64, 64, 64, 0], 90),
    descriptor_matmul("descriptor-wide-tiles", 1024, 768, [64, 128, 64], 128, num_stages=4),
    descriptor_matmul("descriptor-few-blocks", 768, 512, [128, 64, 64], 36, num_stages=3),
    Scenario("hopper-tall-gemm", f"{GEMM} --m 3072 --n 640 --k 384 --dtype bf16 --tile 256x64x64 --stages 4"),
    Scenario("hopper-paired-blocks", f"{GEMM} --m 1280 --n 1280 --k 640 --tile 128x128x64 --cluster 1x2 --stages 5"),
    Scenario("hopper-long-attention", f"{ATTENTION} --seq 1280 --heads 5 --head-dim 128 --tile 128x64 --causal"),
    Scenario("hopper-many-heads", f"{ATTENTION} --seq 256 --heads 80 --tile 128x128"),
    matmul("wgmma-five-stages", [1280, 1024, 640], [128, 128, 32], "f16 f16 f16", target=90, num_stages=5),
    matmul("wgmma-long-steps", [640, 768, 1536], [64, 64, 128], "bf16 bf16 f32", target=90),
    matmul("wgmma-tall-fp8", [2048, 768, 640], [256, 64, 128], "e4m3 e4m3 f16", target=90, num_warps=8),
    matmul("wgmma-four-splits", [384, 512, 2048], [128, 64, 64], "f16 f16 f32", "atomic", target=90, splits=4),
    attention("wgmma-many-heads", 40, 256, [128, 64, 64, 0], 90, num_warps=8),
    attention("wgmma-small-steps", 12, 640, [64, 32, 128, 1], 90, num_stages=2),
    descriptor_matmul("descriptor-small-tiles", 640, 896, [64, 64, 64], 100, num_stages=4),
    descriptor_matmul("descriptor-three-rounds", 1536, 320, [128, 128, 64], 48, num_warps=8, num_stages=3),
    Scenario("hopper-wide-gemm", f"{GEMM} --m 896 --n 2304 --k 448 --tile 128x192x64 --stages 4"),
    Scenario("hopper-deep-fp8", f"{GEMM} --m 640 --n 768 --k 2560 --dtype e4m3 --tile 64x128x128 --stages 5"),
    Scenario("hopper-shared-heads", f"{ATTENTION} --seq 640 --heads 16 --kv-heads 2 --head-dim 128 --tile 128x64"),
    Scenario("hopper-free-attention", f"{ATTENTION} --seq 896 --heads 12 --tile 128x128 --overlap none --causal"),
]

HELD_OUT_CLASSIC: list[Case] = [
    Cuda("normalize_pixels", [2352], [256], [f32(588 * K), zeros(1764 * K, "f16"), 588 * K]),
    Cuda("add_positions", [K], [384], [f32(1536 * K), f32(192 * K), zeros(768 * K, "f16"), 2 * K]),
    Cuda("split_heads", [1536], [128], [f16(1536 * K), zeros(1536 * K, "f16"), 16]),
    Cuda("gated_product", [256], [256], [f16(1408 * K), zeros(704 * K, "f16"), 1408]),
    Cuda("merge_splits", [512], [128], [f32(768 * K), f32(6 * K), zeros(64 * K), 12]),
    Cuda("mix_experts", [512], [256], [f32(M), f32(2 * K), zeros(512 * K), K]),
    Cuda("penalize_repeats", [96], [256], [f32(750 * K), 8000, 700]),
    Cuda("find_thresholds", [256], [256], [f32(512 * K), zeros(256), 50]),
    Cuda("quantize_groups", [1280], [256], [f32(1280 * K), zeros(1280 * K, "i8"), zeros(40 * K)]),
    Cuda("low_rank_update", [8, 96], [256], [f32(1536), f32(32 * K), f32(192 * K), 16]),
    Cuda("state_steps", [96], [128], [f32(480 * K), f32(96 * K), zeros(480 * K), 40]),
    Cuda("key_scores", [256], [128], [f16(2 * M), f16(16 * K), zeros(32 * K)]),
    Cuda("pointwise_convolution", [49, 8], [128], [f32(294 * K), f32(3 * K), zeros(392 * K), 48]),
    Cuda("pixel_shuffle", [3, 768], [256], [f32(576 * K), zeros(576 * K), 384]),
    Cuda("mean_pool", [64], [384], [f16(2304 * K), zeros(24 * K), 96]),
    Cuda("table_distances", [396], [256], [f32(768 * K), f32(K), zeros(768 * K), 768 * K]),
    Cuda("filter_bank", [600], [96], [f32(240000), f32(19200), zeros(57600), 200]),
    Cuda("decode_boxes", [800], [128], [f32(400 * K), f32(100 * K), zeros(400 * K), 320]),
    Cuda("rank_scores", [320], [256], [f32(80 * K), zeros(80 * K, "i32")]),
    Cuda("sharpen", [24, 48], [32, 16], [f32(576 * K), zeros(576 * K), 768]),
    Triton("triton-narrow-norm", "scale_and_shift", [640], [f16(1280 * K), f32(512), zeros(1280 * K, "f16")], [8, 256]),
    Triton("triton-wide-norm", "scale_and_shift", [448], [f16(896 * K), f32(4 * K), zeros(896 * K, "f16")], [1, 2 * K]),
    Triton("triton-greedy-tokens", "greedy_tokens", [160], [f16(1920 * K), zeros(160, "i32"), 12 * K], [K]),
    Triton("triton-small-transpose", "transpose", [40, 40], [f32(1600 * K), zeros(1600 * K), 1280], [32]),
    matmul("triton-square-tiles", [1280, 1280, 448], [128, 128, 64], "bf16 bf16 bf16", num_warps=8, num_stages=3),
    matmul("triton-thin-tiles", [48, 3072, 1280], [16, 128, 64], "f16 f16 f16", "silu", num_stages=3),
    matmul("triton-six-splits", [192, 512, 3072], [64, 128, 32], "f16 f16 f32", "atomic", splits=6),
    matmul("triton-deep-tf32", [512, 640, 640], [128, 64, 32], "f32 f32 f32", num_stages=2),
    matmul("triton-tall-ieee", [768, 512, 192], [128, 32, 16], "f32 f32 f32", "ieee"),
    attention("triton-wide-steps", 10, 768, [64, 128, 64, 0], 80, num_stages=2),
    attention("triton-causal-heads", 28, 384, [128, 64, 32, 1], 80),
    Scenario("int4-three-stages", "int4-gemm --m 96 --n 2048 --k 1536 --tile 32x64x128 --group 128 --stages 3"),
    Scenario("shared-heads-attention", "flash-attention --seq 576 --heads 24 --kv-heads 6 --tile 64x64 --causal"),
    Scenario("wide-tiles-gemm", "gemm --m 896 --n 1792 --k 384 --dtype bf16 --tile 64x256x32 --stages 4"),
    Scenario("deep-int8-gemm", "gemm --m 512 --n 768 --k 2048 --dtype int8 --b-major k --tile 64x64x128 --stages 4"),
    Scenario("two-waves-gemm", "gemm --m 2048 --n 1792 --k 192 --tile 64x64x64 --stages 2"),
]

HELD_OUT_HOPPER: list[Case] = [
    matmul("wgmma-three-stages", [1536, 1280, 448], [128, 128, 64], "bf16 bf16 bf16", "silu", target=90, num_warps=8),
    matmul("wgmma-short-rows", [64, 6144, 896], [64, 64, 64], "f16 f16 f16", target=90, num_stages=5),
    matmul("wgmma-deep-fp8", [512, 896, 2560], [64, 64, 256], "e4m3 e4m3 f32", target=90),
    matmul("wgmma-deep-tf32", [768, 768, 512], [128, 64, 32], "f32 f32 f32", target=90, num_stages=4),
    attention("wgmma-wide-steps", 10, 768, [64, 128, 64, 0], 90, num_stages=2),
    attention("wgmma-causal-heads", 28, 384, [128, 64, 64, 1], 90, num_warps=8),
    descriptor_matmul("descriptor-two-stages", 896, 640, [128, 64, 64], 98, num_stages=2),
    descriptor_matmul("descriptor-four-rounds", 1280, 448, [64, 128, 64], 50, num_stages=4),
    Scenario("hopper-narrow-gemm", f"{GEMM} --m 1536 --n 704 --k 896 --dtype bf16 --tile 128x64x64 --stages 6"),
    Scenario("hopper-paired-fp8", f"{GEMM} --m 1280 --n 1536 --k 1280 --dtype e4m3 --tile 128x256x128 --cluster 2x1"),
    Scenario("hopper-tall-attention", f"{ATTENTION} --seq 960 --heads 14 --tile 192x64 --causal"),
    Scenario("hopper-short-window", f"{ATTENTION} --seq 1024 --heads 10 --head-dim 128 --window 160 --tile 128x64"),
]

TUNED_ON = {"classic": CLASSIC, "Hopper": HOPPER}
HELD_OUT = {"classic": HELD_OUT_CLASSIC, "Hopper": HELD_OUT_HOPPER}

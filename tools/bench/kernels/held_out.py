"""The launches that the cycle model is never tuned on."""

from case import (
    Case,
    Cuda,
    K,
    M,
    Scenario,
    Triton,
    attention,
    bf16,
    descriptor_attention,
    descriptor_matmul,
    f16,
    f32,
    matmul,
    zeros,
)
from hopper import ATTENTION, GEMM

CLASSIC: list[Case] = [
    Cuda(
        "swiglu_mma", [43, 4], [128], [bf16(256 * K), bf16(688 * K), bf16(688 * K), zeros(688 * K, "bf16"), 1376, 512]
    ),
    Cuda(
        "draft_attention_mma", [8, 12], [128], [f16(48 * K), *[f16(3 * M)] * 2, zeros(384 * K, "f16"), zeros(1536), 128]
    ),
    Cuda("input_gradient_mma", [8, 15], [256], [f32(300 * K), f32(320 * K), f32(960 * K), zeros(960 * K), K, 320]),
    Cuda("block_sparse_wmma", [32, 6], [256], [f16(1536 * K), f16(M), f32(256), zeros(1536 * K, "f16"), 2 * K, 8]),
    Cuda("grouped_convolution", [14, 16, 2], [56, 4], [f32(784 * K), f32(9 * K), f32(128), zeros(784 * K)]),
    Cuda("mask_products", [40, 2, 2], [128], [f32(25 * K), f32(640000), zeros(500000), 100, 2500, 128]),
    Cuda("align_regions", [588], [256], [f32(320000), f32(96), zeros(147 * K), 128, 50, 2, 147 * K]),
    Cuda("factored_moments", [11, 32], [256], [bf16(2816 * K), zeros(K), zeros(2816)]),
    Cuda(
        "sandwich_norm", [480], [288], [bf16(1080 * K), bf16(1080 * K), bf16(2304), bf16(2304), zeros(1080 * K, "bf16")]
    ),
    Cuda("quantize_key_channels", [8, 72], [128], [f16(2304 * K), zeros(288 * K, "i32"), zeros(144 * K, "f16"), K]),
    Cuda("additive_gemv", [320], [256], [f32(640 * K), f16(4 * K), f16(4 * K), f16(2560), zeros(2560, "f16"), 4 * K]),
    Cuda("verify_drafts", [48], [K], [f32(1500 * K), f32(1500 * K), f32(48), zeros(48, "i32"), 32000]),
    Cuda("packed_positions", [96], [256], [f32(768 * K), zeros(768 * K, "i32"), 8 * K]),
    Cuda("mask_by_grammar", [25, 4], [256], [f16(201216), f32(6288), f32(4), 6288]),
    Triton(
        "triton-strided-convolution",
        "strided_convolution",
        [49, 2],
        [f16(1568 * K), f16(288 * K), f16(256), zeros(784 * K, "f16"), 28, 128, 256],
        [64, 128, 32],
    ),
    Triton(
        "triton-query-gradient",
        "query_gradient",
        [10, 12],
        [*[bf16(480 * K)] * 5, f32(7680), zeros(480 * K, "bf16"), 640],
        [64, 32, 64],
    ),
    Triton("triton-compensated-adam", "compensated_adam", [733], [*[bf16(750000)] * 5, 750000], [K]),
    matmul("triton-down-projection", [256, 1536, 2240], [64, 64, 64], "bf16 bf16 bf16", num_stages=4),
    matmul("triton-gate-projection", [640, 2816, 384], [128, 128, 32], "bf16 bf16 bf16", "silu", num_stages=3),
    attention("triton-prompt-attention", 8, 704, [64, 32, 128, 1], 80, num_stages=3),
    attention("triton-image-attention", 6, 1024, [128, 64, 64, 0], 80, num_warps=8, num_stages=4),
    Scenario("output-projection-gemm", "gemm --m 1500 --n 768 --k 768 --b-major k --tile 128x64x64 --stages 3"),
    Scenario(
        "int4-draft-batch", "int4-gemm --m 24 --n 4096 --k 1792 --tile 32x64x128 --group 64 --dtype bf16 --stages 4"
    ),
    Scenario(
        "chat-prefill-attention",
        "flash-attention --seq 730 --heads 12 --kv-heads 4 --head-dim 128 --dtype bf16 --tile 128x32 --causal",
    ),
]

HOPPER: list[Case] = [
    matmul("wgmma-largest-tiles", [1536, 1792, 384], [256, 128, 64], "f16 f16 f16", target=90, num_warps=8),
    matmul("wgmma-six-splits", [128, 1280, 3072], [128, 128, 64], "bf16 bf16 f32", "atomic", target=90, splits=6),
    attention("wgmma-square-steps", 9, 640, [128, 128, 128, 0], 90, num_warps=8, num_stages=2),
    descriptor_attention("descriptor-attention", 14, 640, [128, 64], num_warps=8, num_stages=3),
    descriptor_matmul("descriptor-tall-tiles", 1536, 448, [256, 128, 64], 72, num_warps=8, num_stages=3),
    Scenario("hopper-persistent-pairs", f"{GEMM} --m 2304 --n 1536 --k 256 --cluster 2x1 --persistent 132 --stages 4"),
    Scenario("hopper-ragged-attention", f"{ATTENTION} --seq 700 --heads 18 --tile 128x64 --causal --stages 4"),
    Scenario("hopper-deep-attention", f"{ATTENTION} --seq 1664 --heads 3 --tile 64x128 --overlap none --stages 3"),
]

HELD_OUT = {"classic": CLASSIC, "Hopper": HOPPER}

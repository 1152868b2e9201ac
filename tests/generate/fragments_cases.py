"""The launches and float64 references of the cases that fragments.py builds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]


@dataclass(frozen=True)
class Cuda:
    file: str
    name: str
    defines: tuple[str, ...] = ()
    shared: int = 0
    debug: bool = False


@dataclass(frozen=True)
class Triton:
    name: str
    constants: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Buffer:
    dtype: str
    shape: tuple[int, ...]
    random: bool = False
    data: Array | None = None


@dataclass(frozen=True)
class Case:
    """The kernel's arguments are `buffers` and then `sizes`. `tolerance` is relative to the largest result."""

    name: str
    about: str
    kernel: Cuda | Triton
    grid: tuple[int, ...]
    threads: int
    buffers: dict[str, Buffer]
    sizes: tuple[int, ...]
    reference: Callable[[Tensors], Tensors]
    tolerance: float = 2e-3
    group: str = "right"


CASES: list[Case] = []
RNG = np.random.default_rng(0)
M, N, K = 64, 96, 128


def normal(*shape: int, dtype: str = "f16") -> Buffer:
    return Buffer(dtype, shape, random=True)


def zeros(*shape: int, dtype: str = "f32") -> Buffer:
    return Buffer(dtype, shape)


def given(data: Array) -> Buffer:
    return Buffer(f"{data.dtype.kind}{8 * data.itemsize}", data.shape, data=np.ascontiguousarray(data))


def add(case: Case) -> Case:
    CASES.append(case)
    return case


def redeclared(base: Case, name: str, about: str, **shapes: tuple[int, ...]) -> None:
    """`base` with other shapes declared for some buffers, or with all of them flat."""
    shapes = shapes or {key: (prod(buffer.shape),) for key, buffer in base.buffers.items()}
    buffers = {key: replace(buffer, shape=shapes.get(key, buffer.shape)) for key, buffer in base.buffers.items()}

    def reference(t: Tensors) -> Tensors:
        return base.reference({key: t[key].reshape(buffer.shape) for key, buffer in base.buffers.items()})

    add(replace(base, name=name, about=about, buffers=buffers, reference=reference))


def fault(base: Case, name: str, about: str, group: str = "wrong") -> None:
    """`base` compiled with the option that is named after the fault."""
    assert isinstance(base.kernel, Cuda)
    kernel = replace(base.kernel, defines=(*base.kernel.defines, name.upper().replace("-", "_")))
    add(replace(base, name=name, about=about, kernel=kernel, group=group))


def a_b(t: Tensors) -> Tensors:
    return {"C": t["A"] @ t["B"]}


def a_bt(t: Tensors) -> Tensors:
    return {"C": t["A"] @ t["B"].T}


def plain(dtype: str = "f16", out: str = "f32", m: int = M, n: int = N, k: int = K) -> dict[str, Buffer]:
    return {"A": normal(m, k, dtype=dtype), "B": normal(n, k, dtype=dtype), "C": zeros(m, n, dtype=out)}


def matmul(
    name: str,
    about: str,
    kernel: Cuda | Triton,
    buffers: dict[str, Buffer],
    reference: Callable[[Tensors], Tensors] = a_bt,
    splits: int = 1,
) -> Case:
    """An M x N x K product with a warp to each 16 x 8 tile, or in Triton two warps to each 32 x 32 tile."""
    (rows, columns), threads = ((16, 8), 32) if isinstance(kernel, Cuda) else ((32, 32), 64)
    grid = (N // columns, M // rows) + ((splits,) if splits > 1 else ())
    return Case(name, about, kernel, grid, threads, buffers, (N, K), reference)


def staged_gemm(name: str, about: str, *defines: str, m: int = 128, n: int = 192, k: int = 320) -> Case:
    kernel = Cuda("gemm.cu", "gemm", defines, shared=4 * 2 * 64 * (72 if "PADDED" in defines else 64) * 2)
    buffers = plain("f16", "f16" if "STAGED" in defines else "f32", m, n, k)
    if "B_KN" in defines:
        buffers["B"] = normal(k, n)
    return Case(name, about, kernel, (n // 64, m // 64), 128, buffers, (n, k), a_b if "B_KN" in defines else a_bt)


def pipelined_gemms() -> None:
    nk = add(staged_gemm("cuda-gemm", "A four-stage GEMM with swizzled tiles and B stored [N, K]."))
    kn = add(staged_gemm("cuda-gemm-kn", "B is stored [K, N] and loaded with .trans.", "B_KN"))
    padded = add(staged_gemm("cuda-gemm-padded", "Shared memory is cleared, and its rows are padded.", "PADDED"))
    staged = add(staged_gemm("cuda-gemm-staged", "C goes through a swizzled tile in shared memory.", "STAGED"))
    ragged = add(staged_gemm("cuda-gemm-ragged", "K = 288: half of the last tile is zeros.", k=288))
    square = staged_gemm("", "", n=128)
    redeclared(kn, "cuda-flat", "A GEMM with B stored [K, N], whose buffers are declared flat.")
    fault(kn, "missing-trans", "B is stored [K, N] but is loaded without .trans.")
    fault(nk, "extra-trans", "B is stored [N, K] but is loaded with .trans.")
    fault(nk, "registers-exchanged", "b0 and b1 reach the mma in each other's place.")
    fault(nk, "rows-misordered", "B's row addresses follow A's formula, so b1 holds the next columns, not the next k.")
    fault(nk, "rows-repeated", "Lanes 16-31 point at the rows of B that lanes 0-15 do, so columns of C are repeated.")
    fault(nk, "swizzle-on-read-only", "A is written plainly and read as if it were swizzled.")
    fault(nk, "swizzles-differ", "A is written with two bits of the row in its swizzle, and read with three.")
    fault(padded, "padding-differs", "A is written with rows of 72 and read with rows of 64; the padding is zeros.")
    fault(nk, "stage-off-by-one", "B is read from the stage after A's.")
    fault(nk, "step-after-swizzle", "The step of k is added to A's address after the swizzle.")
    fault(nk, "accumulator-slip", "The last k tile adds to acc[j][i] in place of acc[i][j].")
    fault(ragged, "k-added-twice", "The last tile is moved back to end at K, so k = 224-255 are added twice.")
    fault(nk, "epilogue-registers", "The stores to C confuse c1 and c2.")
    fault(staged, "epilogue-swizzle", "The tile of C in shared memory is written and read with different swizzles.")
    fault(nk, "epilogue-tiles", "acc[i][j] is stored at tile (j, i) of the warp's part of C.")
    fault(ragged, "k-tail-dropped", "k = 256-287 are never added.", "other")
    fault(square, "output-transposed", "The square C is stored transposed.", "other")


def small_gemms() -> None:
    kernel = Cuda("direct.cu", "gemm")
    direct = add(matmul("cuda-direct", "Fragments come straight from global memory.", kernel, plain()))
    fault(direct, "lane-formula", "B's column is taken as lane % 8 and its k from lane / 8.")
    fault(direct, "wrong-stride", "A's rows are taken to be N apart.")
    about = "Built with nvcc -G: fragments pass through local memory and generic addresses."
    add(matmul("cuda-debug", about, replace(kernel, debug=True), plain()))

    about = "An int8 GEMM, whose bytes ldmatrix moves in pairs."
    kernel = Cuda("int8.cu", "gemm")
    int8 = add(Case("cuda-int8", about, kernel, (3, 2), 32, plain("i8", "i32", 32, 48, 256), (48, 256), a_bt, 0))
    fault(int8, "int8-extra-trans", "A is stored [M, K] but is loaded with .trans.")
    fault(int8, "int8-rows-misordered", "A's row addresses follow B's formula, which exchanges a1 and a2.")
    fault(int8, "int8-registers-exchanged", "The second and third registers of B's ldmatrix are exchanged.")
    fault(int8, "int8-swizzle-on-read-only", "B is written plainly and read as if it were swizzled.")

    floats = plain("f32") | {"B": normal(K, N, dtype="f32")}
    tf32 = add(matmul("cuda-tf32", "A tf32 GEMM without ldmatrix.", Cuda("tf32.cu", "gemm"), floats, a_b))
    fault(tf32, "tf32-registers-exchanged", "a1 and a2 are loaded in each other's place.")
    fault(tf32, "tf32-padding-differs", "A is written with rows of 16 and read with rows of 20, which run into B.")
    fault(tf32, "tf32-lane-formula", "B is loaded as for f16, with neighbouring k in a lane.")
    about = "3xTF32 adds each k three times."
    kernel = Cuda("tf32.cu", "gemm", ("THREE_PRODUCTS",))
    add(replace(matmul("cuda-tf32x3", about, kernel, floats, a_b), tolerance=1e-5))
    add(replace(matmul("triton-tf32x3", about, Triton("tf32x3"), floats, a_b), tolerance=1e-5))

    def plus_c(t: Tensors) -> Tensors:
        return {"D": t["A"] @ t["B"] + t["C"]}

    about = "The wmma API, with accumulators that start from C."
    buffers = {"A": normal(M, K), "B": normal(K, N), "C": normal(M, N, dtype="f32"), "D": zeros(M, N)}
    wmma = add(Case("cuda-wmma", about, Cuda("wmma.cu", "gemm"), (N // 16, M // 16), 32, buffers, (N, K), plus_c))
    fault(wmma, "wmma-major", "B is stored [K, N] and loaded as col_major.")

    gemm = add(matmul("triton-gemm", "A pipelined f16 GEMM.", Triton("gemm"), plain("f16", "f16")))
    redeclared(gemm, "triton-flat", "A GEMM whose buffers are declared flat.")
    add(matmul("triton-fp8", "An e4m3 GEMM for sm_89.", Triton("gemm"), plain("e4m3")))
    about = "M = 40, in bf16: rows past M wrap round to the first rows, and are not stored."
    add(replace(matmul("triton-wrapped-rows", about, Triton("wrapped_rows"), plain("bf16", m=40)), sizes=(40, N, K)))


def packed_weights() -> None:
    def with_weights(unpack: Callable[[Tensors], Array]) -> Callable[[Tensors], Tensors]:
        return lambda t: {"C": t["A"] @ unpack(t).reshape(N, K).T}

    def scaled(nibbles: Array, scales: Array) -> Array:
        return np.asarray((nibbles.reshape(N, K) - 8) * scales.repeat(32, axis=1))

    def nibbles(words: Array) -> Array:
        return np.asarray(words[..., None] >> np.arange(0, 32, 4) & 15)

    def int4(words: Array, scales: Buffer) -> dict[str, Buffer]:
        return {"A": normal(M, K), "W": given(words), "scales": scales, "C": zeros(M, N)}

    about = "int4 weights with group scales, interleaved in their words so that a mask makes an f16 pair."
    buffers = int4(RNG.integers(0, 2**32, (N, K // 8), np.uint32), normal(N, K // 32))
    reference = with_weights(lambda t: scaled(nibbles(t["W"]).reshape(-1, 4, 2, 4).transpose(0, 3, 1, 2), t["scales"]))
    add(matmul("cuda-int4", about, Cuda("weights.cu", "int4_weights"), buffers, reference))

    about = "int4 weights with group scales, eight k to a word of [K / 8, N]."
    buffers = int4(RNG.integers(-(2**31), 2**31, (K // 8, N), np.int32), normal(K // 32, N))
    reference = with_weights(lambda t: scaled(nibbles(t["W"].T), t["scales"].T))
    add(matmul("triton-int4", about, Triton("int4_weights"), buffers, reference))

    about = "int4 weights with group scales; a byte holds k and k + K / 2, and enters two products."
    buffers = int4(RNG.integers(0, 256, (N, K // 2), np.uint8), normal(N, K // 32))
    reference = with_weights(lambda t: scaled(np.hstack([t["W"] & 15, t["W"] >> 4]), t["scales"]))
    add(matmul("triton-int4-halves", about, Triton("int4_halves"), buffers, reference))

    about = "f16 weights stored in fragment order."
    kernel = Cuda("weights.cu", "fragment_order")
    buffers = {"A": normal(M, K), "W": normal(N // 8, K // 16, 32, 4), "C": zeros(M, N)}
    reference = with_weights(lambda t: t["W"].reshape(N // 8, K // 16, 8, 4, 2, 2).transpose(0, 2, 1, 4, 3, 5))
    base = add(matmul("cuda-fragment-order", about, kernel, buffers, reference))
    redeclared(base, "cuda-fragment-order-nk", "f16 weights stored in fragment order, but declared [N, K].", W=(N, K))

    buffers = buffers | {"W": normal(N // 32, K // 32, 32, 32)}
    reference = with_weights(lambda t: t["W"].transpose(0, 2, 1, 3))
    base = add(matmul("triton-pretiled", "f16 weights stored tile by tile.", Triton("pretiled"), buffers, reference))
    redeclared(base, "triton-pretiled-nk", "f16 weights stored tile by tile, but declared [N, K].", W=(N, K))

    def two_of_four(t: Tensors) -> Tensors:
        places = (t["kept"][..., None] >> np.arange(0, 16, 2) & 3).reshape(M, K // 4, 2)
        dense = np.zeros((M, K // 4, 4))
        np.put_along_axis(dense, places, t["A"].reshape(places.shape), axis=2)
        return {"C": dense.reshape(M, K) @ t["B"].T}

    pairs = RNG.choice([low | high << 2 for high in range(4) for low in range(high)], (M, K // 16, 4))
    kept = given((pairs << np.arange(0, 16, 4)).sum(axis=2).astype(np.uint16))
    buffers = {"A": normal(M, K // 2), "kept": kept, "B": normal(N, K), "C": zeros(M, N)}
    about = "mma.sp: A holds half of its elements, and their k comes from the metadata."
    add(matmul("cuda-sparse", about, Cuda("weights.cu", "sparse"), buffers, two_of_four))

    def from_blocks(t: Tensors) -> Tensors:
        return {"C": np.einsum("rbmk,rbkn->rmn", t["blocks"], t["B"].reshape(-1, 32, N)[t["columns"]])}

    columns = given(np.array([[1, 3], [0, 1]], np.int32))
    buffers = {"blocks": normal(2, 2, 32, 32), "columns": columns, "B": normal(K, N), "C": zeros(M, N)}
    about = "A is block-sparse, and a loaded index says which rows of B each block meets."
    add(replace(matmul("triton-block-sparse", about, Triton("block_sparse"), buffers, from_blocks), sizes=(N,)))


def convolutions() -> None:
    height = 8
    width = 6
    filters = 32

    def convolve(x: Array, taps: Array) -> Tensors:
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        return {"Y": np.einsum("nhwcrs,rscf->nhwf", windows, taps)}

    def buffers(channels: int, taps: Buffer) -> dict[str, Buffer]:
        return {"X": normal(2, height, width, channels), "F": taps, "Y": zeros(2, height, width, filters)}

    def about(channels: int) -> str:
        spans = ", so one mma spans several taps" if channels < 16 else ""
        return f"A 3 x 3 NHWC convolution with zero padding as an implicit GEMM, with {channels} channels{spans}."

    def filters_first(t: Tensors) -> Tensors:
        return convolve(t["X"], t["F"].transpose(1, 2, 3, 0))

    def filters_last(t: Tensors) -> Tensors:
        return convolve(t["X"], t["F"])

    for c in (32, 8):
        cuda = Cuda("conv.cu", "conv", (f"CHANNELS={c}",))
        sizes = (height, width, filters)
        inputs = buffers(c, normal(filters, 3, 3, c))
        add(Case(f"cuda-conv-c{c}", about(c), cuda, (2, 6), 32, inputs, sizes, filters_first))
    for c in (32, 4):
        triton = Triton("conv", {"H": height, "W": width, "C": c, "filters": filters})
        inputs = buffers(c, normal(3, 3, c, filters))
        add(Case(f"triton-conv-c{c}", about(c), triton, (1, 3), 64, inputs, (), filters_last))


def splits_and_batches() -> None:
    about = "Four warps share K and add their tiles in shared memory."
    kernel = Cuda("split_k.cu", "through_shared")
    add(replace(matmul("cuda-split-k-shared", about, kernel, plain()), threads=128))

    about = "Blocks share K and add to C with atomics."
    add(matmul("cuda-split-k-atomics", about, Cuda("split_k.cu", "through_atomics"), plain(), splits=4))
    add(matmul("triton-split-k-atomics", about, Triton("split_k_atomics"), plain(), splits=2))

    about = "Blocks share K and leave their registers in a workspace; the last to finish adds them."
    buffers = plain() | {"parts": zeros(48, 4, 32, 4), "done": zeros(48, dtype="i32")}
    add(matmul("cuda-split-k-workspace", about, Cuda("split_k.cu", "through_workspace"), buffers, splits=4))
    about = "Blocks share K and leave their tiles in a [splits, M, N] workspace; the last to finish adds them."
    buffers = plain() | {"parts": zeros(2, M, N), "done": zeros(6, dtype="i32")}
    case = matmul("triton-split-k-workspace", about, Triton("split_k_workspace"), buffers, splits=2)
    add(replace(case, sizes=(M, N, K)))

    def einsum(formula: str) -> Callable[[Tensors], Tensors]:
        return lambda t: {"C": np.einsum(formula, t["A"], t["B"])}

    about = "Batch and head axes, with A's heads inside its rows."
    kernel = Cuda("unusual.cu", "batched")
    buffers = {"A": normal(2, 32, 3, 48), "B": normal(2, 3, 48, 16), "C": zeros(2, 3, 32, 16)}
    add(Case("cuda-batched", about, kernel, (2, 2, 6), 32, buffers, (3, 32, 16, 48), einsum("bmhk,bhkn->bhmn")))
    about = "Batch and head axes; the batch shares B, and C's heads lie inside its rows."
    sizes = (3, 64, 32, 96)
    buffers = {"A": normal(2, 3, 64, 96), "B": normal(3, 32, 96), "C": zeros(2, 64, 3, 32)}
    add(Case("triton-batched", about, Triton("batched"), (1, 2, 6), 64, buffers, sizes, einsum("bhmk,hnk->bmhn")))


def attend(q: Array, k: Array, v: Array, causal: bool = False) -> Array:
    """Attention on [heads, S, D], with as many query heads to a key head as the shapes say."""
    k, v = (x.repeat(len(q) // len(k), axis=0) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]))
    weights = np.tril(weights) if causal else weights
    return np.asarray(weights @ v / weights.sum(axis=2, keepdims=True))


def attentions() -> None:
    s = 64
    d = 32

    def heads(queries: int, keys: int) -> dict[str, Buffer]:
        out = zeros(queries, s, d, dtype="f16")
        return {"Q": normal(queries, s, d), "K": normal(keys, s, d), "V": normal(keys, s, d), "O": out}

    def full(t: Tensors) -> Tensors:
        return {"O": attend(t["Q"], t["K"], t["V"])}

    def causal(t: Tensors) -> Tensors:
        return {"O": attend(t["Q"], t["K"], t["V"], causal=True)}

    about = "An online softmax: accumulators become A operands."
    kernel = Cuda("attention.cu", "attention")
    base = add(Case("cuda-attention", about, kernel, (2, 2), 64, heads(2, 2), (s, 1), full))
    fault(base, "repack", "The weights are packed in pairs from rows 8 apart, not from neighbouring keys.")
    redeclared(base, "cuda-flat-attention", "Attention whose buffers are declared flat.")
    about = "Causal attention where three query heads share a key head."
    kernel = replace(kernel, defines=("CAUSAL",))
    add(Case("cuda-gqa-causal", about, kernel, (2, 6), 64, heads(6, 2), (s, 3), causal))
    add(Case("triton-gqa-causal", about, Triton("gqa_causal"), (2, 6), 64, heads(6, 2), (s, 3), causal))

    def gradients(t: Tensors) -> Tensors:
        p = np.exp(t["Q"] @ t["K"].T / 4 - t["L"][:, None])
        ds = p * (t["dO"] @ t["V"].T - t["delta"][:, None])
        return {"dQ": ds @ t["K"], "dK": ds.T @ t["Q"], "dV": p.T @ t["dO"]}

    about = "Attention's backward step, which uses products and their transposes: dV = P^T dO, dK = dS^T Q, dQ = dS K."
    buffers = dict.fromkeys(["Q", "K", "V", "dO"], normal(s, 16))
    buffers |= dict.fromkeys(["L", "delta"], normal(s, dtype="f32")) | dict.fromkeys(["dQ", "dK", "dV"], zeros(s, 16))
    add(Case("cuda-backward", about, Cuda("backward.cu", "backward"), (4,), 32, buffers, (s,), gradients))
    add(Case("triton-backward", about, Triton("backward"), (2,), 64, buffers, (s,), gradients))

    def fused(t: Tensors) -> Tensors:
        q, k, v = t["X"].reshape(96, 3, 2, d).transpose(1, 2, 0, 3)
        return {"O": attend(q, k, v).swapaxes(0, 1)}

    about = "Q, K and V lie side by side in one [S, 3 D] buffer, so the columns that meet differ by D."
    buffers = {"X": normal(96, 6 * d), "O": zeros(96, 2 * d, dtype="f16")}
    add(Case("triton-fused-qkv", about, Triton("fused_qkv"), (3, 2), 64, buffers, (96, 2 * d), fused))

    def paged(t: Tensors) -> Tensors:
        k, v = (t[name][t["table"]].reshape(2, 64, d)[:, :53] for name in "KV")
        return {"O": attend(t["Q"], k, v)}

    about = "Keys and values lie in pages that a table names; the masked end of the table repeats page 0."
    table = given(np.array([[5, 0, 9, 3, 11, 7, 2, 0], [5, 0, 1, 10, 4, 8, 6, 0]], np.int32))
    buffers = {"Q": normal(2, 32, d), "K": normal(12, 8, d), "V": normal(12, 8, d), "table": table}
    add(Case("triton-paged", about, Triton("paged"), (2,), 64, buffers | {"O": zeros(2, 32, d)}, (53,), paged))

    def rotary(t: Tensors) -> Tensors:
        q, k = ((t[name][:, :16] + 1j * t[name][:, 16:]) * (t["cos"] + 1j * t["sin"]) for name in "QK")
        return {"scores": (q @ k.conj().T).real}

    about = "A rotary embedding before the product: each operand's element comes from two columns and two tables."
    buffers = dict.fromkeys("QK", normal(s, d)) | dict.fromkeys(["cos", "sin"], normal(s, 16, dtype="f32"))
    add(Case("triton-rope", about, Triton("rope"), (2, 2), 64, buffers | {"scores": zeros(s, s)}, (s,), rotary))

    def linear(t: Tensors) -> Tensors:
        return {"O": np.tril(t["Q"] @ t["K"].T) @ t["V"]}

    about = "Linear attention in chunks: the running K^T V is both an accumulator and an operand."
    buffers = dict.fromkeys("QKV", normal(96, d)) | {"O": zeros(96, d)}
    add(Case("triton-linear-attention", about, Triton("linear_attention"), (1,), 64, buffers, (96,), linear))


def fusions() -> None:
    def gated(a: Array, gate: Array, up: Array) -> Tensors:
        return {"C": (a @ gate.T) / (1 + np.exp(-a @ gate.T)) * (a @ up.T)}

    about = "SwiGLU: two products, from the halves of W, meet in each result."
    buffers = {"A": normal(M, K), "W": normal(2 * N, K), "C": zeros(M, N)}
    add(matmul("triton-swiglu", about, Triton("swiglu"), buffers, lambda t: gated(t["A"], t["W"][:N], t["W"][N:])))

    about = "SwiGLU with alternating rows of W: two neighbouring columns of one product make each result."
    kernel = Cuda("unusual.cu", "interleaved_gate")
    buffers = buffers | {"W": normal(N, K), "C": zeros(M, N // 2)}
    add(matmul("cuda-swiglu-interleaved", about, kernel, buffers, lambda t: gated(t["A"], t["W"][::2], t["W"][1::2])))

    about = "A persistent kernel with M = 41: rows past M hold stale data of another k, and are not stored."
    add(Case("cuda-persistent", about, Cuda("unusual.cu", "persistent"), (5,), 32, plain(m=41), (41, N, K), a_bt))

    about = "A second mma takes row sums against an operand of ones."
    kernel = Cuda("unusual.cu", "zero_point")
    add(matmul("cuda-zero-point", about, kernel, plain(), lambda t: {"C": t["A"] @ (t["B"] - 3).T}))

    about = "Every column of the second operand is the same vector."
    kernel = Cuda("unusual.cu", "matrix_vector")
    buffers = {"A": normal(M, K), "x": normal(K), "y": zeros(M)}
    add(Case("cuda-matrix-vector", about, kernel, (M // 16,), 32, buffers, (K,), lambda t: {"y": t["A"] @ t["x"]}))

    about = "C = A A^T: tiles below the diagonal are stored a second time, transposed."
    buffers = {"A": normal(N, K), "C": zeros(N, N)}
    triton = Triton("mirrored")
    add(Case("triton-mirrored", about, triton, (3, 3), 64, buffers, (N, K), lambda t: {"C": t["A"] @ t["A"].T}))

    def routed(t: Tensors) -> Tensors:
        expert = t["expert"].repeat(32)[np.argsort(t["slots"])].reshape(32, 2)
        return {"C": np.einsum("tk,tenk,te->ten", t["A"], t["W"][expert], t["gates"])}

    about = "A mixture of experts: rows are gathered and scattered through loaded indices, and each token goes twice."
    slots = given(RNG.permutation(64).astype(np.int32))
    expert = given(np.array([2, 0], np.int32))
    buffers = {"A": normal(32, K), "W": normal(3, N, K), "slots": slots, "expert": expert}
    buffers |= {"gates": normal(32, 2, dtype="f32"), "C": zeros(32, 2, N)}
    add(matmul("triton-experts", about, Triton("experts"), buffers, routed))

    def adapted(t: Tensors) -> Tensors:
        return {"C": t["A"] @ (t["W"] + t["up"] @ t["down"]).T}

    about = "LoRA: one accumulator adds two products, whose k both start at 0."
    buffers = {"A": normal(M, K), "W": normal(N, K), "down": normal(32, K), "up": normal(N, 32), "C": zeros(M, N)}
    add(matmul("triton-lora", about, Triton("lora"), buffers, adapted))

    def real_part(t: Tensors) -> Tensors:
        return {"C": t["A"][0] @ t["B"][0].T - t["A"][1] @ t["B"][1].T}

    about = "The real part of a complex product: the accumulator takes each k once from each plane."
    buffers = {"A": normal(2, M, K), "B": normal(2, N, K), "C": zeros(M, N)}
    add(matmul("triton-complex", about, Triton("complex_real"), buffers, real_part))


for family in (pipelined_gemms, small_gemms, packed_weights, convolutions, splits_and_batches, attentions, fusions):
    family()

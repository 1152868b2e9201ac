// C = A B in 64 x 64 x 64 tiles, through four stages of cp.async and ldmatrix; each of four warps has 32 x 32 of C.
// B is [N, K], or [K, N] with B_KN. Tiles are swizzled, or PADDED. C is f32, or f16 and STAGED in shared memory.
#include "warp.cuh"

#ifdef PADDED
constexpr int PITCH = 72;
INLINE int at(int row, int chunk) { return row * PITCH + chunk * 8; }
#else
constexpr int PITCH = 64;
INLINE int at(int row, int chunk) { return row * PITCH + (chunk ^ row % 8) * 8; }
#endif
constexpr int STAGES = 4, TILE = 64 * PITCH;
extern __shared__ __align__(128) half ring[];
INLINE half* stage_a(int t) { return ring + t % STAGES * 2 * TILE; }
INLINE half* stage_b(int t) { return stage_a(t) + TILE; }

INLINE void fetch(int t, const half* A, const half* B, int N, int K) {
  int m0 = blockIdx.y * 64, n0 = blockIdx.x * 64;
#ifdef K_ADDED_TWICE
  int k0 = min(t * 64, K - 64);  // fault: k-added-twice
#else
  int k0 = t * 64;
#endif
  ROLLED for (int row = threadIdx.x / 8; row < 64; row += 16) {
    int chunk = threadIdx.x % 8, k = k0 + chunk * 8;
    const half* from = A + (m0 + row) * K + k;
#if defined(SWIZZLE_ON_READ_ONLY)
    cp_async(stage_a(t) + row * PITCH + chunk * 8, from, k < K);  // fault: swizzle-on-read-only
#elif defined(SWIZZLES_DIFFER)
    cp_async(stage_a(t) + row * PITCH + (chunk ^ row % 4) * 8, from, k < K);  // fault: swizzles-differ
#else
    cp_async(stage_a(t) + at(row, chunk), from, k < K);
#endif
#ifdef B_KN
    cp_async(stage_b(t) + at(row, chunk), B + (k0 + row) * N + n0 + chunk * 8, k0 + row < K);
#else
    cp_async(stage_b(t) + at(row, chunk), B + (n0 + row) * K + k, k < K);
#endif
  }
}

// The operands of 16 rows of A or 16 columns of B, for step s of tile t.
INLINE void read_a(uint32_t* a, int t, int s, int m) {
  int lane = lane_id();
#if defined(SWIZZLE_ON_READ_ONLY)
  ldmatrix(a, stage_a(t) + at(m + lane % 16, s * 2 + lane / 16));  // fault: swizzle-on-read-only
#elif defined(SWIZZLES_DIFFER)
  ldmatrix(a, stage_a(t) + at(m + lane % 16, s * 2 + lane / 16));  // fault: swizzles-differ
#elif defined(STEP_AFTER_SWIZZLE)
  ldmatrix(a, stage_a(t) + at(m + lane % 16, lane / 16) + s * 16);  // fault: step-after-swizzle
#elif defined(PADDING_DIFFERS)
  ldmatrix(a, stage_a(t) + (m + lane % 16) * 64 + (s * 2 + lane / 16) * 8);  // fault: padding-differs
#else
  ldmatrix(a, stage_a(t) + at(m + lane % 16, s * 2 + lane / 16));
#endif
}
INLINE void read_b(uint32_t* b, int t, int s, int n) {
  int lane = lane_id();
#if defined(MISSING_TRANS)
  ldmatrix(b, stage_b(t) + at(s * 16 + lane % 16, n / 8 + lane / 16));  // fault: missing-trans
#elif defined(B_KN)
  ldmatrix_trans(b, stage_b(t) + at(s * 16 + lane % 16, n / 8 + lane / 16));
#elif defined(EXTRA_TRANS)
  ldmatrix_trans(b, stage_b(t) + at(n + lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));  // fault: extra-trans
#elif defined(ROWS_MISORDERED)
  ldmatrix(b, stage_b(t) + at(n + lane % 16, s * 2 + lane / 16));  // fault: rows-misordered
#elif defined(ROWS_REPEATED)
  ldmatrix(b, stage_b(t) + at(n + lane % 8, s * 2 + lane / 8 % 2));  // fault: rows-repeated
#elif defined(STAGE_OFF_BY_ONE)
  ldmatrix(b, stage_b(t + 1) + at(n + lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));  // fault: stage-off-by-one
#else
  ldmatrix(b, stage_b(t) + at(n + lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));
#endif
}

#define EACH_TILE \
  UNROLLED for (int i = 0; i < 2; i++) UNROLLED for (int j = 0; j < 2; j++) UNROLLED for (int h = 0; h < 2; h++)

KERNEL gemm(const half* A, const half* B, void* C, int N, int K) {
  int wm = warp_id() / 2 * 32, wn = warp_id() % 2 * 32;
#ifdef K_TAIL_DROPPED
  int tiles = K / 64;  // fault: k-tail-dropped
#else
  int tiles = (K + 63) / 64;
#endif
#ifdef PADDED
  ROLLED for (int i = threadIdx.x; i < STAGES * 2 * TILE / 8; i += 128) ((uint4*)ring)[i] = uint4{};
  __syncthreads();
#endif
  ROLLED for (int t = 0; t < STAGES - 1; t++) {
    fetch(t, A, B, N, K);
    commit();
  }
  float acc[2][2][2][4] = {};  // acc[i][j] is a 16 x 16 tile, in two halves
  ROLLED for (int t = 0; t < tiles; t++) {
    wait<1>();  // for tiles t and t + 1
    __syncthreads();
    if (t + STAGES - 1 < tiles) fetch(t + STAGES - 1, A, B, N, K);
    commit();
    ROLLED for (int s = 0; s < 4; s++) {
      uint32_t a[2][4], b[2][4];
      UNROLLED for (int i = 0; i < 2; i++) read_a(a[i], t, s, wm + i * 16);
      UNROLLED for (int j = 0; j < 2; j++) read_b(b[j], t, s, wn + j * 16);
      EACH_TILE {
#if defined(REGISTERS_EXCHANGED)
        mma(acc[i][j][h], a[i], b[j][2 * h + 1], b[j][2 * h]);  // fault: registers-exchanged
#elif defined(ACCUMULATOR_SLIP)
        if (t == tiles - 1) mma(acc[j][i][h], a[i], b[j][2 * h], b[j][2 * h + 1]);  // fault: accumulator-slip
        else mma(acc[i][j][h], a[i], b[j][2 * h], b[j][2 * h + 1]);
#else
        mma(acc[i][j][h], a[i], b[j][2 * h], b[j][2 * h + 1]);
#endif
      }
    }
  }
#ifdef STAGED
  __syncthreads();
  EACH_TILE UNROLLED for (int e = 0; e < 4; e += 2) {
    half* to = ring + at(wm + i * 16 + c_row(e), wn / 8 + j * 2 + h) + c_col(e);
    *(uint32_t*)to = pack(acc[i][j][h][e], acc[i][j][h][e + 1]);
  }
  __syncthreads();
  ROLLED for (int row = threadIdx.x / 8; row < 64; row += 16) {
    int chunk = threadIdx.x % 8;
    uint4* to = (uint4*)((half*)C + (blockIdx.y * 64 + row) * N + blockIdx.x * 64) + chunk;
#ifdef EPILOGUE_SWIZZLE
    *to = *(uint4*)(ring + row * PITCH + (chunk ^ row / 2 % 4) * 8);  // fault: epilogue-swizzle
#else
    *to = *(uint4*)(ring + at(row, chunk));
#endif
  }
#else
  float* out = (float*)C;
  EACH_TILE UNROLLED for (int e = 0; e < 4; e++) {
    int m = blockIdx.y * 64 + wm + c_row(e), n = blockIdx.x * 64 + wn + h * 8 + c_col(e);
#if defined(EPILOGUE_REGISTERS)
    out[(m + i * 16) * N + n + j * 16] = acc[i][j][h][e / 2 + e % 2 * 2];  // fault: epilogue-registers
#elif defined(EPILOGUE_TILES)
    out[(m + j * 16) * N + n + i * 16] = acc[i][j][h][e];  // fault: epilogue-tiles
#elif defined(OUTPUT_TRANSPOSED)
    out[(n + j * 16) * N + m + i * 16] = acc[i][j][h][e];  // fault: output-transposed
#else
    out[(m + i * 16) * N + n + j * 16] = acc[i][j][h][e];
#endif
  }
#endif
}

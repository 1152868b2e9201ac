// Products on tensor cores whose operands come through a ring of cp.async stages. C[m,n] = A[m,k] · B[n,k]ᵀ.
#include "fragments.cuh"

// A block's tile of M×N sums, shared among DOWN×ACROSS warps. A stage has four chunks of 16 bytes of each row.
template <typename T, int M, int N, int DOWN, int ACROSS, int STAGES>
struct Tile {
  static constexpr int ROWS = M / DOWN / 16, COLUMNS = N / ACROSS / 8, THREADS = 32 * DOWN * ACROSS;
  std::conditional_t<sizeof(T) == 1, int, float> sums[ROWS][COLUMNS][4] = {};
  int lane = threadIdx.x % 32, top = threadIdx.x / 32 / ACROSS * 16 * ROWS, left = threadIdx.x / 32 % ACROSS * 8 * COLUMNS;

  static __device__ int swizzle(int row, int chunk) { return 4 * row + (chunk ^ row / 2 % 4); }

  // The callbacks take a place in shared memory, a row of the tile, and a chunk of the whole row.
  template <typename CopyA, typename CopyB>
  __device__ void multiply(int steps, CopyA copy_a, CopyB copy_b) {
    __shared__ uint4 a[STAGES][4 * M], b[STAGES][4 * N];
    auto fill = [&](int step) {
      int row = threadIdx.x / 4, chunk = threadIdx.x % 4;
      if (step < steps) {
        for (int i = 0; i < M; i += THREADS / 4) copy_a(&a[step % STAGES][swizzle(row + i, chunk)], row + i, 4 * step + chunk);
        for (int i = 0; i < N; i += THREADS / 4) copy_b(&b[step % STAGES][swizzle(row + i, chunk)], row + i, 4 * step + chunk);
      }
      commit_copies();
    };
    for (int step = 0; step < STAGES - 1; step++) fill(step);
    for (int step = 0; step < steps; step++) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      fill(step + STAGES - 1);
#pragma unroll
      for (int chunk = 0; chunk < 4; chunk += 2) {
        uint4 rows[ROWS];
        for (int i = 0; i < ROWS; i++) rows[i] = load_matrices(&a[step % STAGES][swizzle(top + 16 * i + lane % 16, chunk + lane / 16)]);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 2) {
          uint4 pair = load_matrices(&b[step % STAGES][swizzle(left + 8 * j + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2)]);
          for (int i = 0; i < ROWS; i++) mma<T>(sums[i][j], rows[i], pair.x, pair.y), mma<T>(sums[i][j + 1], rows[i], pair.z, pair.w);
        }
      }
    }
  }

  // The callback takes a row and a column of C, and the sums of that column and the next.
  template <typename Store>
  __device__ void for_each_pair(Store store) {
#pragma unroll
    for (int i = 0; i < 2 * ROWS; i++) {
#pragma unroll
      for (int j = 0; j < COLUMNS; j++) {
        auto* pair = &sums[i / 2][j][i % 2 * 2];
        store(blockIdx.y * M + top + 8 * i + lane / 4, blockIdx.x * N + left + 8 * j + lane % 4 * 2, pair[0], pair[1]);
      }
    }
  }
};

__device__ auto copy_rows(const uint4* matrix, int first, int chunks) {
  return [=](uint4* to, int row, int chunk) { copy_async(to, matrix + (first + row) * chunks + chunk); };
}

KERNEL __launch_bounds__(256) pipelined_mma(const uint4* a, const uint4* b, half2* c, int n, int k) {
  Tile<half, 128, 128, 2, 4, 3> tile;
  tile.multiply(k / 32, copy_rows(a, blockIdx.y * 128, k / 8), copy_rows(b, blockIdx.x * 128, k / 8));
  tile.for_each_pair([&](int row, int column, float x, float y) { c[(row * n + column) / 2] = __floats2half2_rn(x, y); });
}

KERNEL scaled_byte_mma(const uint4* a, const uint4* b, const float* __restrict__ row_scales, const float2* __restrict__ column_scales,
                       half2* __restrict__ c, int n, int k) {
  Tile<signed char, 128, 64, 2, 2, 4> tile;
  tile.multiply(k / 64, copy_rows(a, blockIdx.y * 128, k / 16), copy_rows(b, blockIdx.x * 64, k / 16));
  tile.for_each_pair([&](int row, int column, int x, int y) {
    float scale = 1e-4f * row_scales[row];
    c[(row * n + column) / 2] = __floats2half2_rn(x * scale * column_scales[column / 2].x, y * scale * column_scales[column / 2].y);
  });
}

// Each tile of rows belongs to one expert, whose weights have gates and values in alternate rows.
KERNEL expert_mma(const uint4* tokens, const uint4* weights, const unsigned* routes, bf16* out, int n, int k, int count) {
  __shared__ int sources[64];
  if (threadIdx.x < 64) sources[threadIdx.x] = routes[blockIdx.y * 64 + threadIdx.x] % count;
  __syncthreads();
  Tile<bf16, 64, 128, 1, 4, 3> tile;
  auto gather = [&](uint4* to, int row, int chunk) { copy_async(to, tokens + sources[row] * (k / 8) + chunk); };
  tile.multiply(k / 32, gather, copy_rows(weights, blockIdx.y / 2 * n + blockIdx.x * 128, k / 8));
  tile.for_each_pair([&](int row, int column, float gate, float value) { out[(row * n + column) / 2] = silu(gate) * value; });
}

// A 3×3 convolution of images of 32×32 pixels with 64 channels, which come last.
KERNEL implicit_convolution(const uint4* images, const uint4* filters, half2* out, int n) {
  Tile<half, 64, 64, 2, 2, 4> tile;
  auto gather = [&](uint4* to, int row, int chunk) {
    int pixel = blockIdx.y * 64 + row, down = chunk / 24 - 1, right = chunk / 8 % 3 - 1;
    bool is_inside = unsigned(pixel / 32 % 32 + down) < 32 && unsigned(pixel % 32 + right) < 32;
    copy_or_clear(to, images + (is_inside ? (pixel + 32 * down + right) * 8 + chunk % 8 : 0), is_inside);
  };
  tile.multiply(18, gather, copy_rows(filters, blockIdx.x * 64, 72));
  tile.for_each_pair([&](int row, int column, float x, float y) { out[(row * n + column) / 2] = __floats2half2_rn(fmaxf(x, 0), fmaxf(y, 0)); });
}

// C = A · B in f16 on Hopper. One warp loads tiles with the copy engine, and one warpgroup multiplies them.
// nvcc -arch=sm_90a -ptx -lineinfo kernel.cu

#include <cuda.h>
#include <cuda_fp16.h>
#include <cstdint>

constexpr int TILE = 64, STAGES = 2, TILE_BYTES = TILE * TILE * 2;

__device__ void arrive(uint32_t barrier) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// It traps where a GPU would otherwise hang.
__device__ void wait(uint32_t barrier, int parity) {
  for (int done = 0, tries = 0; !done; tries++) {
    if (tries == 1 << 20) __trap();
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  }
}

__device__ void load(uint32_t tile, const CUtensorMap& map, int column, int row, uint32_t barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(tile), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

// A tile with rows of 128 bytes and the 128-byte swizzle, so groups of eight rows are 1,024 bytes apart.
__device__ uint64_t descriptor(uint32_t start) { return start / 16 | uint64_t(1024 / 16) << 32 | uint64_t(1) << 62; }

#define EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

// A has k contiguous, and B has n.
__device__ void wgmma(float (&d)[32], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
               "%13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
               "%32, %33, 1, 1, 1, 0, 1;"
               : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24) : "l"(a), "l"(b));
}

extern "C" __global__ void gemm(const __grid_constant__ CUtensorMap A, const __grid_constant__ CUtensorMap B,
                                const __grid_constant__ CUtensorMap C, int K) {
  __shared__ alignas(1024) char tiles[2 * STAGES + 1][TILE_BYTES];
  __shared__ uint64_t barriers[2 * STAGES];
  const uint32_t stages = __cvta_generic_to_shared(tiles), result = stages + 2 * STAGES * TILE_BYTES;
  const uint32_t full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int thread = threadIdx.x, m = blockIdx.y * TILE, n = blockIdx.x * TILE;
  if (thread < STAGES) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(full + 8 * thread));
    asm volatile("mbarrier.init.shared.b64 [%0], 128;" ::"r"(empty + 8 * thread));
  }
  __syncthreads();

  if (thread >= 128) {
#pragma unroll 1
    for (int step = 0; thread == 128 && step * TILE < K; step++) {
      const int stage = step % STAGES, lap = step / STAGES;
      const uint32_t a = stages + 2 * stage * TILE_BYTES, b = a + TILE_BYTES, barrier = full + 8 * stage;
      wait(empty + 8 * stage, (lap + 1) % 2);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "n"(2 * TILE_BYTES));
      load(a, A, step * TILE, m, barrier);
      load(b, B, n, step * TILE, barrier);
    }
    return;
  }

  float sums[32] = {};
#pragma unroll 1
  for (int step = 0; step * TILE < K; step++) {
    const int stage = step % STAGES, lap = step / STAGES;
    const uint32_t a = stages + 2 * stage * TILE_BYTES, b = a + TILE_BYTES;
    wait(full + 8 * stage, lap % 2);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll 1
    for (int k = 0; k < TILE; k += 16) wgmma(sums, descriptor(a + 2 * k), descriptor(b + 128 * k));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    arrive(empty + 8 * stage);
  }

  for (int i = 0; i < 16; i++) {
    const int row = thread / 32 * 16 + thread % 32 / 4 + i % 2 * 8, chunk = i / 2;
    char* to = tiles[2 * STAGES] + row * 128 + (chunk ^ row % 8) * 16 + thread % 4 * 4;
    *(__half2*)to = __floats2half2_rn(sums[2 * i], sums[2 * i + 1]);
  }
  asm volatile("fence.proxy.async; bar.sync 1, 128;" ::: "memory");
  if (thread == 0) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                 ::"l"(&C), "r"(n), "r"(m), "r"(result) : "memory");
  }
}

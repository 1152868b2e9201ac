// C = A · Bᵀ in MXFP8 on sm_100, for an N of 128. One warp loads, one multiplies, and four store the tiles of 128 rows.
// nvcc -arch=sm_100a -lineinfo -ptx kernel.cu

#include <cuda.h>
#include <stdint.h>

#include <initializer_list>

constexpr int STAGES = 2;

// The scales of 128 rows and 128 k lie as tensor memory wants them: [row % 32][row / 32][k / 32].
struct alignas(1024) Stage {
    uint8_t a[128 * 128], b[128 * 128], scales_a[512], scales_b[512];
};

__device__ uint32_t shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void wait(uint64_t* barrier, int parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(shared(barrier)), "r"(parity) : "memory");
}

__device__ void commit(uint64_t* barrier) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared(barrier)));
}

__device__ void load_box(void* to, const CUtensorMap* map, int k, int row, uint64_t* barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(shared(to)), "l"(map), "r"(k), "r"(row), "r"(shared(barrier)) : "memory");
}

__device__ void load_scales(void* to, const uint8_t* from, uint64_t* barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
                 ::"r"(shared(to)), "l"(from), "r"(shared(barrier)) : "memory");
}

// Groups of eight rows lie `stride` bytes apart. The swizzle's code is 2 for 128 bytes.
__device__ uint64_t descriptor(const void* start, uint64_t stride, uint64_t swizzle) {
    return shared(start) >> 4 & 0x3fff | stride >> 4 << 32 | 1ull << 46 | swizzle << 61;
}

__device__ void copy_scales(uint32_t to, const void* from) {
    asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(descriptor(from, 128, 0)));
}

extern "C" __global__ void gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                                const uint8_t* scales_a, const uint8_t* scales_b, float* c, int tiles, int steps) {
    extern __shared__ Stage stages[];
    __shared__ uint64_t full[STAGES], empty[STAGES], multiplied, stored;
    __shared__ uint32_t allocated;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

    if (warp == 0) asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 256;" ::"r"(shared(&allocated)));
    if (threadIdx.x == 0) {
        for (uint64_t* barrier : {full, full + 1, empty, empty + 1, &multiplied})
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared(barrier)));
        asm volatile("mbarrier.init.shared.b64 [%0], 128;" ::"r"(shared(&stored)));
        asm volatile("fence.proxy.async;");
    }
    __syncthreads();
    const uint32_t d = allocated, of_a = d + 128, of_b = d + 132;

#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
        if (warp == 4 && lane == 0) {
#pragma unroll 1
            for (int step = 0, turn = tile * steps; step < steps; step++, turn++) {
                Stage& stage = stages[turn % STAGES];
                uint64_t* barrier = &full[turn % STAGES];
                wait(&empty[turn % STAGES], (turn / STAGES + 1) % 2);
                asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 33792;" ::"r"(shared(barrier)));
                load_box(stage.a, &a, 128 * step, 128 * tile, barrier);
                load_box(stage.b, &b, 128 * step, 0, barrier);
                load_scales(stage.scales_a, scales_a + 512 * turn, barrier);
                load_scales(stage.scales_b, scales_b + 512 * step, barrier);
            }
        } else if (warp == 5 && lane == 0) {
            wait(&stored, (tile + 1) % 2);
            asm volatile("tcgen05.fence::after_thread_sync; // stored");
#pragma unroll 1
            for (int step = 0, turn = tile * steps; step < steps; step++, turn++) {
                Stage& stage = stages[turn % STAGES];
                wait(&full[turn % STAGES], turn / STAGES % 2);
                copy_scales(of_a, stage.scales_a);
                copy_scales(of_b, stage.scales_b);
#pragma unroll 1
                for (uint32_t k = 0; k < 4; k++) {
                    // M and N are 128, the scales are ue8m0, and both operands take them from byte k.
                    const uint32_t instruction = 0x08a00000 + k * 0x20000010;
                    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %6, 0;\n"
                                 "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale [%0], %1, %2, %3, [%4], [%5], adds; }"
                                 ::"r"(d), "l"(descriptor(stage.a + 32 * k, 1024, 2)), "l"(descriptor(stage.b + 32 * k, 1024, 2)),
                                 "r"(instruction), "r"(of_a), "r"(of_b), "r"(step + k));
                }
                commit(&empty[turn % STAGES]);
            }
            commit(&multiplied);
        } else if (warp < 4) {
            wait(&multiplied, tile % 2);
            asm volatile("tcgen05.fence::after_thread_sync; // multiplied");
#pragma unroll 1
            for (int column = 0; column < 128; column += 4) {
                float4 sums;
                asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=f"(sums.x), "=f"(sums.y), "=f"(sums.z), "=f"(sums.w) : "r"(d + (32 * warp << 16) + column));
                asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
                if (column == 124) {
                    asm volatile("tcgen05.fence::before_thread_sync;");
                    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(&stored)) : "memory");
                }
                *reinterpret_cast<float4*>(&c[(128 * tile + threadIdx.x) * 128 + column]) = sums;
            }
        }
    }
    __syncthreads();
    if (warp == 0) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 256;" ::"r"(d));
}

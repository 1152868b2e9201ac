// Streams, pinned memory and host threads.
#include <atomic>
#include <thread>
#include <cooperative_groups.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

constexpr int N = 2048, BYTES = 4 * N;
__constant__ int factor;

__global__ void fill(int* to, int value) { to[blockIdx.x * 256 + threadIdx.x] = value; }
__global__ void scale(const int* from, int* to) { int i = blockIdx.x * 256 + threadIdx.x; to[i] = factor * from[i]; }
__global__ void count(int* sum) { atomicAdd(sum, 1); }
__global__ void await(volatile int* flag, int* to) { while (!*flag) {} __threadfence_system(); *to = 7; }
__global__ void raise(int* data, volatile int* flag) { *data = 7; __threadfence_system(); *flag = 1; }
__global__ void echo(volatile int* box) { for (int i = 1; i <= 20; i++) { while (box[0] != i) {} box[1] = i; } }
__global__ void follow(int** table) { table[0][threadIdx.x] = factor * table[1][threadIdx.x]; printf("%d\n", table[0][threadIdx.x]); }
__global__ void meet() { cooperative_groups::this_grid().sync(); }

int main(int, char** argv) {
  int *a, *b, *pinned, *managed, host[N] = {}, two = 2;
  cudaStream_t s, t, free_running;
  cudaEvent_t event;
  cudaMalloc(&a, BYTES), cudaMalloc(&b, BYTES), cudaMallocHost(&pinned, BYTES), cudaMallocManaged(&managed, BYTES);
  cudaStreamCreate(&s), cudaStreamCreate(&t), cudaStreamCreateWithFlags(&free_running, cudaStreamNonBlocking);
  cudaEventCreate(&event), cudaMemcpy(a, host, BYTES, cudaMemcpyHostToDevice), cudaMemcpyToSymbol(factor, &two, 4);
  auto read = [&](int* from) { cudaMemcpy(host, from, BYTES, cudaMemcpyDeviceToHost); return host[0]; };
  volatile int* flag = pinned;

  // race
  CASE(unordered) { fill<<<8, 256, 0, s>>>(a, 1); scale<<<8, 256, 0, t>>>(a, b); }
  // none
  CASE(event) {
    fill<<<8, 256, 0, s>>>(a, 1); cudaEventRecord(event, s); cudaStreamWaitEvent(t, event); scale<<<8, 256, 0, t>>>(a, b);
    EXPECT(read(b) == 2);
  }
  // race
  CASE(event_too_early) { cudaEventRecord(event, s); fill<<<8, 256, 0, s>>>(a, 1); cudaStreamWaitEvent(t, event); scale<<<8, 256, 0, t>>>(a, b); }
  // none
  CASE(through_the_host) { fill<<<8, 256, 0, s>>>(a, 1); cudaStreamSynchronize(s); scale<<<8, 256, 0, t>>>(a, b); }
  // none
  CASE(through_the_default_stream) { fill<<<8, 256, 0, s>>>(a, 1); cudaMemsetAsync(b, 0, 4); scale<<<8, 256, 0, t>>>(a, b); }
  // race
  CASE(non_blocking) { cudaMemset(a, 0, BYTES); scale<<<8, 256, 0, free_running>>>(a, b); }
  // none
  CASE(halves) { fill<<<4, 256, 0, s>>>(a, 1); fill<<<4, 256, 0, t>>>(a + N / 2, 2); }
  // race
  CASE(halves_overlap) { fill<<<4, 256, 0, s>>>(a, 1); fill<<<4, 256, 0, t>>>(a + N / 2 - 1, 2); }
  // none
  CASE(atomics) { count<<<2, 32, 0, s>>>(a); count<<<2, 32, 0, t>>>(a); EXPECT(read(a) == 128); }
  // race
  CASE(memset_and_atomics) { cudaMemsetAsync(a, 0, 4, s); count<<<2, 32, 0, t>>>(a); }
  // race
  CASE(copy_too_early) { fill<<<8, 256, 0, s>>>(a, 1); cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, t); }
  // race
  CASE(constant) { scale<<<8, 256, 0, s>>>(a, b); cudaMemcpyToSymbolAsync(factor, &two, 4, 0, cudaMemcpyHostToDevice, t); }
  // race
  CASE(freed_too_early) { scale<<<8, 256, 0, s>>>(a, b); cudaFreeAsync(a, t); }
  // race
  CASE(per_thread) { std::thread([&] { fill<<<8, 256, 0, cudaStreamPerThread>>>(a, 1); }).join(); scale<<<8, 256, 0, cudaStreamPerThread>>>(a, b); }

  // race
  CASE(read_too_early) { cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, s); printf("%d\n", pinned[5]); }
  // race
  CASE(waits_for_another_stream) { cudaMemcpyAsync(pinned, a, 4, cudaMemcpyDeviceToHost, s); cudaStreamSynchronize(t); printf("%d\n", *pinned); }
  // race
  CASE(source_reused) { cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, s); pinned[9] = 1; }
  // none
  CASE(source_read) { cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, s); printf("%d\n", pinned[9]); }
  // race
  CASE(managed_too_early) { count<<<1, 32>>>(managed); printf("%d\n", *managed); }
  // none
  CASE(query) { fill<<<8, 256, 0, s>>>(managed, 3); while (cudaStreamQuery(s) != cudaSuccess) {} EXPECT(managed[N - 1] == 3); }
  // none
  CASE(double_buffer) {
    cudaEvent_t copied[2];
    for (auto& own : copied) cudaEventCreate(&own);
    for (int i = 0; i < 6; i++) {
      cudaEventSynchronize(copied[i % 2]);
      for (int j = 0; j < 100; j++) pinned[i % 2 * 100 + j] = i;
      cudaMemcpyAsync(a + 100 * i, pinned + i % 2 * 100, 400, cudaMemcpyHostToDevice, s), cudaEventRecord(copied[i % 2], s);
    }
    EXPECT(read(a) == 0 && host[599] == 5);
  }
  // none
  CASE(callback_blocks) {
    static std::atomic<bool> go;
    cudaLaunchHostFunc(s, [](void* data) { while (!go) usleep(100); *static_cast<int*>(data) = 4; }, pinned);
    cudaMemcpyAsync(a, pinned, 4, cudaMemcpyHostToDevice, s), scale<<<8, 256, 0, s>>>(a, b);
    EXPECT(cudaStreamQuery(s) == cudaErrorNotReady);
    go = true;
    EXPECT(read(b) == 8);
  }
  // none
  CASE(registered) {
    int* own = static_cast<int*>(calloc(3 * N, 4)) + 1;
    own[5] = 4, cudaHostRegister(own, 2 * BYTES, cudaHostRegisterMapped);
    scale<<<8, 256>>>(own, own + N), cudaDeviceSynchronize();
    EXPECT(own[N + 5] == 8 && cudaHostUnregister(own) == cudaSuccess && cudaHostUnregister(own) == cudaErrorHostMemoryNotRegistered);
  }
  // race
  CASE(registered_too_early) {
    int* own = static_cast<int*>(aligned_alloc(4096, BYTES));
    cudaHostRegister(own, BYTES, 0), cudaMemcpyAsync(own, a, BYTES, cudaMemcpyDeviceToHost, s), printf("%d\n", own[0]);
  }
  // none
  CASE(writes_beside_a_launch) {
    std::atomic<bool> done{false};
    int written = 0;
    std::thread loader([&] { for (; !done && written < N / 2; usleep(100)) pinned[written++] = 7; });
    for (int i = 0; i < 20; i++) fill<<<4, 256>>>(pinned + N / 2, i), cudaDeviceSynchronize();
    done = true, loader.join();
    for (int i = 0; i < written; i++) EXPECT(pinned[i] == 7);
  }

  // none
  CASE(waits_for_the_host) { await<<<1, 1>>>(pinned, a); scale<<<8, 256>>>(a, b); usleep(200000); *flag = 1; EXPECT(read(b) == 14); }
  // none
  CASE(waits_for_another_thread) {
    std::thread setter([&] { usleep(500000); *flag = 1; });
    await<<<1, 1>>>(pinned, a);
    EXPECT(read(a) == 7);
    setter.join();
  }
  // none
  CASE(waits_for_a_copy) { await<<<1, 1, 0, s>>>(a + 1, a); cudaMemcpyAsync(a + 1, &two, 4, cudaMemcpyHostToDevice, t); EXPECT(read(a) == 7); }
  // none
  CASE(waits_for_a_kernel) { await<<<1, 1, 0, s>>>(a + 1, a); raise<<<1, 1, 0, t>>>(a, a + 1); EXPECT(read(a) == 7); }
  // none
  CASE(host_waits) { raise<<<1, 1>>>(pinned + 1, pinned); while (!*flag) {} EXPECT(flag[1] == 7); }
  // none
  CASE(conversation) { echo<<<1, 1>>>(pinned); for (int i = 1; i <= 20; i++) { flag[0] = i; while (flag[1] != i) {} } }
  // deadlock
  CASE(waits_in_vain) { await<<<1, 1>>>(pinned, a); cudaDeviceSynchronize(); *flag = 1; }

  // uninitialized-read
  CASE(never_zeroed) { count<<<2, 32>>>(b); }
  // uninitialized-read
  CASE(half_copied) { cudaMemcpy(b, host, BYTES / 2, cudaMemcpyHostToDevice); scale<<<8, 256>>>(b, a); }
  // uninitialized-read
  CASE(unwritten_copied) { cudaMemcpy(a, b, BYTES, cudaMemcpyDeviceToDevice); scale<<<8, 256>>>(a, b); read(b); }
  // out-of-bounds
  CASE(pinned_overrun) { fill<<<8, 256>>>(pinned + 1, 1); }
  // invalid-launch
  CASE(too_many_threads) { fill<<<1, 1025>>>(a, 1); EXPECT(cudaGetLastError() == cudaErrorInvalidConfiguration); }
  // invalid-launch
  CASE(too_much_shared_memory) { fill<<<1, 256, 50000>>>(a, 1); EXPECT(cudaGetLastError() == cudaErrorInvalidValue); }
  // invalid-launch
  CASE(grid_too_large) { EXPECT(cudaLaunchCooperativeKernel((void*)meet, 265, 1024, nullptr) == cudaErrorCooperativeLaunchTooLarge); }
  // trap
  CASE(not_cooperative) { meet<<<2, 32>>>(); }
  // none
  CASE(table) {
    int **table, *both[] = {b, managed};
    managed[0] = 21, cudaMalloc(&table, 16), cudaMemcpy(table, both, 16, cudaMemcpyHostToDevice), follow<<<1, 1>>>(table);
  }
  cudaDeviceSynchronize();
}

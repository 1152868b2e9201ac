// What happens around the runtime: children, signals, faults of the host's own, and the choice of PTX.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

__global__ void collide(int* data) { data[0] = threadIdx.x; }

__global__ void identify(int* data) {
#ifdef __CUDA_ARCH__
  *data = __CUDA_ARCH__ / 10;
#endif
}

int main(int, char** argv) {
  auto is = [&](const char* way) { return strcmp(argv[1], way) == 0; };
  // The child outlives its parent.
  if (is("fork") && (fork() || usleep(200000))) return 0;
  int* data;
  cudaMallocManaged(&data, 4);
  if (is("fork")) collide<<<1, 32>>>(data);
  if (is("signal")) {
    static volatile sig_atomic_t is_signalled;
    signal(SIGTERM, [](int) { is_signalled = 1; });
    puts("ready"), fflush(stdout);
    for (int i = 0; i < 3000 && !is_signalled; i++) usleep(10000);
    puts(is_signalled ? "signalled" : "forgotten");
  }
  identify<<<1, 1>>>(data);
  const char* launched = cudaGetErrorName(cudaGetLastError());
  if (is("crash")) *static_cast<volatile int*>(nullptr) = 1;
  cudaDeviceProp device;
  cudaDeviceSynchronize(), cudaGetDeviceProperties(&device, 0);
  printf("%s: sm_%d%d runs the code for %d\n", launched, device.major, device.minor, *data);
}

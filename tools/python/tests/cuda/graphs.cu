// Graphs, pools, dependent launches, managed variables and 3D copies.
#include "cases.h"

constexpr int N = 512, BYTES = 4 * N;
__managed__ int total = 5;
__constant__ int table[4];

__global__ void fill(int* to, int value) { to[blockIdx.x * 256 + threadIdx.x] = value; }
__global__ void add(const int* from, int* to, int value) { int i = blockIdx.x * 256 + threadIdx.x; to[i] = from[i] + value; }
__global__ void count() { atomicAdd(&total, table[2]); }

// A link of a chain of dependent launches. `steps` gives the order of its trigger, its wait, and its read and its write.
__global__ void link(const int* from, int* to, int steps) {
  int i = blockIdx.x * 256 + threadIdx.x, value = 0;
  for (; steps; steps >>= 4) {
    __syncthreads();
    if (steps % 16 == 1) cudaTriggerProgrammaticLaunchCompletion();
    if (steps % 16 == 2) cudaGridDependencySynchronize();
    if (steps % 16 == 3) value = from[i];
    if (steps % 16 == 4) to[i] = value + 1;
  }
}
constexpr int TRIGGER = 1, WAIT = 2, READ = 3, WRITE = 4;

__global__ void one_waits(const int* from, int* to) {
  if (threadIdx.x == 0) cudaGridDependencySynchronize();
  __syncthreads();
  to[blockIdx.x * 256 + threadIdx.x] = from[blockIdx.x * 256 + threadIdx.x];
}

int main(int, char** argv) {
  int *a, *b, *c, *scratch, host[N] = {};
  cudaStream_t s, t;
  cudaEvent_t fork, join;
  cudaGraph_t graph, other;
  cudaGraphExec_t runnable;
  for (int** buffer : {&a, &b, &c}) cudaMalloc(buffer, BYTES), cudaMemcpy(*buffer, host, BYTES, cudaMemcpyHostToDevice);
  cudaStreamCreate(&s), cudaStreamCreate(&t), cudaEventCreate(&fork), cudaEventCreate(&join);
  auto read = [&](int* from) { OK(cudaMemcpy(host, from, BYTES, cudaMemcpyDeviceToHost)); return host[N - 1]; };
  auto begin = [&] { OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal)); };
  auto instantiate = [&] { OK(cudaGraphInstantiate(&runnable, graph)); };
  auto end = [&] { OK(cudaStreamEndCapture(s, &graph)); instantiate(); };
  auto run = [&] { OK(cudaGraphLaunch(runnable, s)); };
  auto order = [&](cudaStream_t first, cudaEvent_t event, cudaStream_t second) { cudaEventRecord(event, first), cudaStreamWaitEvent(second, event); };
  auto dependent = [&](auto kernel, auto... arguments) {
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{2, 256, 0, s, &early, 1};
    OK(cudaLaunchKernelEx(&config, kernel, arguments...));
  };
  auto chain = [&](int* from, int* to, int w, int x, int y, int z) { dependent(link, from, to, w | x << 4 | y << 8 | z << 12); };
  int value = 3;
  void *fill_arguments[] = {&a, &value}, *add_arguments[] = {&a, &b, &value};
  cudaKernelNodeParams filling{(void*)fill, 2, 256, 0, fill_arguments}, adding{(void*)add, 2, 256, 0, add_arguments};
  cudaGraphNode_t nodes[4];
  auto build = [&](size_t dependencies) {
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(nodes, graph, nullptr, 0, &filling));
    OK(cudaGraphAddKernelNode(nodes + 1, graph, nodes, dependencies, &adding));
  };

  // none
  CASE(replayed) { begin(); add<<<2, 256, 0, s>>>(a, a, 2); end(); EXPECT(read(a) == 0); run(), run(), run(); EXPECT(read(a) == 6); }
  // none
  CASE(forked_and_joined) {
    begin(); order(s, fork, t); fill<<<2, 256, 0, t>>>(a, 1); fill<<<2, 256, 0, s>>>(b, 2); order(t, join, s);
    add<<<2, 256, 0, s>>>(a, b, 4); end(); run(), run(); EXPECT(read(b) == 5);
  }
  // race
  CASE(joined_too_late) { begin(); order(s, fork, t); fill<<<2, 256, 0, t>>>(a, 1); add<<<2, 256, 0, s>>>(a, b, 4); order(t, join, s); end(); run(); }
  // none
  CASE(never_joined) { begin(); order(s, fork, t); fill<<<2, 256, 0, t>>>(a, 1); EXPECT(cudaStreamEndCapture(s, &graph) == cudaErrorStreamCaptureUnjoined); }
  // none
  CASE(broken_captures) {
    begin(); EXPECT(cudaMalloc(&scratch, 4) == cudaErrorStreamCaptureUnsupported); EXPECT(cudaStreamEndCapture(s, &graph) == cudaErrorStreamCaptureInvalidated);
    begin(); EXPECT(cudaStreamSynchronize(s) == cudaErrorStreamCaptureUnsupported); EXPECT(cudaStreamEndCapture(s, &graph) == cudaErrorStreamCaptureInvalidated);
    begin(); EXPECT(cudaMemsetAsync(a, 0, 4, 0) == cudaErrorStreamCaptureImplicit); EXPECT(cudaStreamEndCapture(s, &graph) == cudaErrorStreamCaptureInvalidated);
    EXPECT(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal) == cudaErrorStreamCaptureUnsupported);
  }
  // none
  CASE(built) { build(1); instantiate(); value = 9; run(); EXPECT(read(b) == 6); }
  // race
  CASE(edge_missing) { build(0); instantiate(); run(); }
  // none
  CASE(edge_added_backwards) { build(0); OK(cudaGraphAddDependencies(graph, nodes + 1, nodes, nullptr, 1)); instantiate(); run(); EXPECT(read(b) == 3); }
  // none
  CASE(changed) {
    build(1); instantiate(); value = 10; OK(cudaGraphExecKernelNodeSetParams(runnable, nodes[0], &filling)); run(); EXPECT(read(b) == 13);
    cudaKernelNodeParams got; OK(cudaGraphKernelNodeGetParams(nodes[1], &got));
    EXPECT(got.func == (void*)add && got.blockDim.x == 256 && *(int*)got.kernelParams[2] == 3);
    OK(cudaGraphNodeSetEnabled(runnable, nodes[0], 0)); cudaMemset(a, 0, BYTES); run(); EXPECT(read(b) == 3);
  }
  // none
  CASE(updated) {
    cudaGraphExecUpdateResultInfo result;
    begin(); fill<<<2, 256, 0, s>>>(a, 1); end();
    begin(); fill<<<2, 256, 0, s>>>(b, 2); OK(cudaStreamEndCapture(s, &other)); OK(cudaGraphExecUpdate(runnable, other, &result)); run();
    EXPECT(read(a) == 0 && read(b) == 2);
    build(1); EXPECT(cudaGraphExecUpdate(runnable, graph, &result) == cudaErrorGraphExecUpdateFailure);
    EXPECT(result.result == cudaGraphExecUpdateErrorTopologyChanged);
  }
  // none
  CASE(all_kinds_of_node) {
    build(1); other = graph; OK(cudaGraphCreate(&graph, 0));
    cudaMemsetParams zeros{c, 0, 7, 4, N, 1};
    cudaHostNodeParams doubling{[](void* data) { *(int*)data *= 2; }, host};
    OK(cudaGraphAddChildGraphNode(nodes, graph, nullptr, 0, other)); OK(cudaGraphAddMemsetNode(nodes + 1, graph, nullptr, 0, &zeros));
    OK(cudaGraphAddMemcpyNode1D(nodes + 2, graph, nodes, 2, host, b, 4, cudaMemcpyDeviceToHost));
    OK(cudaGraphAddHostNode(nodes + 3, graph, nodes + 2, 1, &doubling));
    size_t count; OK(cudaGraphGetRootNodes(graph, nullptr, &count)); EXPECT(count == 2);
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count)); EXPECT(count == 3);
    OK(cudaGraphClone(&graph, graph)); instantiate(); run(); OK(cudaStreamSynchronize(s)); EXPECT(host[0] == 12 && read(c) == 7);
  }
  // race
  CASE(beside_a_stream) { begin(); fill<<<2, 256, 0, s>>>(a, 1); end(); run(); add<<<2, 256, 0, t>>>(a, b, 1); }
  // none
  CASE(launches_take_turns) { begin(); add<<<2, 256, 0, s>>>(a, a, 1); end(); run(); OK(cudaGraphLaunch(runnable, t)); EXPECT(read(a) == 2); }
  // out-of-bounds
  CASE(freed_under_a_kernel) { begin(); fill<<<2, 256, 0, s>>>(a, 1); end(); cudaFree(a); cudaGraphLaunch(runnable, s); }
  // out-of-bounds
  CASE(freed_under_a_copy) { begin(); cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDeviceToDevice, s); end(); cudaFree(a); run(); }
  // out-of-bounds
  CASE(freed_and_reused) { begin(); fill<<<2, 256, 0, s>>>(a, 1); end(); cudaFree(a); for (int i = 0; i < 2000; i++) cudaMalloc(&scratch, BYTES); run(); }
  // none
  CASE(memory_nodes) {
    begin(); cudaMallocAsync(&scratch, BYTES, s); add<<<2, 256, 0, s>>>(a, scratch, 1); add<<<2, 256, 0, s>>>(scratch, a, 1); cudaFreeAsync(scratch, s);
    end(); run(), run(); EXPECT(read(a) == 4);
  }
  // none
  CASE(memory_that_outlives_a_launch) {
    begin(); cudaMallocAsync(&scratch, BYTES, s); fill<<<2, 256, 0, s>>>(scratch, 8); end(); run(); EXPECT(read(scratch) == 8);
    EXPECT(cudaGraphLaunch(runnable, s) == cudaErrorInvalidValue); OK(cudaFreeAsync(scratch, s)); run();
  }
  // out-of-bounds
  CASE(used_after_its_free_node) { begin(); cudaMallocAsync(&scratch, BYTES, s); cudaFreeAsync(scratch, s); end(); run(); fill<<<2, 256, 0, s>>>(scratch, 1); }
  // race
  CASE(used_before_its_allocation) { cudaMallocAsync(&scratch, BYTES, s); fill<<<2, 256, 0, t>>>(scratch, 1); }
  // none
  CASE(pools) {
    cudaMemPool_t pool; cudaMemPoolProps properties{cudaMemAllocationTypePinned}; properties.location.type = cudaMemLocationTypeDevice;
    size_t used;
    OK(cudaMemPoolCreate(&pool, &properties)); OK(cudaMallocFromPoolAsync(&scratch, BYTES, pool, s));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used)); EXPECT(used == BYTES);
    OK(cudaFreeAsync(scratch, s)); OK(cudaStreamSynchronize(s));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used)); EXPECT(used == 0); OK(cudaMemPoolDestroy(pool));
  }
  // none
  CASE(dependent_launches) { chain(a, b, TRIGGER, WAIT, READ, WRITE); chain(b, c, TRIGGER, WAIT, READ, WRITE); EXPECT(read(c) == 2); }
  // race
  CASE(read_before_the_wait) { chain(a, b, TRIGGER, WAIT, READ, WRITE); chain(b, c, READ, WAIT, WRITE, 0); }
  // none
  CASE(early_read_of_old_data) { chain(a, b, WAIT, TRIGGER, READ, WRITE); chain(b, c, WAIT, TRIGGER, READ, WRITE); chain(b, a, READ, WAIT, WRITE, 0); }
  // race
  CASE(early_read_two_kernels_back) { chain(a, b, WAIT, TRIGGER, READ, WRITE); chain(b, c, TRIGGER, WAIT, READ, WRITE); chain(b, a, READ, WAIT, WRITE, 0); }
  // race
  CASE(early_write_of_an_input) { chain(a, b, TRIGGER, READ, WRITE, 0); chain(c, a, WRITE, WAIT, 0, 0); }
  // none
  CASE(early_write_of_a_finished_input) { chain(a, b, READ, WRITE, TRIGGER, 0); chain(c, a, WRITE, WAIT, 0, 0); }
  // none
  CASE(one_thread_waits) { chain(a, b, TRIGGER, READ, WRITE, 0); dependent(one_waits, b, c); EXPECT(read(c) == 1); }
  // race
  CASE(early_read_in_a_graph) { begin(); chain(a, b, TRIGGER, READ, WRITE, 0); chain(b, c, READ, WAIT, WRITE, 0); end(); run(); }
  // none
  CASE(managed_variable) {
    int* address; OK(cudaGetSymbolAddress((void**)&address, table)); OK(cudaMemcpy(address + 2, &value, 4, cudaMemcpyHostToDevice));
    total *= 2; count<<<1, 4>>>(); OK(cudaDeviceSynchronize()); EXPECT(total == 22);
  }
  // race
  CASE(managed_variable_too_early) { count<<<1, 4>>>(); printf("%d\n", total); }
  // none
  CASE(three_dimensions) {
    char box[2][3][4], back[2][2][2];
    for (int i = 0; i < 24; i++) (**box)[i] = i;
    cudaPitchedPtr volume; OK(cudaMalloc3D(&volume, {8, 5, 4})); OK(cudaMemset3D(volume, 99, {8, 5, 4}));
    cudaMemcpy3DParms in{nullptr, {}, {box, 4, 4, 3}, nullptr, {1, 2, 1}, volume, {4, 3, 2}, cudaMemcpyHostToDevice};
    cudaMemcpy3DParms out{nullptr, {4, 3, 2}, volume, nullptr, {}, {back, 2, 2, 2}, {2, 2, 2}, cudaMemcpyDeviceToHost};
    OK(cudaMemcpy3D(&in)); OK(cudaMemcpy3D(&out));
    EXPECT(back[0][0][0] == 19 && back[0][1][0] == 23 && back[0][0][1] == 99 && back[1][0][0] == 99);
  }
}

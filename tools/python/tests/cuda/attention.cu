// Causal attention with one thread for each row. The tests of references plant slips in it.

constexpr int WIDTH = 16;

extern "C" __global__ void attention(const float* Q, const float* K, const float* V, float* O, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float total = 0, sums[WIDTH] = {};
    for (int key = 0; key < rows; key++) {
        float score = 0;
        for (int d = 0; d < WIDTH; d++) score += Q[row * WIDTH + d] * K[key * WIDTH + d];
        score *= 0.25f;
        float weight = key <= row ? __expf(score) : 0;
        total += weight;
        for (int d = 0; d < WIDTH; d++) sums[d] += weight * V[key * WIDTH + d];
    }
    for (int d = 0; d < WIDTH; d++) O[row * WIDTH + d] = sums[d] / total;
}

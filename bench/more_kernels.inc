// Ten kernels of other shapes than those on which the vector compiler was tuned, in the part of HIP that a few
// macros also make OpenCL C. G marks device memory. ROW(kernel, n, grid x, grid y, block x, block y) launches one
// on buffers of 4 Mi floats from 0 to 1.

__global__ void options(G float* out, G const float* a, G const float* b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float price = 20 + 10 * a[i], years = 0.5f + b[i], spread = 0.3f * sqrtf(years);
  float d = (logf(price / 25) + 0.065f * years) / spread, k = 1 / (1 + 0.2316419f * fabs(d));
  float tail = 0.3989423f * expf(-0.5f * d * d) * k * (0.3193815f + k * (-0.3565638f + k * 1.781478f));
  out[i] = 30 + price * (d > 0 ? 1 - tail : tail);
}
ROW(options, 1000000, 7813, 1, 128, 1)

__global__ void heat(G float* out, G const float* a, G const float* b, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  for (int z = 1; z < 31; ++z) {
    int at = (z * n + y) * n + x;
    out[at] = 0.4f * a[at] + 0.1f * (a[at - 1] + a[at + 1] + a[at - n] + a[at + n] + a[at - n * n] + a[at + n * n]);
  }
}
ROW(heat, 256, 4, 64, 64, 4)

__global__ void nearest(G float* out, G const float* a, G const float* b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float best = 9;
  for (int centre = 0; centre < 16; ++centre) {
    float sum = 0;
    for (int d = 0; d < 4; ++d) sum += (a[d * n + i] - b[centre * 4 + d]) * (a[d * n + i] - b[centre * 4 + d]);
    if (sum < best) best = sum;
  }
  out[i] = best;
}
ROW(nearest, 1 << 18, 512, 1, 512, 1)

__global__ void normalise(G float* out, G const float* a, G const float* b, int n) {
  __shared__ float sums[64];
  __shared__ float squares[64];
  int t = threadIdx.x;
  G const float* row = a + blockIdx.x * n;
  float sum = 0, square = 0;
  for (int i = t; i < n; i += 64) sum += row[i], square += row[i] * row[i];
  sums[t] = sum, squares[t] = square;
  for (int step = 32; step > 0; step >>= 1) {
    __syncthreads();
    if (t < step) sums[t] += sums[t + step], squares[t] += squares[t + step];
  }
  __syncthreads();
  float mean = sums[0] / n, scale = 1 / sqrtf(squares[0] / n - mean * mean);
  for (int i = t; i < n; i += 64) out[blockIdx.x * n + i] = 4 + (row[i] - mean) * scale * b[i];
}
ROW(normalise, 768, 2048, 1, 64, 1)

__global__ void blur(G float* out, G const float* a, G const float* b, int n) {
  __shared__ float line[192 + 16];
  int t = threadIdx.x, i = blockIdx.x * 192 + t;
  line[t] = a[i];
  if (t < 16) line[192 + t] = a[i + 192];
  __syncthreads();
  float sum = 0;
  for (int tap = 0; tap <= 16; ++tap) sum += line[t + tap] * b[tap];
  out[i] = sum;
}
ROW(blur, 0, 5000, 1, 192, 1)

__global__ void sparse_rows(G float* out, G const float* a, G const float* b, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x, length = 4 + (int)(b[row] * 12);
  float sum = 0;
  for (int k = row * 16; k < row * 16 + length; ++k) sum += a[k] * b[(int)(a[k] * n)];
  out[row] = sum;
}
ROW(sparse_rows, 1 << 15, 256, 1, 256, 1)

__global__ void search(G float* out, G const float* a, G const float* b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, low = 0, high = n;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (middle + b[middle] <= a[i] * n) low = middle; else high = middle;
  }
  out[i] = low;
}
ROW(search, 1 << 12, 1024, 1, 256, 1)

__global__ void pool(G float* out, G const float* a, G const float* b, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  G const float* corner = a + 2 * y * n + 2 * x;
  out[y * (n / 2) + x] = fminf(fminf(corner[0], corner[1]), fminf(corner[n], corner[n + 1]));
}
ROW(pool, 1536, 24, 48, 32, 16)

__global__ void rotate_pairs(G float* out, G const float* a, G const float* b, int n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  float angle = b[i % n] * 3, c = cosf(angle), s = sinf(angle);
  out[2 * i] = 3 + a[2 * i] * c - a[2 * i + 1] * s;
  out[2 * i + 1] = 3 + a[2 * i] * s + a[2 * i + 1] * c;
}
ROW(rotate_pairs, 4096, 2048, 1, 256, 1)

__global__ void paths(G float* out, G const float* a, G const float* b, int n) {
  __shared__ float cost[32][32];
  int x = threadIdx.x, y = threadIdx.y, at = (blockIdx.y * 32 + y) * n + blockIdx.x * 32 + x;
  cost[y][x] = a[at];
  for (int k = 0; k < 32; ++k) {
    __syncthreads();
    float through = cost[y][k] + cost[k][x];
    __syncthreads();
    cost[y][x] = fminf(cost[y][x], through);
  }
  out[at] = cost[y][x];
}
ROW(paths, 512, 16, 16, 32, 32)

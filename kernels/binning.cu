// Values to codes and back. Twin: gpuboost/backends/numpy/binning.py.
// `values` is [n_rows, n_features], of double if `is_double` and else of float. The caller's rows
// are the page's rows from `at`.
#include "state.cuh"
#include "thresholds.cuh"

#define BLOCK_ROWS 256
#define STAGED_BOUNDS 1024  // Of a wide feature.
#define SECTOR_BYTES 32
#define TOGETHER 4  // Rows that a thread searches for at once, to hide latency.

// How many of the sorted numbers a value reaches; NaN reaches none.
__device__ int count_reached(const double* sorted, int size, double value) {
  int low = 0, high = size;
  while (low < high) {
    int middle = (low + high) / 2;
    if (value >= sorted[middle]) low = middle + 1; else high = middle;
  }
  return low;
}

__device__ double value_at(const void* values, int is_double, i64 cell) {
  return is_double ? ((const double*)values)[cell] : widen(((const float*)values)[cell]);
}

// The least number of a type that is no lower than a lower bound, and so is reached by the same values of that type.
__device__ void round_up(double bound, double& rounded) { rounded = bound; }
__device__ void round_up(double bound, float& rounded) {
  rounded = to_float(bound);
  if (widen(rounded) < bound) rounded = __int_as_float(__float_as_int(rounded) + (bound > 0 ? 1 : -1));
}

// count_reached for several values, in a column of a [SIZE, WIDTH] table that is padded with NaN.
template <int SIZE, int WIDTH, class T> __device__ void count_in_column(const T* lower_bounds, const T (&values)[TOGETHER], int (&counts)[TOGETHER]) {
  const T* next[TOGETHER];  // The first lower bound that the value is not known to reach.
#pragma unroll
  for (int j = 0; j < TOGETHER; ++j) next[j] = lower_bounds;
#pragma unroll
  for (int step = SIZE / 2; step; step /= 2) {
    T tried[TOGETHER];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) tried[j] = next[j][(step - 1) * WIDTH];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j)
      if (reaches(values[j], tried[j])) next[j] += step * WIDTH;
  }
#pragma unroll
  for (int j = 0; j < TOGETHER; ++j) counts[j] = (u32)(next[j] - lower_bounds) / WIDTH;
}

// Only a negative category reaches no lower bound.
template <class T> __device__ int code_for(int n_reached, T value, int unknown) { return n_reached || value != value ? n_reached : unknown; }

// Fills bin_narrow's tables.
extern "C" __global__ void tabulate_lower_bounds(
    const Lane* lanes, i64 n_cells, const int* offsets, const double* lower_bounds, void* tables, int is_double) {
  for (i64 cell = thread_id(); cell < n_cells; cell += thread_count()) {
    Lane lane = lanes[cell / (256 * WARP) * WARP + cell % WARP];
    int code = cell / WARP % 256 + 1;
    double bound = code < lane.n_codes ? lower_bounds[offsets[lane.feature] + code] : NOT_A_NUMBER;
    if (is_double) round_up(bound, ((double*)tables)[cell]); else round_up(bound, ((float*)tables)[cell]);
  }
}

// `lower_bounds` is this lane's column of its tile's table.
template <class T> __device__ void bin_tile(
    const T* __restrict__ values, int n_rows, int n_features, Lane own, const T* lower_bounds, const Codes& codes, int at,
    u8 (*transposed)[BLOCK_ROWS + 4]) {
  int lane = lane_id(), first_lane = blockIdx.x * WARP, n_lanes = __popc(__ballot_sync(ALL_LANES, own.n_codes));
  for (i64 first = blockIdx.y * (i64)BLOCK_ROWS; first < n_rows; first += gridDim.y * (i64)BLOCK_ROWS) {
    int here = min((i64)BLOCK_ROWS, n_rows - first);
    const T* column = values + first * n_features + own.feature;
    u8* narrow = codes.narrow + (at + first) * codes.stride + first_lane + lane;
    __syncthreads();
    for (int i = threadIdx.x / WARP * TOGETHER; i < here; i += BLOCK_ROWS / WARP * TOGETHER) {
      T read[TOGETHER];
      int counts[TOGETHER];
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j) read[j] = column[wide_product(min(i + j, here - 1), n_features)];
      count_in_column<256, WARP>(lower_bounds, read, counts);
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j) {
        // Padding is counted too, and spread out its counters seldom wrap.
        int code = own.n_codes ? code_for(counts[j], read[j], own.n_codes - 1) : i + j;
        transposed[lane][i + j] = code;
        if ((i + j < here) & (first_lane + lane < codes.stride)) narrow[wide_product(i + j, codes.stride)] = code;
      }
    }
    __syncthreads();
    if (codes.columns && (int)threadIdx.x < here)
      for (int j = 0; j < n_lanes; ++j)
        codes.columns[(i64)(first_lane + j) * codes.n_rows + at + first + threadIdx.x] = transposed[j][threadIdx.x];
  }
}

// Layout
//   lanes   Lane [tiles, 32]
//   tables  [tiles, 256, 32] each lane's lower bounds from code 1, padded with NaN; of the values' type
// Launch
//   grid (tiles, any), block 256. A lane is a feature, so the search has no bank conflicts.
extern "C" __global__ void __launch_bounds__(BLOCK_ROWS) bin_narrow(
    const void* values, int is_double, int n_rows, int n_features, const Lane* lanes,
    const void* tables, Codes codes, int at) {
  __shared__ float staged[256 * WARP];
  __shared__ u8 transposed[WARP][BLOCK_ROWS + 4];
  Lane own = lanes[blockIdx.x * WARP + lane_id()];
  i64 table = blockIdx.x * 256LL * WARP;
  if (is_double) return bin_tile((const double*)values, n_rows, n_features, own, (const double*)tables + table + lane_id(), codes, at, transposed);
#pragma unroll 8
  for (int i = threadIdx.x; i < 256 * WARP; i += BLOCK_ROWS) staged[i] = __ldg((const float*)tables + table + i);
  bin_tile((const float*)values, n_rows, n_features, own, staged + lane_id(), codes, at, transposed);
}

// A block takes the features of one sector of a row. It stages every `spacing`th lower bound of each, and
// looks up those in between only for a feature with more than fit.
template <class T> __device__ void bin_panel(
    const T* __restrict__ values, int n_rows, int n_features, const Lane* wide, const int* offsets, const double* lower_bounds,
    int n_wide, u16* __restrict__ codes, T* table) {
  constexpr int WIDTH = SECTOR_BYTES / sizeof(T), HEIGHT = BLOCK_ROWS / WIDTH;
  int column = min(blockIdx.x * WIDTH + threadIdx.x % WIDTH, n_wide - 1u), feature = wide[column].feature;
  int last_code = wide[column].n_codes - 1, spacing = last_code / STAGED_BOUNDS + 1;
  lower_bounds += offsets[feature], table += threadIdx.x % WIDTH;
#pragma unroll 8
  for (int i = threadIdx.x / WIDTH; i < STAGED_BOUNDS; i += HEIGHT)
    round_up((i + 1) * spacing <= last_code ? lower_bounds[(i + 1) * spacing] : NOT_A_NUMBER, table[i * WIDTH]);
  __syncthreads();
  if (blockIdx.x * WIDTH + threadIdx.x % WIDTH != column) return;
  for (i64 first = blockIdx.y * HEIGHT * TOGETHER + threadIdx.x / WIDTH; first < n_rows; first += gridDim.y * HEIGHT * TOGETHER) {
    T own[TOGETHER];
    int counts[TOGETHER];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) own[j] = values[min(first + j * HEIGHT, n_rows - 1LL) * n_features + feature];
    count_in_column<STAGED_BOUNDS, WIDTH>(table, own, counts);
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) {
      counts[j] *= spacing;
      if (spacing > 1) counts[j] += count_reached(lower_bounds + counts[j] + 1, min(spacing - 1, last_code - counts[j]), widen(own[j]));
      if (first + j * HEIGHT < n_rows) codes[(first + j * HEIGHT) * n_wide + column] = code_for(counts[j], own[j], last_code);
    }
  }
}

// Launch: grid (panels, any), block 256.
extern "C" __global__ void __launch_bounds__(BLOCK_ROWS) bin_wide(
    const void* values, int is_double, int n_rows, int n_features, const Lane* wide, const int* offsets,
    const double* lower_bounds, Codes codes, int at) {
  __shared__ double table[STAGED_BOUNDS * SECTOR_BYTES / sizeof(double)];
  u16* own = codes.wide + (i64)at * codes.n_wide;
  if (is_double) bin_panel((const double*)values, n_rows, n_features, wide, offsets, lower_bounds, codes.n_wide, own, table);
  else bin_panel((const float*)values, n_rows, n_features, wide, offsets, lower_bounds, codes.n_wide, own, (float*)table);
}

extern "C" __global__ void decode_rows(
    Codes codes, int at, int n_rows, int n_features, const int* offsets, const double* lower_bounds, void* values,
    int is_double) {
  codes.routed = codes.narrow, codes.row_step = codes.stride, codes.lane_step = 1;  // Neighbouring threads read one row.
  for (i64 cell = thread_id(); cell < (i64)n_rows * n_features; cell += thread_count()) {
    int feature = cell % n_features;
    double value = lower_bounds[offsets[feature] + code_at(codes, codes.places[feature], at + cell / n_features)];
    if (is_double) ((double*)values)[cell] = value; else ((float*)values)[cell] = to_float(value);
  }
}

// known [n_features, stride] holds counts[feature] sorted values; the caller zeroes flags.
extern "C" __global__ void flag_unsampled(
    const void* values, int is_double, i64 n_cells, int n_features, const double* known, int stride,
    const int* counts, u8* flags) {
  for (i64 cell = thread_id(); cell < n_cells; cell += thread_count()) {
    int feature = cell % n_features;
    if (counts[feature] < 0) continue;
    double value = value_at(values, is_double, cell);
    const double* own = known + (i64)feature * stride;
    int reached = count_reached(own, counts[feature], value);
    if (value == value && (!reached || own[reached - 1] != value)) flags[feature] = 1;
  }
}

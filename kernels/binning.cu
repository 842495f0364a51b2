// Values to codes and back. Twin: gpuboost/backends/numpy/binning.py.
// `values` is [n_rows, n_features], of double if `is_double` and else of float. The caller's rows
// are the page's rows from `at`.
#include "state.cuh"

#define BLOCK_ROWS 256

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

// `floors` is this lane's column of a [256, 32] table. Only a negative category reaches no floor.
template <class T> __device__ int narrow_code(const T* floors, T value, int unknown) {
  int code = 0;
#pragma unroll
  for (int step = 128; step; step /= 2) code += reaches(value, floors[(code + step - 1) * WARP]) ? step : 0;
  return code || value != value ? code : unknown;
}

// Layout
//   lanes   Lane [tiles, 32]
//   tables  [tiles, 256, 32] each lane's floors from code 1, padded with NaN; of the values' type
// Launch
//   grid (tiles, any), block 256. A lane is a feature, so the search has no bank conflicts.
extern "C" __global__ void __launch_bounds__(BLOCK_ROWS) bin_narrow(
    const void* values, int is_double, int n_rows, int n_features, const Lane* lanes,
    const void* tables, Codes codes, int at) {
  __shared__ float staged_floors[256 * WARP];
  __shared__ u8 transposed[WARP][BLOCK_ROWS + 4];
  int lane = lane_id(), warp = threadIdx.x / WARP, first_lane = blockIdx.x * WARP;
  int unknown = lanes[first_lane + lane].n_codes - 1, feature = unknown < 0 ? -1 : lanes[first_lane + lane].feature;
  int n_lanes = __popc(__ballot_sync(ALL_LANES, feature >= 0));
  i64 table = blockIdx.x * 256LL * WARP;
  if (!is_double)
    for (int i = threadIdx.x; i < 256 * WARP; i += BLOCK_ROWS) staged_floors[i] = ((const float*)tables)[table + i];

  for (i64 first = blockIdx.y * (i64)BLOCK_ROWS; first < n_rows; first += gridDim.y * (i64)BLOCK_ROWS) {
    int here = min((i64)BLOCK_ROWS, n_rows - first);
    __syncthreads();
#pragma unroll 4
    for (int i = warp; i < here; i += BLOCK_ROWS / WARP) {
      i64 cell = (first + i) * n_features + feature;
      int code = feature < 0 ? i  // Padding is counted too, and spread out its counters seldom wrap.
          : is_double ? narrow_code((const double*)tables + table + lane, ((const double*)values)[cell], unknown)
                      : narrow_code(staged_floors + lane, ((const float*)values)[cell], unknown);
      transposed[lane][i] = code;
      if (first_lane + lane < codes.stride) codes.narrow[(at + first + i) * codes.stride + first_lane + lane] = code;
    }
    __syncthreads();
    if (codes.columns && (int)threadIdx.x < here)
      for (int j = 0; j < n_lanes; ++j)
        codes.columns[(i64)(first_lane + j) * codes.n_rows + at + first + threadIdx.x] = transposed[j][threadIdx.x];
  }
}

extern "C" __global__ void bin_wide(
    const void* values, int is_double, int n_rows, int n_features, const Lane* wide, const int* offsets,
    const double* floors, Codes codes, int at) {
  for (i64 i = thread_id(); i < (i64)n_rows * codes.n_wide; i += thread_count()) {
    int feature = wide[i % codes.n_wide].feature, last_code = offsets[feature + 1] - offsets[feature] - 1;
    double value = value_at(values, is_double, i / codes.n_wide * n_features + feature);
    int code = count_reached(floors + offsets[feature] + 1, last_code, value);
    codes.wide[(i64)at * codes.n_wide + i] = code || value != value ? code : last_code;
  }
}

extern "C" __global__ void decode_rows(
    Codes codes, int at, int n_rows, int n_features, const int* offsets, const double* floors, void* values,
    int is_double) {
  codes.routed = codes.narrow, codes.row_step = codes.stride, codes.lane_step = 1;  // Neighbouring threads read one row.
  for (i64 cell = thread_id(); cell < (i64)n_rows * n_features; cell += thread_count()) {
    int feature = cell % n_features;
    double value = floors[offsets[feature] + code_at(codes, codes.places[feature], at + cell / n_features)];
    if (is_double) ((double*)values)[cell] = value; else ((float*)values)[cell] = to_float(value);
  }
}

// known [n_features, stride] holds counts[feature] sorted values; the caller zeroes flags.
extern "C" __global__ void flag_strays(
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

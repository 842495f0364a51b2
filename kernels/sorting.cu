// A stable merge sort of several series at once. Unlike CuPy's sorts it does not make the host wait,
// so a graph can replay it. Twin: NumPy's sort.
//
// Layout
//   items  [n_series, length] of items.cuh; the kernels' names end in an item's bytes
// Launch
//   grid    n_series * tiles, where a tile is EACH items for each thread
//   block   a power of two, and at least two warps in merge_runs, whose tiles must divide its runs
//   shared  a tile and one more item
#include "items.cuh"

#define EACH 9  // Odd, so that the threads' stretches of shared memory start in different banks.

struct Unsorted {
  const void* values;  // [length, stride]; the series are its first columns
  const i64* masses;   // [length], or null. They become the tags, and a value of mass 0 counts as NaN.
  const int* groups;   // [length], or null
  i64 length;
  i64 stride;
  int n_series;
  bool is_double;
  bool falls;          // Tagged items only: the largest comes first.
};

__device__ void load(const Unsorted& input, i64, i64 cell, Bare<u32>& item) { item = {key_of(((const float*)input.values)[cell])}; }
__device__ void load(const Unsorted& input, i64, i64 cell, Bare<u64>& item) { item = {key_of(((const double*)input.values)[cell])}; }
__device__ void load(const Unsorted& input, i64 row, i64 cell, Tagged& item) {
  double value = input.is_double ? ((const double*)input.values)[cell] : widen(((const float*)input.values)[cell]);
  u32 tag = input.masses ? input.masses[row] : row;
  item = {input.masses && !tag ? ~0ULL : key_of(input.falls ? -value : value), input.groups ? (u32)input.groups[row] : 0, tag};
}

// Of the merger of tile[first:middle] and tile[middle:stop], the EACH items after the first `skipped`.
template <class Item> __device__ void merge(const Item* tile, int first, int middle, int stop, int skipped, Item (&own)[EACH]) {
  int left = max(first, first + skipped - (stop - middle)), both = first + middle + skipped;
  for (int high = min(first + skipped, middle); left < high;) {
    int half = (left + high) >> 1;
    if (tile[both - 1 - half] < tile[half]) high = half; else left = half + 1;
  }
  int right = both - left;
  Item of_left = tile[left], of_right = tile[right];
#pragma unroll
  for (int k = 0; k < EACH; ++k) {
    bool takes_right = (left >= middle) | ((right < stop) & (of_right < of_left));
    own[k] = takes_right ? of_right : of_left;
    right += takes_right, left += !takes_right;
    Item next = tile[min(takes_right ? right : left, stop)];
    if (takes_right) of_right = next; else of_left = next;
  }
}

template <class Item> __device__ void publish(const Item (&own)[EACH], Item* tile) {
  __syncthreads();
#pragma unroll
  for (int k = 0; k < EACH; ++k) tile[threadIdx.x * EACH + k] = own[k];
  __syncthreads();
}

template <class Item> __device__ void store(const Item* tile, int size, Item* items) {
#pragma unroll
  for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += blockDim.x)
    if (i < size) items[i] = tile[i];
}

// Neighbouring blocks take the same rows of neighbouring series, so the cache joins their reads.
template <class Item> __device__ void sort_tiles(const Unsorted& input, Item* items) {
  extern __shared__ int4 shared[];
  Item *tile = (Item*)shared, own[EACH];
  int series = blockIdx.x % input.n_series, start = threadIdx.x * EACH;
  i64 first = (i64)(blockIdx.x / input.n_series) * blockDim.x * EACH;
  int size = min(input.length - first, (i64)blockDim.x * EACH);
#pragma unroll
  for (int k = 0; k < EACH; ++k) {
    i64 row = first + start + k;
    if (start + k < size) load(input, row, row * input.stride + series, own[k]);
    else memset(own + k, 255, sizeof(Item));
  }
#pragma unroll
  for (int pass = 0; pass < EACH; ++pass)
#pragma unroll
    for (int k = pass % 2; k + 1 < EACH; k += 2) {
      Item a = own[k], b = own[k + 1];
      own[k] = b < a ? b : a, own[k + 1] = b < a ? a : b;
    }
  publish(own, tile);
  for (int threads = 1; threads * EACH < size; threads *= 2) {
    int pair = (threadIdx.x & -2 * threads) * EACH;
    merge(tile, pair, pair + threads * EACH, pair + 2 * threads * EACH, start - pair, own);
    publish(own, tile);
  }
  store(tile, size, items + series * input.length + first);
}

// How many of the first `count` items of a merger come from the left. The whole warp must call.
template <class Item> __device__ i64 count_left(const Item* left, i64 n_left, const Item* right, i64 n_right, i64 count) {
  i64 low = max(count - n_right, 0LL), high = min(count, n_left);
  while (low < high) {
    i64 step = (high - low + WARP - 1) / WARP, tried = low + (lane_id() + 1) * step - 1;
    low += step * __popc(__ballot_sync(ALL_LANES, tried < high && !(right[count - 1 - tried] < left[tried])));
    high = min(high, low + step - 1);
  }
  return low;
}

// Merges each two neighbouring runs of `run_tiles` sorted tiles, a power of two. A block writes one tile.
template <class Item> __device__ void merge_runs(const Item* items, i64 length, u32 n_tiles, int run_tiles, Item* merged) {
  extern __shared__ int4 shared[];
  __shared__ i64 borders[2];
  Item *tile = (Item*)shared, own[EACH];
  int full = blockDim.x * EACH, index = blockIdx.x % n_tiles, warp = threadIdx.x / WARP;
  i64 series = blockIdx.x / n_tiles * length, pair = (i64)(index & -2 * run_tiles) * full, skipped = (i64)index * full - pair;
  i64 run = (i64)run_tiles * full, n_left = min(run, length - pair), n_right = min(run, length - pair - n_left);
  int size = min(n_left + n_right - skipped, (i64)full);
  const Item *left = items + series + pair, *right = left + n_left;
  if (warp < 2) {
    i64 border = count_left(left, n_left, right, n_right, skipped + warp * size);
    if (!lane_id()) borders[warp] = border;
  }
  __syncthreads();
  int middle = borders[1] - borders[0];
  left += borders[0], right += skipped - borders[0] - middle;
#pragma unroll
  for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += blockDim.x) own[k] = (min(i, size - 1) < middle ? left : right)[min(i, size - 1)];
#pragma unroll
  for (int k = 0; k < EACH; ++k) tile[threadIdx.x + k * blockDim.x] = own[k];
  __syncthreads();
  merge(tile, 0, middle, size, min((int)threadIdx.x * EACH, size), own);
  publish(own, tile);
  store(tile, size, merged + series + pair + skipped);
}

extern "C" __global__ void __launch_bounds__(1024) sort_tiles_4(Unsorted input, void* items) { sort_tiles(input, (Bare<u32>*)items); }
extern "C" __global__ void __launch_bounds__(512) sort_tiles_8(Unsorted input, void* items) { sort_tiles(input, (Bare<u64>*)items); }
extern "C" __global__ void __launch_bounds__(256) sort_tiles_16(Unsorted input, void* items) { sort_tiles(input, (Tagged*)items); }

extern "C" __global__ void merge_runs_4(const void* items, i64 length, u32 n_tiles, int run_tiles, void* merged) {
  merge_runs((const Bare<u32>*)items, length, n_tiles, run_tiles, (Bare<u32>*)merged);
}
extern "C" __global__ void merge_runs_8(const void* items, i64 length, u32 n_tiles, int run_tiles, void* merged) {
  merge_runs((const Bare<u64>*)items, length, n_tiles, run_tiles, (Bare<u64>*)merged);
}
extern "C" __global__ void merge_runs_16(const void* items, i64 length, u32 n_tiles, int run_tiles, void* merged) {
  merge_runs((const Tagged*)items, length, n_tiles, run_tiles, (Tagged*)merged);
}

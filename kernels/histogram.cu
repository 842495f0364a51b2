// Gradient and hessian histograms for some slots of one level.
// Twin: gpuboost/backends/numpy/histogram.py.
//
// Layout
//   offsets  int [n_features + 1]                        each feature's first cell
//   built    Sums [n_slots, n_trees, n_planes, n_cells]   output
// Launch
//   grid     (tiles or groups of features, parts, n_trees * n_planes)
//   block    512
//   shared   64 KB, which is all that a T4 has: these kernels must declare no static shared memory
// Invariants
//   The caller zeroes `built`; blocks only add to it.
//   Shared counters are 32-bit. One that wraps sends its carry to `built`, and so does the part of
//   a value that does not fit 32 bits, so sums are exact and scheduling cannot change them.
#include "state.cuh"

#define THREADS 512
#define COUNTERS (256 * 2 * WARP)
#define WINDOW_CELLS (COUNTERS / 2)

struct Job {
  const int* offsets;
  Sums* built;
  int n_cells;
  int first_slot;
  int n_slots;
  int is_root;      // All of the page's rows count, and none is listed.
  int least_share;  // Of rows for one block; fewer would not repay its flush.
};

// One block's view of its tree and plane.
struct Source {
  const u32* rows;      // null at the root
  const float2* pairs;  // by place in the list if `is_listed`, else by row
  bool is_listed;
  float2 scale;
  int tree;

  __device__ Source(const Trees& trees, const Codes& codes, const Listing& listing, const Job& job) {
    tree = blockIdx.z / trees.n_planes;
    rows = job.is_root ? nullptr : listing.rows + tree * listing.capacity;
    is_listed = !job.is_root && listing.pairs;
    pairs = is_listed ? listing.pairs + tree * listing.capacity : trees.gradients + blockIdx.z * trees.n_rows + codes.first_row;
    scale = scale_of(trees.units[blockIdx.z]);
  }
  __device__ u32 row(int place) const { return rows ? rows[place] : place; }
  __device__ float2 pair(int place, u32 row) const { return pairs[is_listed ? place : row]; }
};

// Blocks take equal shares of the listed rows, across slot borders. Calls add(start, stop, out) for
// each stretch of the list in this block's share, with zeroed counters that `add` must leave zeroed.
template <class Add>
__device__ void for_each_stretch(const Codes& codes, const Listing& listing, const Job& job, int tree, int* counters, Add add) {
  const int* ends = listing.ends + (i64)tree * (listing.n_slots + 1) + job.first_slot;
  int begin = job.is_root ? 0 : ends[0], total = job.is_root ? codes.n_rows : ends[job.n_slots] - begin;
  int share = max(job.least_share, (total + (int)gridDim.y - 1) / (int)gridDim.y);
  int low = begin + min((i64)total, (i64)blockIdx.y * share), high = min(begin + total, low + share);
  if (low >= high) return;
  for (int i = threadIdx.x; i < COUNTERS / 4; i += THREADS) ((int4*)counters)[i] = make_int4(0, 0, 0, 0);
  int slot = 0;
  for (int last = job.n_slots - 1; slot < last;) {
    int middle = (slot + last) / 2;
    if (ends[middle + 1] <= low) slot = middle + 1; else last = middle;
  }
  for (; low < high; ++slot) {
    int end = job.is_root ? high : min(high, ends[slot + 1]);
    if (end <= low) continue;
    int shift = job.is_root ? 0 : listing.starts[(i64)tree * listing.n_slots + job.first_slot + slot] - ends[slot];
    __syncthreads();
    add(low + shift, end + shift, (i64*)(job.built + ((i64)slot * gridDim.z + blockIdx.z) * job.n_cells));
    low = end;
  }
}

// Negative if adding `term` to a counter that held `before` wrapped it.
__device__ int wrap_sign(int before, int term) {
  int after = (u32)before + term;
  return (before ^ after) & (term ^ after);
}

__device__ i64 carry_of(int term) { return term < 0 ? -(1LL << 32) : 1LL << 32; }

// Adds to one cell of a lane's feature, unless the lane is left out.
__device__ __noinline__ void add_to_lane(i64* out, const int* offsets, int feature, int code, i64 g, i64 h) {
  if (feature < 0) return;
  if (g) atomic_add(out + 2 * (offsets[feature] + code), g);
  if (h) atomic_add(out + 2 * (offsets[feature] + code) + 1, h);
}

// Counters are [code][g or h][32 lanes]. A thread holds 16 codes of one row and visits them in the
// order j ^ turn, so a warp's threads are always on 32 different banks, whatever the data.
// With a stride of 16, one thread takes a whole row and the banks hold two copies of the lanes.
//   narrow         u8 [n_rows, stride], each tree's `tree_bytes` apart
//   lane_features  int [n_trees, stride]; -1 for a lane that the tree leaves out
extern "C" __global__ void __launch_bounds__(THREADS, 2) build_narrow(
    Trees trees, Codes codes, Listing listing, Job job, const u8* __restrict__ narrow, i64 tree_bytes, int stride,
    const int* __restrict__ lane_features) {
  extern __shared__ int counters[];
  Source source(trees, codes, listing, job);
  bool doubled = stride == 16;
  int thread = threadIdx.x, half = thread & 1, turn = (thread >> 1) & 15, lane_mask = doubled ? 15 : 31;
  int step = doubled ? THREADS : THREADS / 2, offset = doubled ? thread : thread / 2, first_lane = doubled ? 0 : half * 16;
  const int* features = lane_features + (i64)source.tree * stride + blockIdx.x * WARP;
  if (!__any_sync(ALL_LANES, features[lane_id() & lane_mask] >= 0)) return;
  const u8* base = narrow + source.tree * tree_bytes + blockIdx.x * WARP + first_lane;
  u32 byte_order = 0x3210 ^ (0x1111 * (turn & 3)), bank = (half * 16 + turn) * 4;

  for_each_stretch(codes, listing, job, source.tree, counters, [&](int start, int stop, i64* out) {
    // Each row's codes are loaded one turn ahead, and its number two turns ahead.
    int place = start + offset;
    uint4 next_codes = {};
    float2 next_pair = {};
    u32 row = place < stop ? source.row(place) : 0;
    auto load = [&](int ahead) {
      if (ahead >= stop) return;
      next_codes = *(const uint4*)(base + (i64)row * stride);
      next_pair = source.pair(ahead, row);
      if (ahead + step < stop) row = source.row(ahead + step);
    };
    for (load(place); place < stop; place += step) {
      uint4 held = next_codes;
      float2 pair = in_units(next_pair, source.scale);
      load(place + step);
      int g = __float2int_rn(pair.x), h = __float2int_rn(pair.y);
      if (fmaxf(fabsf(pair.x), fabsf(pair.y)) >= 0x1p31f) {
        const u8* own = base + (i64)source.row(place) * stride;
#pragma unroll 1
        for (int j = 0; j < 16; ++j)
          add_to_lane(out, job.offsets, features[first_lane + j], own[j], __float2ll_rn(pair.x), __float2ll_rn(pair.y));
        continue;
      }
      if (!(g | h)) continue;
      if (turn & 4) held = make_uint4(held.y, held.x, held.w, held.z);
      if (turn & 8) held = make_uint4(held.z, held.w, held.x, held.y);
      u32 words[4] = {held.x, held.y, held.z, held.w};
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        u32 four = __byte_perm(words[word], 0, byte_order), address[4];
        int g_wraps[4], h_wraps[4], any_wraps = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          address[j] = __byte_perm(four, bank, 0x5504 | (j << 4)) ^ ((word * 4 + j) * 4);  // code << 8 | lane << 2
          int* counter = (int*)((char*)counters + address[j]);
          g_wraps[j] = atomicAdd(counter, g);
          h_wraps[j] = atomicAdd(counter + WARP, h);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) any_wraps |= (g_wraps[j] = wrap_sign(g_wraps[j], g)) | (h_wraps[j] = wrap_sign(h_wraps[j], h));
        if (any_wraps >= 0) continue;
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if ((g_wraps[j] | h_wraps[j]) < 0)
            add_to_lane(out, job.offsets, features[address[j] >> 2 & lane_mask], address[j] >> 8,
                        g_wraps[j] < 0 ? carry_of(g) : 0, h_wraps[j] < 0 ? carry_of(h) : 0);
      }
    }
    __syncthreads();

    // Four threads flush two codes of a lane, which is one 32-byte sector of `built`.
    int lane = (thread >> 2) & 31, channel = thread & 1, feature = features[lane & lane_mask];
    if (feature < 0) return;
    int n_codes = job.offsets[feature + 1] - job.offsets[feature];
    i64* cells = out + 2 * job.offsets[feature];
    int misaligned = (u64)cells >> 4 & 1;
#pragma unroll 4
    for (int code = (thread >> 7) * 2 + ((thread >> 1) & 1) - misaligned; code < n_codes; code += THREADS / 64) {
      int* counter = counters + (max(code, 0) * 2 + channel) * WARP + lane;
      if (code < 0 || !*counter) continue;
      atomic_add(cells + 2 * code + channel, *counter);
      *counter = 0;
    }
  });
}

// A block's group of wide features lies side by side in a window of [cell][g or h] counters. The
// cells of a feature too large for the window are added in `built` itself.
//   groups         int [n_groups + 1]   into the wide columns
//   window_starts  int [n_wide]
extern "C" __global__ void __launch_bounds__(THREADS, 2) build_wide(
    Trees trees, Codes codes, Listing listing, Job job, const int* __restrict__ wide_features,
    const int* __restrict__ groups, const int* __restrict__ window_starts) {
  extern __shared__ int counters[];
  Source source(trees, codes, listing, job);
  int first = groups[blockIdx.x], count = groups[blockIdx.x + 1] - first;
  const u8* wanted = trees.features + (i64)source.tree * trees.n_features;
  // A thread keeps to one column, so neighbours read neighbouring codes.
  int column = first + threadIdx.x % count, feature = wide_features[column], window_start = window_starts[column];
  int step = THREADS / count, offset = threadIdx.x / count;

  for_each_stretch(codes, listing, job, source.tree, counters, [&](int start, int stop, i64* out) {
    i64* cells = out + 2 * job.offsets[feature];
    if (offset < step && wanted[feature])
#pragma unroll 2
      for (int place = start + offset; place < stop; place += step) {
        u32 row = source.row(place);
        float2 pair = in_units(source.pair(place, row), source.scale);
        int code = codes.wide[(i64)row * codes.n_wide + column];
        if (window_start + code >= WINDOW_CELLS || fmaxf(fabsf(pair.x), fabsf(pair.y)) >= 0x1p31f) {
          atomic_add(cells + 2 * code, __float2ll_rn(pair.x));
          atomic_add(cells + 2 * code + 1, __float2ll_rn(pair.y));
          continue;
        }
        int g = __float2int_rn(pair.x), h = __float2int_rn(pair.y), *counter = counters + 2 * (window_start + code);
        int g_before = atomicAdd(counter, g), h_before = atomicAdd(counter + 1, h);
        if (wrap_sign(g_before, g) < 0) atomic_add(cells + 2 * code, carry_of(g));
        if (wrap_sign(h_before, h) < 0) atomic_add(cells + 2 * code + 1, carry_of(h));
      }
    __syncthreads();
    for (int other = first; other < first + count; ++other) {
      int begin = job.offsets[wide_features[other]], n_codes = job.offsets[wide_features[other] + 1] - begin;
      int* window = counters + 2 * window_starts[other];
      for (int i = threadIdx.x; i < 2 * min(n_codes, WINDOW_CELLS); i += THREADS)
        if (window[i]) {
          atomic_add(out + 2 * begin + i, window[i]);
          window[i] = 0;
        }
    }
  });
}

// Copies each tree's sampled lanes side by side, so that its histograms read fewer tiles.
//   compact  u8 [n_trees, n_rows, stride]   output
// Launch: grid (any, n_trees); a thread writes four codes.
extern "C" __global__ void gather_lanes(Codes codes, const int* __restrict__ lane_features, int stride, u8* compact) {
  const int* features = lane_features + (i64)blockIdx.y * stride;
  int words = stride / 4;
  u32* out = (u32*)compact + (i64)blockIdx.y * codes.n_rows * words;
  for (i64 i = thread_id(); i < (i64)codes.n_rows * words; i += thread_count()) {
    i64 row = i / words;
    u32 word = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      int feature = features[(i - row * words) * 4 + j];
      if (feature >= 0) word |= (u32)codes.narrow[row * codes.stride + codes.places[feature]] << 8 * j;
    }
    out[i] = word;
  }
}

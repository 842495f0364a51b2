// Gradient and hessian histograms for some slots of one level.
// Twin: gpuboost/backends/numpy/histogram.py.
//
// Features are taken a group of lanes at a time. The level's work, over all groups, channels and
// segments, is cut into equal shares, one a block. A block that has all of a segment's rows stores
// its cells; blocks that share a segment add to them.
//
// Layout
//   built    Sums [n_slots, n_trees, n_channels, n_cells]   output
//   carries  int [blocks, n_counters]                     zero between launches
// Launch
//   grid     (any), the same for clear_shared and the kernel that follows it
//   shared   4 * n_counters. A T4 has 64 KB in all, so nothing here may declare shared memory
// Invariants
//   Shared counters are 32-bit. One that wraps counts that in `carries`, where the part of a value
//   that does not fit 32 bits goes too, so sums are exact and scheduling cannot change them.
#include "state.cuh"

#define MOST_THREADS 1024
#define LARGEST_INT 0x7fffffff

struct Job {
  const Lane* lanes;  // [n_trees or 1, n_groups, 32]
  Sums* built;
  int* carries;
  int tree_lanes;  // From one tree's lanes to the next's.
  int n_groups;
  int n_counters;
  int n_cells;
  int first_slot;
  int n_slots;
  int is_root;       // All of the page's rows count, and none is listed.
  int adds;          // `built` has other pages' sums, so no block may store.
  int sums_squares;  // The first group also fills the last cell.
  int least_share;   // Less work would not repay a block's adding.
};

// A block's part of one segment, for one group and channel.
struct Stretch {
  int segment, channel, group, start, stop;
  bool is_first, is_last;  // Of the segment's parts.

  __device__ bool is_whole() const { return is_first && is_last; }
};

template <class Visit>
__device__ __forceinline__ void for_each_stretch(const Trees& trees, const Codes& codes, const Listing& listing, const Job& job, Visit visit) {
  int first = job.first_slot * trees.n_trees, n_segments = job.n_slots * trees.n_trees;
  auto segment_at = [&](int index) {
    return job.is_root ? Segment{(index + 1LL) * (codes.n_rows + SEGMENT_WORK), 0, codes.n_rows} : listing.segments[first + index];
  };
  int spacing = (n_segments + WARP - 1) / WARP;
  auto probe = [&](int index, int spacing) { return segment_at(min(index + (lane_id() + 1) * spacing, n_segments) - 1).work_so_far; };
  i64 coarse = probe(0, spacing), before = first ? listing.segments[first - 1].work_so_far : 0;
  i64 pass_work = of_lane(coarse, WARP - 1) - before, work = pass_work * job.n_groups * trees.n_channels;
  i64 share = max((i64)job.least_share, (work + gridDim.x - 1) / gridDim.x), low = blockIdx.x * share;
  if (low >= work) return;
  int left = min(share, work - low), pass = low / pass_work, index = 0;
  i64 from = before + low - pass * pass_work;
  // The first segment that ends past `from`, by 32 probes at a time.
  for (i64 probed = coarse;; probed = probe(index, spacing = (spacing + WARP - 1) / WARP)) {
    index += __popc(__ballot_sync(ALL_LANES, probed <= from)) * spacing;
    if (spacing == 1) break;
  }
  for (; left > 0; ++index) {
    if (index == n_segments) index = 0, from = before, ++pass;
    Segment segment = segment_at(index);
    int remaining = segment.work_so_far - from, start = max(segment.count - remaining, 0);
    bool is_last = left >= remaining;
    int stop = is_last ? segment.count : segment.count - (remaining - left);
    from = segment.work_so_far, left -= remaining;
    if (remaining && (is_last || stop > start))
      visit(Stretch{index, pass % trees.n_channels, pass / trees.n_channels, segment.start + start, segment.start + stop, !start, is_last});
  }
}

// Where a stretch's rows come from and its sums go.
struct Source {
  const u32* rows;      // null at the root
  const float2* pairs;  // by place in the list if `is_listed`, else by row
  const Lane* lanes;
  Sums* cells;
  bool is_listed;
  float2 inverse_scale;
  int tree, channel;  // The channel is counted through all trees.

  __device__ Source(const Trees& trees, const Codes& codes, const Listing& listing, const Job& job, const Stretch& stretch) {
    tree = stretch.segment % trees.n_trees, channel = tree * trees.n_channels + stretch.channel;
    rows = job.is_root ? nullptr : listing.rows + tree * listing.capacity;
    is_listed = !job.is_root && listing.pairs;
    pairs = is_listed ? listing.pairs + tree * listing.capacity : trees.gradients + channel * trees.n_rows + codes.first_row;
    lanes = job.lanes + (i64)tree * job.tree_lanes + stretch.group * WARP;
    cells = job.built + ((i64)stretch.segment * trees.n_channels + stretch.channel) * job.n_cells;
    inverse_scale = scale_of(trees.fixed_point_scale[channel]);
  }
  __device__ u32 row(int place) const { return rows ? rows[place] : place; }
  __device__ float2 pair(int place, u32 row) const { return pairs[is_listed ? place : row]; }
};

// A block's counters in shared memory, with their carries.
struct Counters {
  int* low;
  int* high;
  bool carried;

  __device__ Counters(int* carries) : high(carries), carried(false) {
    extern __shared__ int shared[];
    low = shared;
  }
  __device__ void start(int count) {
    __syncthreads();  // The last stretch's are still being read.
#pragma unroll 4
    for (int i = threadIdx.x; i < count / 4; i += blockDim.x) ((int4*)low)[i] = make_int4(0, 0, 0, 0);
    __syncthreads();
  }
  __device__ void carry(u32 offset, int amount) {  // In bytes.
    atomicAdd((int*)((char*)high + offset), amount);
    carried = true;
  }
  __device__ void finish() { carried = __syncthreads_or(carried); }

  // Adds counters first, first + step, ... to `sums`, and zeroes their carries.
  template <int N> __device__ void take(int first, int step, i64 (&sums)[N]) {
#pragma unroll
    for (int j = 0; j < N; ++j) sums[j] += low[first + j * step];
    if (!carried) return;
    int highs[N];
#pragma unroll
    for (int j = 0; j < N; ++j) highs[j] = high[first + j * step];
#pragma unroll
    for (int j = 0; j < N; ++j) {
      sums[j] += (i64)((u64)highs[j] << 32);
      if (highs[j]) high[first + j * step] = 0;
    }
  }
};

__device__ int high_part(i64 value) { return (value - (int)value) >> 32; }

// A counter wraps if, mirrored, it holds more than `headroom` when the term is added.
struct Term {
  int value, mirror, headroom;

  __device__ Term(int value) : value(value), mirror(value >> 31), headroom(LARGEST_INT - (value ^ mirror) + mirror) {}
  __device__ bool wraps(int before) const { return (before ^ mirror) > headroom; }
};

// Writes one component of a lane's codes first, first + code_step, ...
template <int N> __device__ void write_cells(const i64 (&sums)[N], Sums* cells, const Lane& lane, int first, int code_step, bool stores) {
  i64* out = (i64*)(cells + lane.cell + first * lane.step) + (threadIdx.x & 1);
  int left = lane.n_codes - first;
  i64 out_step = 2 * code_step * lane.step;
  if (stores) {
#pragma unroll
    for (int j = 0; j < N; ++j, out += out_step)
      if (j * code_step < left) *out = sums[j];
  } else if (left > 0) {  // Codes that the lane lacks have no rows.
#pragma unroll
    for (int j = 0; j < N; ++j, out += out_step)
      if (sums[j]) atomic_add(out, sums[j]);
  }
}

__device__ void add_squares(const Trees& trees, const Job& job, const Source& source, const Stretch& stretch) {
  if (!job.sums_squares || stretch.group || stretch.channel == trees.leaf_size) return;
  if (stretch.start + (int)threadIdx.x - lane_id() >= stretch.stop) return;
  Sums total = {0, 0};
#pragma unroll 2
  for (int place = stretch.start + threadIdx.x; place < stretch.stop; place += blockDim.x)
    total = total + square_of(trees, source.channel, fixed_pair(source.pair(place, source.row(place)), source.inverse_scale));
  total = warp_sum(total);
  if (!lane_id()) atomic_add(source.cells + job.n_cells - 1, total);
}

// Zeroes the cells that blocks of the next launch add to.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) clear_shared(Trees trees, Codes codes, Listing listing, Job job) {
  for (i64 i = thread_id(); job.sums_squares && i < (i64)job.n_slots * trees.n_trees * trees.n_channels; i += thread_count())
    job.built[(i + 1) * job.n_cells - 1] = {0, 0};
  for_each_stretch(trees, codes, listing, job, [&](const Stretch& stretch) {
    if (stretch.is_first || !stretch.is_last) return;
    Source source(trees, codes, listing, job, stretch);
    int width = source.lanes->group_size, code_step = blockDim.x / width;
    Lane own = source.lanes[threadIdx.x % width];
    for (int code = threadIdx.x / width; code < own.n_codes; code += code_step) source.cells[own.cell + code * own.step] = {0, 0};
  });
}

// Counters are [code][g or h][32 lanes]. A thread holds 16 codes of one row and visits them in the
// order j ^ turn, so a warp's threads are always on 32 different banks, whatever the data.
// With WIDTH 16, one thread takes a whole row and the banks hold two copies of the lanes.
// Returns whether a counter carried.
__device__ __forceinline__ bool add_narrow_rows(
    const u32* rows, const float2* pairs, bool is_listed, float2 inverse_scale, const u8* base,
    u32 stride, u32 start, u32 stop, u32 step, int* carries) {
  const int BATCH = 4;  // Cells whose atomics are in flight together.
  int half = threadIdx.x & 1, turn = threadIdx.x >> 1 & 15;
  // A counter's address is code << 8 | lane << 2: one byte of a word of codes, one of a word of banks, and zeros.
  u32 banks[4], selectors[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    hold(banks[j] = 0x0c080400 ^ 0x04040404 * (16 * half + turn) ^ 0x10101010 * j);
    hold(selectors[j] = (0xcc04 | (turn & 3) << 4) ^ 0x11 * j);
  }
  hold(inverse_scale.x), hold(inverse_scale.y), hold(rows), hold(pairs), hold(base), hold(step);
  Counters counters(carries);

  // Each row's codes are loaded one turn ahead, and its number two turns ahead.
  u32 place = start, row = rows ? __ldg(rows + place) : place;
  uint4 next_codes;
  float2 next_pair;
  auto load = [&](u32 ahead) {
    if (ahead >= stop) return;
    next_codes = __ldg((const uint4*)(base + wide_product(row, stride)));
    next_pair = __ldg(pairs + (is_listed ? ahead : row));
    row = rows && ahead + step < stop ? __ldg(rows + ahead + step) : ahead + step;
  };
  for (load(place); place < stop; place += step) {
    uint4 held = turn & 4 ? make_uint4(next_codes.y, next_codes.x, next_codes.w, next_codes.z) : next_codes;
    if (turn & 8) held = make_uint4(held.z, held.w, held.x, held.y);
    float2 pair = in_units(next_pair, inverse_scale);
    load(place + step);
    u32 words[4] = {held.x, held.y, held.z, held.w};
    auto address = [&](int j) { return permute(words[j / 4], banks[j / 4], selectors[j % 4]); };
    int low_g = __float2int_rn(pair.x), low_h = __float2int_rn(pair.y);
    if (fmaxf(fabsf(pair.x), fabsf(pair.y)) >= 0x1p31f) {
      Sums whole = {__float2ll_rn(pair.x), __float2ll_rn(pair.y)};
      low_g = whole.g, low_h = whole.h;
#pragma unroll
      for (int j = 0; j < 16; ++j) counters.carry(address(j), high_part(whole.g)), counters.carry(address(j) + 4 * WARP, high_part(whole.h));
    }
    if (!(low_g | low_h)) continue;
    Term g(low_g), h(low_h);
#pragma unroll
    for (int first = 0; first < 16; first += BATCH) {
      u32 addresses[BATCH];
      int g_before[BATCH], h_before[BATCH], g_most = ~LARGEST_INT, h_most = ~LARGEST_INT;
#pragma unroll
      for (int j = 0; j < BATCH; ++j) {
        int* counter = (int*)((char*)counters.low + (addresses[j] = address(first + j)));
        g_before[j] = atomicAdd(counter, g.value);
        h_before[j] = atomicAdd(counter + WARP, h.value);
      }
#pragma unroll
      for (int j = 0; j < BATCH; ++j) g_most = max(g_most, g_before[j] ^ g.mirror), h_most = max(h_most, h_before[j]);
      auto carry_wraps = [&](const Term& term, const int (&before)[BATCH], int component) {
#pragma unroll
        for (int j = 0; j < BATCH; ++j)
          if (term.wraps(before[j])) counters.carry(addresses[j] + 4 * WARP * component, term.mirror | 1);
      };
      if (g_most > g.headroom) carry_wraps(g, g_before, 0);
      if (h_most > h.headroom || h.mirror) carry_wraps(h, h_before, 1);  // Hessians are seldom negative.
    }
  }
  return counters.carried;
}

// narrow u8 [n_rows, stride], each tree's `tree_bytes` apart.
template <int WIDTH>
__device__ __forceinline__ void build_tiles(
    const Trees& trees, const Codes& codes, const Listing& listing, const Job& job, const u8* narrow, i64 tree_bytes, int stride) {
  const int AT_ONCE = 8;
  for_each_stretch(trees, codes, listing, job, [&](const Stretch& stretch) {
    Source source(trees, codes, listing, job, stretch);
    Counters counters(job.carries + (i64)blockIdx.x * job.n_counters);
    add_squares(trees, job, source, stretch);
    bool is_wanted = source.lanes[lane_id()].n_codes;
    counters.start(job.n_counters);
    const u8* base = narrow + source.tree * tree_bytes + stretch.group * WARP + threadIdx.x * 16 % WIDTH;
    int start = stretch.start + threadIdx.x * 16 / WIDTH;
    if (__any_sync(ALL_LANES, is_wanted) && start < stretch.stop)
      counters.carried = add_narrow_rows(
          source.rows, source.pairs, source.is_listed, source.inverse_scale, base, stride, start, stretch.stop, blockDim.x * 16 / WIDTH, counters.high);
    // Two threads take the g and h of each lane, and the rest of the block the next codes.
    int lane = threadIdx.x / 2 % WIDTH, code_step = blockDim.x / 2 / WIDTH;
    Lane own = source.lanes[lane];
    counters.finish();
    // Lanes without codes have counted too, so they may have carries.
    for (int code = threadIdx.x / 2 / WIDTH; code < (counters.carried ? 256 : own.n_codes); code += AT_ONCE * code_step) {
      i64 sums[AT_ONCE] = {};
#pragma unroll
      for (int copy = lane; copy < lane + WARP; copy += WIDTH) counters.take((2 * code + (threadIdx.x & 1)) * WARP + copy, 2 * WARP * code_step, sums);
      write_cells(sums, source.cells, own, code, code_step, stretch.is_whole() && !job.adds);
    }
  });
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) build_narrow(
    Trees trees, Codes codes, Listing listing, Job job, const u8* __restrict__ narrow, i64 tree_bytes, int stride) {
  build_tiles<WARP>(trees, codes, listing, job, narrow, tree_bytes, stride);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) build_narrow_half(
    Trees trees, Codes codes, Listing listing, Job job, const u8* __restrict__ narrow, i64 tree_bytes, int stride) {
  build_tiles<16>(trees, codes, listing, job, narrow, tree_bytes, stride);
}

template <int N> struct Zeros { i64 items[N]; };

// Counters are [g or h][the group's lanes, one after another]. A thread keeps to one lane, so
// neighbours read neighbouring codes.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) build_wide(Trees trees, Codes codes, Listing listing, Job job) {
  const int AT_ONCE = 4;
  for_each_stretch(trees, codes, listing, job, [&](const Stretch& stretch) {
    Source source(trees, codes, listing, job, stretch);
    int width = source.lanes->group_size, step = blockDim.x / width, offset = threadIdx.x / width, to_h = job.n_counters / 2;
    Lane own = source.lanes[threadIdx.x % width];
    bool takes_part = offset < step && trees.features[(i64)source.tree * trees.n_features + own.feature];
    Counters counters(job.carries + (i64)blockIdx.x * job.n_counters);
    counters.start(job.n_counters);
    for (int first = stretch.start + offset; takes_part && first < stretch.stop; first += AT_ONCE * step) {
      u32 rows[AT_ONCE], held[AT_ONCE];
      float2 pairs[AT_ONCE];
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) rows[j] = source.row(min(first + j * step, stretch.stop - 1));
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) {
        held[j] = codes.wide[(u64)rows[j] * (u32)codes.n_wide + own.column] - own.first_code;
        pairs[j] = source.pair(min(first + j * step, stretch.stop - 1), rows[j]);
      }
      Sums totals[AT_ONCE];
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) {
        bool counts = first + j * step < stretch.stop && held[j] < (u32)own.n_codes;
        held[j] += own.counter;
        totals[j] = counts ? fixed_pair(pairs[j], source.inverse_scale) : Sums{0, 0};
        if (counts) totals[j] = totals[j] + Sums{atomicAdd(counters.low + held[j], (int)totals[j].g), atomicAdd(counters.low + to_h + held[j], (int)totals[j].h)};
      }
      int carried = 0;
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) carried |= high_part(totals[j].g) | high_part(totals[j].h);
      if (!carried) continue;
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) {
        if (int amount = high_part(totals[j].g)) counters.carry(4 * held[j], amount);
        if (int amount = high_part(totals[j].h)) counters.carry(4 * (to_h + held[j]), amount);
      }
    }
    own = source.lanes[threadIdx.x / 2 % width];
    int code = threadIdx.x / 2 / width, code_step = blockDim.x / 2 / width, first = (threadIdx.x & 1) * to_h + own.counter;
    counters.finish();
    auto write = [&](auto sums) {
      counters.take(first + code, code_step, sums.items);
      write_cells(sums.items, source.cells, own, code, code_step, stretch.is_whole() && !job.adds);
    };
    if (code < code_step) {
      for (; code + 7 * code_step < own.n_codes; code += 8 * code_step) write(Zeros<8>{});
      for (; code < own.n_codes; code += code_step) write(Zeros<1>{});
    }
    add_squares(trees, job, source, stretch);
  });
}

// Writes each tree's lanes: its own features' side by side if `closes_ranks`, or else in their places.
//   lanes  Lane [n_trees, n_lanes]
// Launch: grid (n_trees), block 32.
extern "C" __global__ void select_lanes(Trees trees, const Lane* all, int n_narrow, int closes_ranks, int group_size, int n_lanes, Lane* lanes) {
  lanes += (i64)blockIdx.x * n_lanes;
  for (int i = lane_id(); i < n_lanes; i += WARP) lanes[i] = {0, 0, 0, 0, 0, 0, 0, group_size};
  __syncwarp();
  for (int i = lane_id(), count = 0; i - lane_id() < n_narrow; i += WARP) {
    Lane own = all[i];
    bool is_chosen = i < n_narrow && trees.features[(i64)blockIdx.x * trees.n_features + own.feature];
    u32 chosen = __ballot_sync(ALL_LANES, is_chosen);
    own.group_size = group_size;
    if (is_chosen) lanes[closes_ranks ? count + lanes_before(chosen) : i] = own;
    count += __popc(chosen);
  }
}

// Copies each tree's lanes side by side, so that its histograms read fewer tiles.
//   compact  u8 [n_trees, n_rows, stride]   output
// Launch: grid (any, stride / 16, n_trees), a block's threads taking 16 lanes of a row in fours.
extern "C" __global__ void gather_lanes(Codes codes, const Lane* lanes, int n_lanes, int stride, u8* compact) {
  int first_lane = 16 * blockIdx.y + 4 * (threadIdx.x % 4), columns[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) columns[j] = lanes[(i64)blockIdx.z * n_lanes + first_lane + j].column;
  u8* __restrict__ out = compact + (i64)blockIdx.z * codes.n_rows * stride + first_lane;
  const u8* __restrict__ narrow = codes.narrow;
#pragma unroll 2
  for (i64 row = thread_id() / 4; row < codes.n_rows; row += thread_count() / 4) {
    u32 word = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) word |= (u32)narrow[row * codes.stride + columns[j]] << 8 * j;
    *(u32*)(out + row * stride) = word;
  }
}

// Finds each node's best threshold in sorted entries. Twin: gpuboost/backends/numpy/entry_scan.py.
//
// Each level moves the entries of left children to the front of a list and those of right children
// behind them, keeping their order, so every node's entries stay together and sorted. A run is a
// node's entries of one cell, and a segment is a node's runs of one feature. One running sum over
// the whole list is kept at the start of each run; it may wrap, and differences are still exact.
// Then a thread scores the split after each run.
//
// The first four kernels give each warp one chunk of the list, and come in pairs: count a chunk,
// then write it behind the chunks before. Counts stay on the device, so the host never waits.
#include "entries.cuh"
#include "gain.cuh"
#include "thresholds.cuh"

struct Runs {
  const int* places;   // [n_rows]: each row's node
  const int2* source;  // [n_entries]: (row, cell) as the level above left them; unused at the root
  int2* list;          // [n_entries]: the same for this level
  int* lengths;        // [4]: of the list at even and at odd depths; then runs, and segments
  int2* sides;         // [chunks]: entries going left and right
  int2* heads;         // [chunks]: runs and segments that start in a chunk
  Sums* chunk_sums;    // [n_channels, chunks]
  int2* runs;          // [n_entries]: (cell, segment)
  Sums* before;        // [n_channels, n_entries + 1]: the sum of the list before a run
  int* firsts;         // [segments + 1]: a segment's first run
  int2* owners;        // [segments]: (node, feature)
  double* scores;      // [n_entries]: the best of a run's candidates
  u64* tops;           // [width, 2]: a node's best score, and its key with all bits flipped; cleared
};

struct Search {
  const u8* allowed;  // [width, n_features], or null
  double eps;
  int most_bins;  // A segment with more values has only a local proposal's candidates.
};

__device__ int chunk_id() { return thread_id() / WARP; }
__device__ int chunk_count() { return thread_count() / WARP; }
__device__ Sums wrapping_sum(Sums a, Sums b) { return {(i64)((u64)a.g + b.g), (i64)((u64)a.h + b.h)}; }
__device__ Sums wrapping_difference(Sums a, Sums b) { return {(i64)((u64)a.g - b.g), (i64)((u64)a.h - b.h)}; }

// Calls visit(i, whether i exists) from the whole warp, for its share of n items in order.
template <class Visit> __device__ void walk_chunk(int n, Visit visit) {
  i64 size = (n + thread_count() - 1) / thread_count() * WARP, stop = min((i64)n, (chunk_id() + 1) * size);
  for (i64 i = chunk_id() * size + lane_id(); i - lane_id() < stop; i += WARP) visit(i, i < stop);
}

__device__ int2 count_before(const int2* counts, int chunk) {
  int x = 0, y = 0;
#pragma unroll 4
  for (int other = lane_id(); other < chunk; other += WARP) x += counts[other].x, y += counts[other].y;
  return make_int2(warp_sum(x), warp_sum(y));
}

__device__ Sums fixed_pair(const Trees& trees, int channel, int row, float2 scale) {
  return fixed_pair(trees.gradients[channel * trees.n_rows + row], scale);
}

// Calls visit(entry, side): 0 for left, 1 for right, -1 to drop it. The root keeps as left the
// entries of the tree's features whose rows have a gradient.
template <class Visit> __device__ void walk_sides(const Trees& trees, const Entries& entries, const Runs& runs, const Level& level, Visit visit) {
  float2 first_scale = scale_of(trees.fixed_point_scale[0]);
  walk_chunk(level.depth ? runs.lengths[~level.depth & 1] : entries.n_entries, [&](i64 i, bool exists) {
    int2 entry = {0, 0};
    int side = -1;
    if (exists && level.depth) {
      entry = runs.source[i];
      int position = runs.places[entry.x] - level.first;
      if (position >= 0) side = position & 1;
    } else if (exists) {
      entry = make_int2(entries.rows[i], entries.cells[i]);
      bool is_used = trees.features[feature_of(entries, entry.y)];
      for (int channel = 0; is_used && side && channel < trees.n_channels; ++channel) {
        Sums pair = fixed_pair(trees, channel, entry.x, channel ? scale_of(trees.fixed_point_scale[channel]) : first_scale);
        if (pair.g | pair.h) side = 0;
      }
    }
    visit(entry, side);
  });
}

// Launch, for all four: grid (any but the same, 1), block a multiple of 32.
extern "C" __global__ void count_sides(Trees trees, Entries entries, Runs runs, Level level) {
  int left = 0, right = 0;
  walk_sides(trees, entries, runs, level, [&](int2, int side) { left += side == 0, right += side == 1; });
  left = warp_sum(left), right = warp_sum(right);
  if (!lane_id()) runs.sides[chunk_id()] = make_int2(left, right);
}

extern "C" __global__ void part_sides(Trees trees, Entries entries, Runs runs, Level level) {
  int2 next = count_before(runs.sides, chunk_id()), total = count_before(runs.sides, chunk_count());
  next.y += total.x;
  if (!thread_id()) runs.lengths[level.depth & 1] = total.x + total.y;
  walk_sides(trees, entries, runs, level, [&](int2 entry, int side) {
    u32 left = __ballot_sync(ALL_LANES, side == 0), right = __ballot_sync(ALL_LANES, side == 1);
    if (side >= 0) runs.list[side ? next.y + lanes_before(right) : next.x + lanes_before(left)] = entry;
    next.x += __popc(left), next.y += __popc(right);
  });
}

struct Listed {
  int cell, node, feature;
  bool starts_run, starts_segment;
  Sums pair;  // In channel blockIdx.y.
};

template <class Visit> __device__ void walk_list(const Trees& trees, const Entries& entries, const Runs& runs, const Level& level, Visit visit) {
  float2 scale = scale_of(trees.fixed_point_scale[blockIdx.y]);
  walk_chunk(runs.lengths[level.depth & 1], [&](i64 i, bool exists) {
    Listed own = {0, 0, 0, false, false, {0, 0}};
    if (exists) {
      int2 entry = runs.list[i];
      own.cell = entry.y, own.node = runs.places[entry.x], own.feature = feature_of(entries, entry.y);
      own.pair = fixed_pair(trees, blockIdx.y, entry.x, scale);
    }
    int last_cell = __shfl_up_sync(ALL_LANES, own.cell, 1), last_node = __shfl_up_sync(ALL_LANES, own.node, 1);
    if (!lane_id()) last_cell = i ? runs.list[i - 1].y : -1, last_node = i ? runs.places[runs.list[i - 1].x] : -1;
    own.starts_segment = exists && (last_node != own.node || last_cell < entries.offsets[own.feature]);
    own.starts_run = own.starts_segment || (exists && last_cell != own.cell);
    visit(own);
  });
}

// These two have a grid row for each channel.
extern "C" __global__ void count_runs(Trees trees, Entries entries, Runs runs, Level level) {
  int n_runs = 0, n_segments = 0;
  Sums sums = {0, 0};
  walk_list(trees, entries, runs, level, [&](const Listed& own) {
    n_runs += own.starts_run, n_segments += own.starts_segment, sums = wrapping_sum(sums, own.pair);
  });
  n_runs = warp_sum(n_runs), n_segments = warp_sum(n_segments);
  sums = {(i64)warp_sum((u64)sums.g), (i64)warp_sum((u64)sums.h)};
  if (lane_id()) return;
  runs.chunk_sums[(i64)blockIdx.y * chunk_count() + chunk_id()] = sums;
  if (!blockIdx.y) runs.heads[chunk_id()] = make_int2(n_runs, n_segments);
}

extern "C" __global__ void write_runs(Trees trees, Entries entries, Runs runs, Level level) {
  int2 next = count_before(runs.heads, chunk_id());
  Sums carry = {0, 0}, *before = runs.before + blockIdx.y * (entries.n_entries + 1LL);
#pragma unroll 4
  for (int other = lane_id(); other < chunk_id(); other += WARP)
    carry = wrapping_sum(carry, runs.chunk_sums[(i64)blockIdx.y * chunk_count() + other]);
  carry = {(i64)warp_sum((u64)carry.g), (i64)warp_sum((u64)carry.h)};
  walk_list(trees, entries, runs, level, [&](const Listed& own) {
    u32 run_starts = __ballot_sync(ALL_LANES, own.starts_run), segment_starts = __ballot_sync(ALL_LANES, own.starts_segment);
    int run = next.x + lanes_before(run_starts), segment = next.y + lanes_before(segment_starts) + own.starts_segment - 1;
    Sums through = {warp_prefix(own.pair.g), warp_prefix(own.pair.h)};
    if (own.starts_run) before[run] = wrapping_sum(carry, through - own.pair);
    if (own.starts_run && !blockIdx.y) runs.runs[run] = make_int2(own.cell, segment);
    if (own.starts_segment && !blockIdx.y) runs.firsts[segment] = run, runs.owners[segment] = make_int2(own.node, own.feature);
    carry = wrapping_sum(carry, {__shfl_sync(ALL_LANES, through.g, WARP - 1), __shfl_sync(ALL_LANES, through.h, WARP - 1)});
    next.x += __popc(run_starts), next.y += __popc(segment_starts);
  });
  if (lane_id() || chunk_id() + 1 < chunk_count()) return;
  before[next.x] = carry;
  if (!blockIdx.y) runs.firsts[next.y] = runs.lengths[2] = next.x, runs.lengths[3] = next.y;
}

// One feature in one node, as groups by rising cell: its runs, and the rows that have no entry.
struct Series {
  const Trees& trees;
  const Entries& entries;
  const Runs& runs;
  int index, node, feature, first, n_runs, n_groups;
  int rest_group;  // n_groups if every row has an entry.
  bool has_missing;

  __device__ Series(const Trees& trees, const Entries& entries, const Runs& runs, int index)
      : trees(trees), entries(entries), runs(runs), index(index) {
    node = runs.owners[index].x, feature = runs.owners[index].y;
    first = runs.firsts[index], n_runs = runs.firsts[index + 1] - first;
    bool has_rest = false;
    for (int channel = 0; channel < trees.n_channels && !has_rest; ++channel) has_rest = rest(channel).g | rest(channel).h;
    n_groups = n_runs + has_rest;
    int low = has_rest ? 0 : n_runs, high = low || runs.runs[first].x < entries.rest[feature] ? n_runs : 0;
    while (low < high) {
      int middle = low + (high - low) / 2;
      if (runs.runs[first + middle].x < entries.rest[feature]) low = middle + 1; else high = middle;
    }
    rest_group = low;
    has_missing = cell(0) == entries.offsets[feature];
  }

  __device__ Sums total(int channel) const { return trees.sums[(i64)node * trees.n_channels + channel]; }
  __device__ Sums first_runs(int channel, int count) const {
    const Sums* before = runs.before + channel * (entries.n_entries + 1LL) + first;
    return wrapping_difference(before[count], before[0]);
  }
  __device__ Sums rest(int channel) const { return total(channel) - first_runs(channel, n_runs); }
  __device__ int cell(int group) const {
    return group == rest_group ? entries.rest[feature] : runs.runs[first + group - (group > rest_group)].x;
  }
  __device__ Sums first_groups(int channel, int count) const {
    return count > rest_group ? first_runs(channel, count - 1) + rest(channel) : first_runs(channel, count);
  }
  // The left side of a split before group `count`.
  __device__ Sums left(int channel, int count, bool missing_left) const {
    Sums sums = first_groups(channel, count);
    return has_missing && !missing_left ? sums - first_groups(channel, 1) : sums;
  }
  // A thread takes its run's number as a group, and the last one takes what is left.
  __device__ int last_group_of(int run) const { return run + 1 - first == n_runs ? n_groups - 1 : run - first; }

  __device__ double mass(int count) const {
    double sum = 0;
    for (int channel = 0; channel < trees.leaf_size; ++channel) sum += left(channel, count, false).h * trees.fixed_point_scale[channel].y;
    return sum;
  }

  __device__ bool is_proposed(const Search& search, int group) const {
    if (n_groups - has_missing <= search.most_bins || group < has_missing || group + 1 == n_groups) return true;
    double step = mass(n_groups) * search.eps;
    return floor(mass(group) / step) != floor(mass(group + 2) / step);
  }

  __device__ double score(int group, bool missing_left) const {
    Candidate candidate;
    int direction = trees.monotone ? trees.monotone[feature] : 0;
    for (int channel = 0; channel < trees.n_channels; ++channel) {
      double2 scales = trees.fixed_point_scale[channel];
      candidate.add(trees, channel, in_real(left(channel, group + 1, missing_left), scales), in_real(total(channel), scales),
                    trees.bounds + (i64)node * trees.leaf_size, direction);
    }
    return candidate.result(trees) + 0.0;  // Turns -0 into 0.
  }

  // Calls visit(score, key) for the splits after a run's groups. Keys rise in the order of ties.
  template <class Visit> __device__ void try_run(const Search& search, int run, Visit visit) const {
    for (int group = run - first; group <= last_group_of(run); ++group) {
      if (!is_proposed(search, group)) continue;
      for (int missing_left = 0; missing_left <= has_missing; ++missing_left)
        visit(score(group, missing_left), (u64)index << 32 | (u32)(missing_left ? ~group : group));
    }
  }
};

// Unsigned integers that order like the scores, all above 0.
__device__ u64 ordered(double score) {
  i64 bits = __double_as_longlong(score);
  return bits < 0 ? ~(u64)bits : (u64)bits | 1ULL << 63;
}

// Fills the categorical features' cells of histograms for nodes first_node:first_node + n_nodes.
// built Sums [n_nodes, n_channels, n_cells], cleared. Launch, from here on: grid (any), any block.
extern "C" __global__ void sum_categories(
    Trees trees, Entries entries, Runs runs, const int* first_cells, Sums* built, int n_cells, int first_node, int n_nodes) {
  for (i64 run = thread_id(); run < runs.lengths[2]; run += thread_count()) {
    int2 owner = runs.owners[runs.runs[run].y];
    int slot = owner.x - first_node;
    if (!trees.categorical[owner.y] || slot < 0 || slot >= n_nodes) continue;
    Series segment(trees, entries, runs, runs.runs[run].y);
    for (int group = run - segment.first; group <= segment.last_group_of(run); ++group) {
      double category = entries.lower_bounds[segment.cell(group)];
      int cell = first_cells[owner.y] + (category == category ? (int)category + 1 : 0);
      for (int channel = 0; channel < trees.n_channels; ++channel)
        built[((i64)slot * trees.n_channels + channel) * n_cells + cell] = segment.first_groups(channel, group + 1) - segment.first_groups(channel, group);
    }
  }
}

// Fills the same histograms' last cells.
extern "C" __global__ void sum_squares(Trees trees, Runs runs, Sums* built, int n_cells, int first_node, int n_nodes) {
  for (i64 row = thread_id(); row < trees.n_rows; row += thread_count()) {
    i64 slot = runs.places[row] - first_node;
    for (int channel = 0; slot >= 0 && slot < n_nodes && channel < trees.leaf_size; ++channel)
      atomic_add(built + (slot * trees.n_channels + channel + 1) * n_cells - 1,
                 square_of(trees, channel, fixed_pair(trees, channel, row, scale_of(trees.fixed_point_scale[channel]))));
  }
}

extern "C" __global__ void score_runs(Trees trees, Entries entries, Runs runs, Level level, Search search) {
  for (i64 run = thread_id(); run - lane_id() < runs.lengths[2]; run += thread_count()) {
    double best = -POSITIVE_INFINITY;
    int position = -1;
    if (run < runs.lengths[2]) {
      int2 owner = runs.owners[runs.runs[run].y];
      position = owner.x - level.first;
      if (!trees.categorical[owner.y] && (!search.allowed || search.allowed[(i64)position * trees.n_features + owner.y]))
        Series(trees, entries, runs, runs.runs[run].y).try_run(search, run, [&](double score, u64) { best = fmax(best, score); });
      runs.scores[run] = best;
    }
    // Scores rise along a feature, so only a node's best in the warp goes on. A stale read of the
    // top, which only grows, costs no more than a needless atomic.
    bool is_beaten = best == -POSITIVE_INFINITY || ordered(best) <= runs.tops[2 * position];
    if (!__any_sync(ALL_LANES, !is_beaten)) continue;
    for (int distance = 1; distance < WARP; distance *= 2) {
      double other = __shfl_xor_sync(ALL_LANES, best, distance);
      if (__shfl_xor_sync(ALL_LANES, position, distance) == position && other > best) best = other, is_beaten = true;
    }
    if (!is_beaten) atomicMax(runs.tops + 2 * position, ordered(best));
  }
}

extern "C" __global__ void break_ties(Trees trees, Entries entries, Runs runs, Level level, Search search) {
  for (i64 run = thread_id(); run < runs.lengths[2]; run += thread_count()) {
    int index = runs.runs[run].y;
    u64* top = runs.tops + 2 * (runs.owners[index].x - level.first);
    if (ordered(runs.scores[run]) != top[0]) continue;
    Series(trees, entries, runs, index).try_run(search, run, [&](double score, u64 key) {
      if (ordered(score) == top[0]) atomicMax(top + 1, ~key);
    });
  }
}

// Stores each node's best threshold, unless it has a categorical split that comes first.
extern "C" __global__ void pick_thresholds(Trees trees, Entries entries, Runs runs, Level level) {
  for (i64 position = thread_id(); position < level.width; position += thread_count()) {
    trees.threshold[level.first + position] = 0;  // An earlier tree's NaN would mirror a categorical split.
    if (!runs.tops[2 * position]) continue;
    u64 key = ~runs.tops[2 * position + 1];
    Series segment(trees, entries, runs, key >> 32);
    bool missing_left = (int)key < 0;
    int group = missing_left ? ~(int)key : (int)key, at = segment.node;
    double score = segment.score(group, missing_left);
    Node& node = trees.nodes[at];
    if (node.feature >= 0 && (score < trees.gain[at] || (score == trees.gain[at] && node.feature < segment.feature))) continue;
    node.feature = segment.feature, node.bin = 0, node.missing_left = segment.has_missing ? missing_left : NONE_MISSING;
    trees.gain[at] = score;
    for (int channel = 0; channel < trees.n_channels; ++channel)
      trees.left_sums[(i64)at * trees.n_channels + channel] = segment.left(channel, group + 1, missing_left);
    // The threshold is NaN, the lower bound past the feature's last, if every present value goes left.
    int low = segment.cell(group), high = group + 1 < segment.n_groups ? segment.cell(group + 1) : entries.offsets[segment.feature + 1];
    if (entries.are_bins) trees.threshold[at] = entries.lower_bounds[missing_left ? high : low + 1];
    else trees.threshold[at] = group < segment.has_missing ? -POSITIVE_INFINITY : midpoint(entries.lower_bounds[low], entries.lower_bounds[high]);
  }
}

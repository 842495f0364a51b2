// Moves binned rows down the growing trees. Twin: gpuboost/backends/numpy/route.py.
//
// Rows stay in place and carry a node id. Each node owns a span of the list that could hold all its
// rows. When it splits, the left child's rows are listed from the span's start and the right
// child's from its end, each only if its histogram is to be built.
//
// Layout
//   ids     u16 or int [n_trees, n_rows]   not read at the root
//   spans   int2 [n_trees, width]          (begin, end) for a level's nodes; not read at the root
//   listed  int [n_trees, width]           rows listed for each node of the new level; zero between levels
#include "state.cuh"

#define THREADS 512
#define ROWS_A_THREAD 8

struct Moves {
  void* ids;
  const int2* spans;
  int* listed;
  int wide_ids;
  int skips_zeros;  // Rows outside the sample need no listing.
};

__device__ int load_id(const void* ids, int wide, i64 at) { return wide ? ((const int*)ids)[at] : ((const u16*)ids)[at]; }

__device__ void store_id(void* ids, int wide, i64 at, int id) {
  if (wide) ((int*)ids)[at] = id; else ((u16*)ids)[at] = id;
}

__device__ bool in_set(const Trees& trees, i64 node, int code) {
  return trees.sets[node * trees.set_words + (code - 1) / 32] >> (code - 1) % 32 & 1;
}

// The child that a row goes to from a split node.
__device__ int child_of(const Trees& trees, const Codes& codes, i64 at, i64 row) {
  int4 node = *(const int4*)(trees.nodes + at);  // feature, bin, missing_left, left
  int code = code_at(codes, codes.places[node.x], row);
  return node.w + (!code ? !node.z : trees.set_words && trees.categorical[node.x] ? in_set(trees, at, code) : code > node.y);
}

__device__ bool is_built(const Level& level, const Node& node) { return !level.subtracts || node.role == BUILT; }

__device__ int2 span_of(const Moves& moves, const Codes& codes, const Level& parents, int tree, int node) {
  return parents.depth ? moves.spans[(i64)tree * parents.width + node - parents.first] : make_int2(0, codes.n_rows);
}

// Claims `count` places for the node at `position` of the new level, and returns the first.
// `edge` is the start of the parent's span for a left child, and its end for a right one.
__device__ int claim(const Moves& moves, const Level& level, int tree, int position, int edge, int count) {
  int before = atomicAdd(moves.listed + (i64)tree * level.width + position, count);
  return position & 1 ? edge - before - count : edge + before;
}

// The second word of a rule: the bin, these flags, and from bit 20 the children's pair.
enum RuleFlag { MISSING_RIGHT = 1 << 16, BY_SET = 1 << 17, LISTS_LEFT = 1 << 18, LISTS_RIGHT = 1 << 19 };

// PLAIN means 16-bit ids, one plane, and only narrow numeric features with a column copy. Its rows
// then pass no test but their own.
template <bool PLAIN>
__device__ __forceinline__ void route_block(
    const Trees& trees, const Codes& codes, const Listing& listing, const Moves& moves, const Level& parents, const Level& level) {
  extern __shared__ int2 rules[];  // (place, packed rule), or a negative rule where nothing splits
  int *taken = (int*)(rules + parents.width), *begin = taken + level.width, *staged = begin + level.width;
  int tree = blockIdx.y, thread = threadIdx.x, first_row = blockIdx.x * (THREADS * ROWS_A_THREAD);
  int own_row = first_row + thread, rows_left = codes.n_rows - own_row, wide_ids = !PLAIN && moves.wide_ids;
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  const float2* pairs = trees.gradients + (i64)tree * trees.n_planes * trees.n_rows + codes.first_row;
  void* ids = (u16*)moves.ids + (((i64)tree * codes.n_rows + own_row) << wide_ids);

  int position[ROWS_A_THREAD], rule[ROWS_A_THREAD], code[ROWS_A_THREAD], rank[ROWS_A_THREAD];
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j) {
    position[j] = j * THREADS < rows_left ? 0 : -1;
    if (!position[j] && parents.depth) position[j] = load_id(ids, wide_ids, j * THREADS);
  }
#pragma unroll 1
  for (int i = thread; i < parents.width; i += THREADS) {
    Node node = nodes[parents.first + i];
    rules[i] = make_int2(0, -1);
    if (node.left < 0) continue;
    int left = node.left - level.first;
    rules[i] = make_int2(codes.places[node.feature],
        node.bin | !node.missing_left * MISSING_RIGHT | trees.categorical[node.feature] * BY_SET |
        is_built(level, nodes[node.left]) * LISTS_LEFT | is_built(level, nodes[node.left + 1]) * LISTS_RIGHT | left / 2 << 20);
    int2 span = span_of(moves, codes, parents, tree, parents.first + i);
    begin[left] = span.x, begin[left + 1] = span.y;  // The edges, until places have been claimed.
  }
#pragma unroll 1
  for (int i = thread; i < level.width; i += THREADS) taken[i] = 0;
  __syncthreads();

  // All of a thread's loads are in flight before it uses one.
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j) {
    position[j] -= parents.first;
    int2 both = position[j] >= 0 ? rules[position[j]] : make_int2(0, -1);
    rule[j] = both.y;
    code[j] = both.y < 0 ? 0
        : PLAIN ? (codes.columns + own_row)[(i64)both.x * codes.n_rows + j * THREADS]
                : code_at(codes, both.x, own_row + j * THREADS);
  }
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j) {
    rank[j] = -1;
    if (rule[j] < 0) continue;
    int right = code[j] ? code[j] > (rule[j] & 0xffff) : (rule[j] & MISSING_RIGHT) != 0;
    if (!PLAIN && code[j] && rule[j] & BY_SET) right = in_set(trees, node_index(trees, tree, parents.first + position[j]), code[j]);
    position[j] = 2 * (rule[j] >> 20) + right;
    store_id(ids, wide_ids, j * THREADS, level.first + position[j]);
    if (rule[j] & (LISTS_LEFT << right)) rank[j] = 0;
  }
  if (moves.skips_zeros)
#pragma unroll
    for (int j = 0; j < ROWS_A_THREAD; ++j)
      if (!rank[j]) rank[j] = -is_zero(pairs[own_row + j * THREADS]);
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j)
    if (!rank[j]) rank[j] = atomicAdd(taken + position[j], 1);
  if (!parents.depth && nodes[0].left < 0)  // Later levels must not find an earlier tree's ids.
    for (int j = 0; j < ROWS_A_THREAD && j * THREADS < rows_left; ++j) store_id(ids, wide_ids, j * THREADS, 0);
  __syncthreads();

  // Group the block's rows by node in shared memory, so that the global writes come in runs.
  int total = 0;
#pragma unroll 1
  for (int i = thread; i - thread < level.width; i += THREADS) {
    int count = i < level.width ? taken[i] : 0, start = block_prefix(count, total) - count;
    if (!count) continue;
    taken[i] = claim(moves, level, tree, i, begin[i], count) - start;
    begin[i] = start;
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j)
    if (rank[j] >= 0) staged[begin[position[j]] + rank[j]] = position[j] << 16 | (j * THREADS + thread);
  __syncthreads();
  // Loads come first here too: the compiler cannot know that the stores leave them alone.
  float2 gathered[ROWS_A_THREAD];
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j)
    if (j * THREADS + thread < total && (PLAIN || listing.pairs)) gathered[j] = pairs[first_row + (staged[j * THREADS + thread] & 0xffff)];
#pragma unroll
  for (int j = 0; j < ROWS_A_THREAD; ++j) {
    int i = j * THREADS + thread;
    if (i >= total) break;
    i64 place = tree * listing.capacity + taken[staged[i] >> 16] + i;
    listing.rows[place] = first_row + (staged[i] & 0xffff);
    if (PLAIN || listing.pairs) listing.pairs[place] = gathered[j];
  }
}

// For levels of up to 2,048 nodes.
// Launch: grid (rows / 4096, n_trees), block 512, shared 8 * parents.width + 8 * level.width + 16384.
extern "C" __global__ void __launch_bounds__(THREADS, 2) route_rows(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  route_block<false>(trees, codes, listing, moves, parents, level);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) route_rows_plain(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  route_block<true>(trees, codes, listing, moves, parents, level);
}

// For wider levels, where few of a block's rows share a node. Launch: grid (any, n_trees).
extern "C" __global__ void route_rows_singly(Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  int tree = blockIdx.y;
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  const float2* pairs = trees.gradients + (i64)tree * trees.n_planes * trees.n_rows + codes.first_row;
  for (i64 row = thread_id(); row < codes.n_rows; row += thread_count()) {
    i64 id = (i64)tree * codes.n_rows + row;
    int node = load_id(moves.ids, moves.wide_ids, id);
    if (node < parents.first || nodes[node].left < 0) continue;
    int child = child_of(trees, codes, node_index(trees, tree, node), row);
    store_id(moves.ids, moves.wide_ids, id, child);
    if (!is_built(level, nodes[child]) || (moves.skips_zeros && is_zero(pairs[row]))) continue;
    int2 span = span_of(moves, codes, parents, tree, node);
    int position = child - level.first;
    i64 place = tree * listing.capacity + claim(moves, level, tree, position, position & 1 ? span.y : span.x, 1);
    listing.rows[place] = row;
    if (listing.pairs) listing.pairs[place] = pairs[row];
  }
}

// Turns the counts of listed rows into the new level's spans and the listing's slots.
// Launch: grid (n_trees), block a multiple of 32.
extern "C" __global__ void close_spans(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level, int2* new_spans) {
  int tree = blockIdx.x, total = 0;
  int* ends = listing.ends + (i64)tree * (listing.n_slots + 1);
  if (!threadIdx.x) ends[0] = 0;
  for (int position = threadIdx.x; position - (int)threadIdx.x < level.width; position += blockDim.x) {
    i64 at = (i64)tree * level.width + position;
    int count = position < level.width ? moves.listed[at] : 0;
    int sibling_count = __shfl_xor_sync(ALL_LANES, count, 1), running = block_prefix(count, total);
    if (position >= level.width) continue;
    moves.listed[at] = 0;
    int slot = position >> level.subtracts, is_right = position & 1;
    if (is_right || !level.subtracts) ends[slot + 1] = running;
    Node node = trees.nodes[node_index(trees, tree, level.first + position)];
    if (node.role == UNUSED) continue;
    int2 span = span_of(moves, codes, parents, tree, node.parent);
    int size = is_built(level, node) ? count : span.y - span.x - sibling_count;
    new_spans[at] = is_right ? make_int2(span.y - size, span.y) : make_int2(span.x, span.x + size);
    if (is_built(level, node)) listing.starts[(i64)tree * listing.n_slots + slot] = new_spans[at].x;
  }
}

// Takes each row to its leaf, from its id or without ids from the root, and adds the leaf's value.
//   records  double [n_trees, n_nodes, RECORD_VALUE + leaf_size]
//   margin   double [outputs, margin_rows]
// Launch: grid (any, n_trees). The first tree of each output adds that output's trees in order.
extern "C" __global__ void add_leaves(
    Trees trees, Codes codes, const void* ids, int wide_ids, const double* __restrict__ records, int n_nodes,
    const int2* __restrict__ sources, double* __restrict__ margin, i64 margin_rows) {
  int output = sources[blockIdx.y].x;
  if (blockIdx.y && sources[blockIdx.y - 1].x == output) return;
  for (int tree = blockIdx.y; tree < trees.n_trees && sources[tree].x == output; ++tree) {
    i64 root = node_index(trees, tree, 0);
    bool has_ids = ids && trees.nodes[root].left >= 0;
    for (i64 row = thread_id(); row < codes.n_rows; row += thread_count()) {
      int node = has_ids ? load_id(ids, wide_ids, (i64)tree * codes.n_rows + row) : 0;
      while (trees.nodes[root + node].left >= 0) node = child_of(trees, codes, root + node, row);
      const double* values = records + ((i64)tree * n_nodes + node) * (RECORD_VALUE + trees.leaf_size) + RECORD_VALUE;
      for (int k = 0; k < trees.leaf_size; ++k) margin[(output + k) * margin_rows + codes.first_row + row] += values[k];
    }
  }
}

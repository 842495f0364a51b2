// Moves binned rows down the growing trees. Twin: gpuboost/backends/numpy/route.py.
//
// Rows stay in place and carry a node id. Each node owns a span of the list that could hold all its
// rows. When it splits, the left child's rows are listed from the span's start and the right
// child's from its end, each only if its histogram is to be built.
#include "state.cuh"

#define THREADS 512
#define WIDEST_PLAIN 128
#define MOST_BLOCKS (__CUDA_ARCH__ == 750 ? 2 : 3)  // On a multiprocessor.

struct Moves {
  void* ids;          // [n_trees, n_rows] of `id_bytes`; not read at the root
  const int2* spans;  // [n_trees, parents' width]: (begin, end); not read at the root
  int2* new_spans;    // [n_trees, width]
  int* listed;        // [n_trees, width]: the rows listed for each new node; zero between levels
  int* arrivals;
  Sums* cleared;  // Histograms that are zeroed on the way, which saves a small level a launch.
  int n_cleared;
  int id_bytes;
  int skips_zeros;  // Rows outside the sample need no listing.
};

__device__ int load_id(const void* ids, int bytes, i64 at) {
  return bytes == 1 ? ((const u8*)ids)[at] : bytes == 2 ? ((const u16*)ids)[at] : ((const int*)ids)[at];
}

__device__ void store_id(void* ids, int bytes, i64 at, int id) {
  if (bytes == 1) ((u8*)ids)[at] = id; else if (bytes == 2) ((u16*)ids)[at] = id; else ((int*)ids)[at] = id;
}

// A split as rows meet it. PLAIN means that it is a threshold on a narrow feature.
struct alignas(8) Rule {
  enum Flag { MISSING_RIGHT = 1 << 16, BY_SET = 1 << 17, LISTS_LEFT = 1 << 18, LISTS_RIGHT = 1 << 19 };
  int place;
  int packed;  // The bin, the flags, and 11 bits for a pair of children. Negative if nothing splits.

  __device__ static Rule none() { return {0, (int)(1u << 31)}; }
  __device__ static Rule of(const Trees& trees, const Codes& codes, const Node& node) {
    return {codes.places[node.feature], node.bin | !node.missing_left * MISSING_RIGHT | trees.categorical[node.feature] * BY_SET};
  }
  __device__ bool splits() const { return packed >= 0; }
  __device__ int pair() const { return packed >> 20; }

  template <bool PLAIN> __device__ int code(const Codes& codes, u32 row) const {
    return PLAIN ? narrow_code_at(codes, place, row) : code_at(codes, place, row);
  }
  template <bool PLAIN> __device__ int goes_right(const Trees& trees, i64 node, int code) const {
    if (!PLAIN && code && packed & BY_SET) return trees.sets[node * trees.set_words + (code - 1) / 32] >> (code - 1) % 32 & 1;
    return (code ? code : packed & MISSING_RIGHT) > (packed & 0xffff);
  }
};

__device__ int child_of(const Trees& trees, const Codes& codes, i64 at, u32 row) {
  Node node = trees.nodes[at];
  Rule rule = Rule::of(trees, codes, node);
  return node.left + rule.goes_right<false>(trees, at, rule.code<false>(codes, row));
}

__device__ bool is_built(const Level& level, int role) { return !level.subtracts || role == BUILT; }

__device__ int2 span_of(const Moves& moves, const Codes& codes, const Level& parents, int tree, int node) {
  return parents.depth ? moves.spans[(i64)tree * parents.width + node - parents.first] : make_int2(0, codes.n_rows);
}

// Claims `count` places for the node at `position` of the new level, and returns the first.
// `edge` is the start of the parent's span for a left child, and its end for a right one.
__device__ int claim(const Moves& moves, const Level& level, int tree, int position, int edge, int count) {
  int before = atomicAdd(moves.listed + (i64)tree * level.width + position, count);
  return position & 1 ? edge - before - count : edge + before;
}

__device__ void clear_histograms(const Moves& moves) {
  int n_threads = gridDim.y * gridDim.x * blockDim.x;
  for (int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x; i < moves.n_cleared; i += n_threads) moves.cleared[i] = {0, 0};
}

// Every block calls this once its threads' claims have passed a barrier. The last one turns the
// counts of listed rows into the new level's spans and the listing's segments.
__device__ __forceinline__ void close_spans(
    const Trees& trees, const Codes& codes, const Listing& listing, const Moves& moves, const Level& parents, const Level& level) {
  if (!__syncthreads_or(!threadIdx.x && arrives_last(moves.arrivals, gridDim.x * gridDim.y))) return;
  int n_trees = trees.n_trees, n_segments = (level.width >> level.subtracts) * n_trees;
  i64 work = 0;
  for (int index = threadIdx.x; index - (int)threadIdx.x < n_segments; index += blockDim.x) {
    int tree = index % n_trees, position = index / n_trees << level.subtracts, own_work = 0;
    Segment segment = {0, 0, 0};
    if (index < n_segments) {
      i64 pair = (i64)tree * level.width + (position & ~1);
      const Node& left = trees.nodes[node_index(trees, tree, level.first + (position & ~1))];
      int2 counts = *(int2*)(moves.listed + pair);
      int role = left.role, parent = left.parent;
      if (role != UNUSED) {
        int2 span = span_of(moves, codes, parents, tree, parent);
        bool is_right = level.subtracts ? role != BUILT : position & 1;
        // A child that is not listed may have all the rest of the span.
        int left_end = is_built(level, role) ? span.x + counts.x : span.y - counts.y;
        int right_start = level.subtracts ? left_end : span.y - counts.y;
        *(int4*)(moves.new_spans + pair) = make_int4(span.x, left_end, right_start, span.y);
        segment = {0, is_right ? right_start : span.x, is_right ? counts.y : counts.x};
        own_work = segment.count + SEGMENT_WORK;
      }
    }
    segment.work_so_far = block_prefix<i64>(own_work, work);
    if (index < n_segments) listing.segments[index] = segment;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < level.width * n_trees; i += blockDim.x) moves.listed[i] = 0;
}

// PLAIN also means 8-bit ids.
template <bool PLAIN, int ROWS>
__device__ __forceinline__ void route_block(
    const Trees& trees, const Codes& codes, const Listing& listing, const Moves& moves, const Level& parents, const Level& level) {
  extern __shared__ Rule rules[];  // For the nodes of earlier levels, then for each parent.
  __shared__ int n_staged;
  int widest = PLAIN ? WIDEST_PLAIN : max(parents.width, level.width);
  int *edges = (int*)(rules + 1 + widest), *counts = edges + widest, *begins = counts + widest, *shifts = begins + widest, *staged = shifts + widest;
  int tree = blockIdx.y, thread = threadIdx.x, id_bytes = PLAIN ? 1 : moves.id_bytes, row_step = gridDim.x * (THREADS * ROWS);
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  const float2* pairs = trees.gradients + (i64)tree * trees.n_channels * trees.n_rows + codes.first_row;
  u8* tree_ids = (u8*)moves.ids + (i64)tree * codes.n_rows * id_bytes;

#pragma unroll 1
  for (int i = thread; i < parents.width; i += THREADS) {
    Node node = nodes[parents.first + i];
    int2 span = span_of(moves, codes, parents, tree, parents.first + i);
    Rule rule = Rule::none();
    if (node.left >= 0) {
      int left = node.left - level.first, role = nodes[node.left].role;
      rule = Rule::of(trees, codes, node);
      rule.packed |= is_built(level, role) * Rule::LISTS_LEFT | is_built(level, BUILT + DERIVED - role) * Rule::LISTS_RIGHT | left / 2 << 20;
      edges[left] = span.x, edges[left + 1] = span.y;
    }
    rules[1 + i] = rule;
  }
#pragma unroll 1
  for (int i = thread; i < level.width; i += THREADS) counts[i] = 0;
  if (!thread) rules[0] = Rule::none();
  clear_histograms(moves);
  __syncthreads();

  for (int first_row = blockIdx.x * (THREADS * ROWS); first_row < codes.n_rows; first_row += row_step) {
    int own_row = first_row + thread, position[ROWS], code[ROWS], rank[ROWS];
    u8* ids = tree_ids + (i64)own_row * id_bytes;
    // All of a thread's loads are in flight before it uses one.
    int rows_left = codes.n_rows - own_row;
#pragma unroll
    for (int j = 0; j < ROWS; ++j) position[j] = j * THREADS < rows_left ? 0 : -1;
    if (parents.depth) {
#pragma unroll
      for (int j = 0; j < ROWS; ++j)
        if (!position[j]) position[j] = load_id(ids, id_bytes, j * THREADS);
    }
    Rule rule[ROWS];
#pragma unroll
    for (int j = 0; j < ROWS; ++j) rule[j] = rules[position[j] = max(position[j] + 1 - parents.first, 0)];
#pragma unroll
    for (int j = 0; j < ROWS; ++j) code[j] = rule[j].splits() ? rule[j].template code<PLAIN>(codes, own_row + j * THREADS) : 0;
#pragma unroll
    for (int j = 0; j < ROWS; ++j) {
      int right = rule[j].template goes_right<PLAIN>(trees, node_index(trees, tree, parents.first + position[j] - 1), code[j]);
      position[j] = 2 * rule[j].pair() + right;
      rank[j] = rule[j].packed & Rule::LISTS_LEFT << right;
      if (rule[j].splits()) store_id(ids, id_bytes, j * THREADS, level.first + position[j]);
    }
    if (!parents.depth && !rules[1].splits())  // Later levels must not find an earlier tree's ids.
      for (int j = 0; j < ROWS && j * THREADS < rows_left; ++j) store_id(ids, id_bytes, j * THREADS, 0);
    if (moves.skips_zeros) {
#pragma unroll
      for (int j = 0; j < ROWS; j += 2) {
        float2 a = rank[j] ? pairs[own_row + j * THREADS] : float2{}, b = rank[j + 1] ? pairs[own_row + (j + 1) * THREADS] : float2{};
        rank[j] = !is_zero(a), rank[j + 1] = !is_zero(b);
      }
    }
#pragma unroll
    for (int j = 0; j < ROWS; ++j) rank[j] = rank[j] ? atomicAdd(counts + position[j], 1) : -1;
    __syncthreads();

    // Group the block's rows by node in shared memory, so that the global writes come in runs.
    if (thread < WARP) {
      int total = 0;
#pragma unroll 1
      for (int i = thread; i - thread < level.width; i += WARP) {
        int count = i < level.width ? counts[i] : 0, through = warp_prefix(count);
        if (count) begins[i] = total + through - count;
        total += of_lane(through, WARP - 1);
      }
      n_staged = total;
    } else {
#pragma unroll 1
      for (int i = thread - WARP; i < level.width; i += THREADS - WARP)
        if (counts[i]) shifts[i] = claim(moves, level, tree, i, edges[i], counts[i]);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ROWS; ++j)
      if (rank[j] >= 0) staged[begins[position[j]] + rank[j]] = position[j] << 16 | (j * THREADS + thread);
#pragma unroll 1
    for (int i = thread; i < level.width; i += THREADS) shifts[i] -= begins[i], counts[i] = 0;
    __syncthreads();
    u32* __restrict__ listed_rows = listing.rows + tree * listing.capacity;
    float2* __restrict__ listed_pairs = listing.pairs + tree * listing.capacity;
#pragma unroll 1
    for (int i = thread, total = n_staged; i < total; i += THREADS) {
      int entry = staged[i], place = shifts[entry >> 16] + i, row = first_row + (entry & 0xffff);
      listed_rows[place] = row;
      if (listing.pairs) listed_pairs[place] = pairs[row];
    }
  }
  close_spans(trees, codes, listing, moves, parents, level);
}

// For levels of up to 2,048 nodes. A block takes 512 rows times 4, 8 and 2 at a turn.
// Launch: grid (any, n_trees), block 512, shared 8 + 24 * widest + 4 * a turn's rows.
extern "C" __global__ void __launch_bounds__(THREADS, 2) route_rows(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  route_block<false, 4>(trees, codes, listing, moves, parents, level);
}

extern "C" __global__ void __launch_bounds__(THREADS, MOST_BLOCKS) route_many_rows(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  route_block<true, 8>(trees, codes, listing, moves, parents, level);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) route_few_rows(
    Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  route_block<true, 2>(trees, codes, listing, moves, parents, level);
}

// For wider levels, where few of a block's rows share a node. Launch: grid (any, n_trees).
extern "C" __global__ void route_rows_singly(Trees trees, Codes codes, Listing listing, Moves moves, Level parents, Level level) {
  int tree = blockIdx.y;
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  const float2* pairs = trees.gradients + (i64)tree * trees.n_channels * trees.n_rows + codes.first_row;
  clear_histograms(moves);
  for (i64 row = thread_id(); row < codes.n_rows; row += thread_count()) {
    i64 id = (i64)tree * codes.n_rows + row;
    int node = load_id(moves.ids, moves.id_bytes, id);
    if (node < parents.first || nodes[node].left < 0) continue;
    int child = child_of(trees, codes, node_index(trees, tree, node), row);
    store_id(moves.ids, moves.id_bytes, id, child);
    if (!is_built(level, nodes[child].role) || (moves.skips_zeros && is_zero(pairs[row]))) continue;
    int2 span = span_of(moves, codes, parents, tree, node);
    int position = child - level.first;
    i64 place = tree * listing.capacity + claim(moves, level, tree, position, position & 1 ? span.y : span.x, 1);
    listing.rows[place] = row;
    if (listing.pairs) listing.pairs[place] = pairs[row];
  }
  __syncthreads();
  close_spans(trees, codes, listing, moves, parents, level);
}

// The kernels below take each row to its leaf, from its id or without ids from the root, and add the
// leaf's value. The first tree of each output adds that output's trees in order.
// Launch: grid (any, n_trees), block 512.
struct Leaves {
  const void* ids;
  const int2* sources;  // [n_trees]
  double* margin;       // [outputs, margin_rows]
  i64 margin_rows;
  int id_bytes;
  int n_nodes;
};

template <class Add> __device__ __forceinline__ void for_each_tree(const Trees& trees, const Codes& codes, const Leaves& leaves, Add add) {
  int output = leaves.sources[blockIdx.y].x;
  if (blockIdx.y && leaves.sources[blockIdx.y - 1].x == output) return;
  int tree = blockIdx.y;
  do add(tree, leaves.margin + output * leaves.margin_rows + codes.first_row);
  while (++tree < trees.n_trees && leaves.sources[tree].x == output);
}

extern "C" __global__ void add_leaves(Trees trees, Codes codes, Leaves leaves) {
  for_each_tree(trees, codes, leaves, [&](int tree, double* margin) {
    i64 root = node_index(trees, tree, 0);
    bool has_ids = leaves.ids && trees.nodes[root].left >= 0;
    for (i64 row = thread_id(); row < codes.n_rows; row += thread_count()) {
      int node = has_ids ? load_id(leaves.ids, leaves.id_bytes, (i64)tree * codes.n_rows + row) : 0;
      while (trees.nodes[root + node].left >= 0) node = child_of(trees, codes, root + node, row);
      for (int k = 0; k < trees.leaf_size; ++k) margin[k * leaves.margin_rows + row] += trees.values[(root + node) * trees.leaf_size + k];
    }
  });
}

// For plain rules, one output a leaf, and a tree that fits shared memory at 16 bytes a node.
extern "C" __global__ void __launch_bounds__(THREADS, MOST_BLOCKS) add_plain_leaves(Trees trees, Codes codes, Leaves leaves) {
  const int ROWS = 4;
  extern __shared__ Rule tree_rules[];
  Rule* rules = tree_rules;
  double* values = (double*)(rules + leaves.n_nodes);
  for_each_tree(trees, codes, leaves, [&](int tree, double* margin) {
    i64 root = node_index(trees, tree, 0);
    __syncthreads();  // The last tree's are still being read.
    for (int i = threadIdx.x; i < leaves.n_nodes; i += THREADS) {
      Node node = trees.nodes[root + i];
      double value = trees.values[root + i];
      Rule rule = node.left < 0 ? Rule::none() : Rule::of(trees, codes, node);
      rule.packed |= max(node.left, 0) / 2 << 20;
      rules[i] = rule, values[i] = value;
    }
    __syncthreads();
    const u8* ids = leaves.ids && rules[0].splits() ? (const u8*)leaves.ids + (i64)tree * codes.n_rows : nullptr;
    for (int first = blockIdx.x * (ROWS * THREADS) + threadIdx.x; first < codes.n_rows; first += gridDim.x * (ROWS * THREADS)) {
      int node[ROWS];
      u32 row[ROWS];
      double before[ROWS];
#pragma unroll
      for (int j = 0; j < ROWS; ++j) {
        row[j] = min(first + j * THREADS, codes.n_rows - 1);
        node[j] = ids ? ids[row[j]] : 0;
        before[j] = margin[row[j]];
      }
      for (;;) {
        Rule rule[ROWS];
        int code[ROWS], all_leaves = -1;
#pragma unroll
        for (int j = 0; j < ROWS; ++j) all_leaves &= (rule[j] = rules[node[j]]).packed;
        if (all_leaves < 0) break;
#pragma unroll
        for (int j = 0; j < ROWS; ++j) code[j] = rule[j].splits() ? rule[j].code<true>(codes, row[j]) : 0;
#pragma unroll
        for (int j = 0; j < ROWS; ++j)
          if (rule[j].splits()) node[j] = 2 * rule[j].pair() + 1 + rule[j].goes_right<true>(trees, 0, code[j]);
      }
#pragma unroll
      for (int j = 0; j < ROWS; ++j)
        if (first + j * THREADS < codes.n_rows) margin[row[j]] = before[j] + values[node[j]];
    }
  });
}

// SHAP values and interactions. Twin: gpuboost/backends/numpy/shap.py.
// gpuboost/backends/shap_forest.py has the formula.
//
// A thread takes one row through one whole tree, depth first, at four quadrature points. The threads
// of a block share the tree, so they never diverge, read each node as a broadcast, and touch
// neighbouring addresses for values and totals.
//
// Layout (C order)
//   values  float or double [columns, n_rows]
//   totals  int64 [outputs, n_slots, n_rows]   output, in the fixed-point unit of `means`
//
// Launch
//   grid    any; a task is BLOCK rows of one job, and neighbouring tasks share rows, so that their
//           totals stay in the cache
//   block   BLOCK
//   shared  a block's stack, unless `spill` holds one for every block
//
// Invariants
//   The caller zeroes totals; blocks only add to it.
//   Sums are integers, so neither scheduling nor the other rows can change a row's result.
//   A stack has a frame for every depth but the deepest split's.
#include "sets.cuh"

#define BLOCK 64
#define POINTS 4
#define RESIDENT 16  // Blocks a multiprocessor. The stacks allow few more, so registers need not be scarcer.

enum SplitFlag { MISSING_RIGHT = 1, BY_SET = 2, ENDS_IN_LEAVES = 4 };
enum Way { IDLE, GOES_LEFT, GOES_RIGHT };

struct alignas(16) Split {
  int left;      // -1 at a leaf
  int column;
  int flags;
  int previous;  // depth << 2 | the Way from there to here, of the last split on this column; or -1
  float threshold;
  float share;   // of the left child
  float reach;
};

struct Forest {
  const void* splits;        // [n_nodes]
  const double* thresholds;  // [n_nodes]
  const float* means;        // [leaf_size, n_nodes]
  const int4* jobs;          // (root, output, row of means, row of rule)
  const float* rule;         // [passes, 2, POINTS]: points, then weights
  const i64* set_offsets;    // [n_nodes + 1]
  const u32* set_words;
  i64 n_nodes;
  int n_frames;
};

struct Rows {
  const void* values;
  i64* totals;
  void* spill;
  i64 n_rows;
  i64 n_slots;
  int n_jobs;
  int is_double;
};

struct alignas(16) Points {
  float at[POINTS];
};

#define EACH_POINT _Pragma("unroll") for (int p = 0; p < POINTS; ++p)

// The denominators lie in (0, 1], where the fast division is good to two units in the last place.
#ifdef __CUDA_ARCH__
__device__ inline float quotient(float a, float b) { return __fdividef(a, b); }
#else
inline float quotient(float a, float b) { return a / b; }
#endif

__device__ inline float dot(const Points& a, const Points& b) {
  float total = 0;
  EACH_POINT total = fmaf(a.at[p], b.at[p], total);
  return total;
}

__device__ inline Points filled(float value) {
  Points all;
  EACH_POINT all.at[p] = value;
  return all;
}

// One row in one tree.
struct Task {
  const Forest& forest;
  const Rows& rows;
  i64 row;
  int4 job;

  __device__ Split split(int node) const { return ((const Split*)forest.splits)[node]; }
  __device__ float mean(int node) const { return forest.means[job.z * forest.n_nodes + node]; }

  __device__ void add(i64 slot, float term) const {
    if (term != 0) atomic_add(rows.totals + (job.y * rows.n_slots + slot) * rows.n_rows + row, __float2ll_rn(term));
  }

  template <class T> __device__ bool goes_right(int node, const Split& at, T threshold) const {
    T value = ((const T*)rows.values)[at.column * rows.n_rows + row];
    if (value != value) return at.flags & MISSING_RIGHT;
    if (at.flags & BY_SET) return in_set(forest.set_offsets, forest.set_words, node, widen(value));
    return reaches(value, threshold);
  }

  __device__ int way(int node, const Split& at) const {
    return GOES_LEFT + (rows.is_double ? goes_right(node, at, forest.thresholds[node]) : goes_right(node, at, at.threshold));
  }
};

// The probability of going left at a split, and its derivative by t.
struct Fork {
  Points left, slope;

  __device__ Fork(const Split& at, int way, const Points& t) {
    float pull = way == IDLE ? 0 : (way == GOES_LEFT) - at.share;
    EACH_POINT {
      float inverse = quotient(1, fmaf(at.reach, 1 - t.at[p], t.at[p])), pulled = pull * inverse;
      left.at[p] = fmaf(pulled, t.at[p], at.share);
      slope.at[p] = pulled * (at.reach * inverse);
    }
  }
};

// Half the derivative by t of the logarithm of the probability of going to `side`.
__device__ inline Points rate_of(const Split& at, int way, int side, const Points& t) {
  float share = side == GOES_LEFT ? at.share : 1 - at.share;
  float top = way == IDLE ? 0 : way == side ? 0.5f * at.reach * (1 - share) : -0.5f;
  Points rate;
  EACH_POINT {
    float rest = 1 - t.at[p], below = way == side ? fmaf(at.reach * share, rest, t.at[p]) : rest;
    rate.at[p] = quotient(top, fmaf(at.reach, rest, t.at[p]) * below);
  }
  return rate;
}

// The splits above the current node. Threads are innermost, so shared memory has no bank conflicts.
template <bool INTERACTIONS> struct Stack {
  static constexpr int CHANNELS = 2 + INTERACTIONS;
  static constexpr int FRAME_BYTES = BLOCK * (CHANNELS * sizeof(Points) + sizeof(int2));
  char* base;

  __device__ Points& channel(int depth, int index) const { return ((Points*)(base + depth * FRAME_BYTES))[index * BLOCK + threadIdx.x]; }
  __device__ Points& arriving(int depth) const { return channel(depth, 0); }
  __device__ Points& left_average(int depth) const { return channel(depth, 1); }
  __device__ Points& rate(int depth) const { return channel(depth, CHANNELS - 1); }
  // (node << 2 | Way, column)
  __device__ int2& mark(int depth) const {
    return ((int2*)(base + depth * FRAME_BYTES + CHANNELS * BLOCK * sizeof(Points)))[threadIdx.x];
  }
};

__device__ inline i64 pair_slot(int first, int second) {
  i64 high = max(first, second);
  return high * (high + 1) / 2 + min(first, second);
}

// Adds a split's terms, and returns the average of the leaves below it.
template <bool INTERACTIONS>
__device__ __forceinline__ Points finish(const Task& task, Stack<INTERACTIONS> stack, int depth, int column,
                                         const Fork& fork, const Points& arriving, const Points& left, const Points& right) {
  Points lever, average;
  EACH_POINT {
    float gap = left.at[p] - right.at[p];
    lever.at[p] = arriving.at[p] * gap;
    average.at[p] = fmaf(fork.left.at[p], gap, right.at[p]);
  }
  task.add(INTERACTIONS ? pair_slot(column, column) : column, dot(lever, fork.slope));
  if (INTERACTIONS) {
    EACH_POINT lever.at[p] *= fork.slope.at[p];
    for (int above = 0; above < depth; ++above) {
      int other = stack.mark(above).y;
      if (other != column) task.add(pair_slot(column, other), dot(lever, stack.rate(above)));
    }
  }
  return average;
}

template <bool INTERACTIONS> __device__ __forceinline__ void walk(const Task& task, Stack<INTERACTIONS> stack) {
  const Points* rule = (const Points*)task.forest.rule + 2 * task.job.w;
  const Points t = rule[0];
  Points arriving = rule[1];  // The quadrature weights ride on the probability of reaching a node.
  for (int node = task.job.x, depth = 0;;) {
    Points average;
    for (;;) {  // Down the left side, to a leaf or a split of two leaves.
      Split at = task.split(node);
      if (at.left < 0) {
        average = filled(task.mean(node));
        break;
      }
      int way = task.way(node, at);
      if (at.previous >= 0 && (stack.mark(at.previous >> 2).x ^ at.previous) & 3) way = IDLE;
      Fork fork(at, way, t);
      if (at.flags & ENDS_IN_LEAVES) {
        average = finish(task, stack, depth, at.column, fork, arriving, filled(task.mean(at.left)), filled(task.mean(at.left + 1)));
        break;
      }
      stack.mark(depth) = make_int2(node << 2 | way, at.column);
      stack.arriving(depth) = arriving;
      if (INTERACTIONS) stack.rate(depth) = rate_of(at, way, GOES_LEFT, t);
      EACH_POINT arriving.at[p] *= fork.left.at[p];
      node = at.left, ++depth;
    }
    for (;;) {  // Up, to the first split whose right side is still to come.
      if (!depth--) return;
      int mark = stack.mark(depth).x, way = mark & 3;
      Split at = task.split(mark >> 2);
      Fork fork(at, way, t);
      arriving = stack.arriving(depth);
      if (node == at.left) {
        stack.left_average(depth) = average;
        if (INTERACTIONS) stack.rate(depth) = rate_of(at, way, GOES_RIGHT, t);
        EACH_POINT arriving.at[p] *= 1 - fork.left.at[p];
        ++node, ++depth;
        break;
      }
      Points left = stack.left_average(depth);
      average = finish(task, stack, depth, at.column, fork, arriving, left, average);
      node = mark >> 2;
    }
  }
}

template <class Work> __device__ __forceinline__ void for_each_task(const Forest& forest, const Rows& rows, Work work) {
  for (i64 task = blockIdx.x; task < (rows.n_rows + BLOCK - 1) / BLOCK * rows.n_jobs; task += gridDim.x) {
    i64 row = task / rows.n_jobs * BLOCK + threadIdx.x;
    if (row < rows.n_rows) work(Task{forest, rows, row, forest.jobs[task % rows.n_jobs]});
  }
}

template <bool INTERACTIONS> __device__ __forceinline__ void explain(const Forest& forest, const Rows& rows) {
  extern __shared__ float4 shared[];
  using Frames = Stack<INTERACTIONS>;
  for_each_task(forest, rows, [&](const Task& task) {
    if (rows.spill) walk(task, Frames{(char*)rows.spill + (i64)blockIdx.x * forest.n_frames * Frames::FRAME_BYTES});
    else walk(task, Frames{(char*)shared});
  });
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) shap_values(Forest forest, Rows rows) { explain<false>(forest, rows); }
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) shap_interactions(Forest forest, Rows rows) { explain<true>(forest, rows); }

// Credits each step of the row's own path with the change in the average leaf below.
extern "C" __global__ void shap_approximate(Forest forest, Rows rows) {
  for_each_task(forest, rows, [](const Task& task) {
    int node = task.job.x;
    for (Split at = task.split(node); at.left >= 0; at = task.split(node)) {
      int child = at.left + (task.way(node, at) == GOES_RIGHT);
      task.add(at.column, task.mean(child) - task.mean(node));
      node = child;
    }
  });
}

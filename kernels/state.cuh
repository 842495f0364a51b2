// The data that stages share. gpuboost/backends/state.py explains each field.
// Python fills the structs that kernels take by value from these declarations, so keep to one
// field a line.
#include "base.cuh"

enum Role { UNUSED, BUILT, DERIVED };
enum { NONE_MISSING = 2 };  // For missing_left, until the split is applied.
enum RecordField { RECORD_SPLITS = 3, RECORD_RANK, RECORD_GAIN, RECORD_COVER, RECORD_THRESHOLD, RECORD_VALUE };

struct alignas(16) Node {
  int feature, bin, missing_left, left, parent, rank, role;
  u32 key;
};

// Sums of fixed-point gradients and hessians.
struct alignas(16) Sums {
  i64 g, h;
  __device__ Sums operator+(Sums other) const { return {g + other.g, h + other.h}; }
  __device__ bool any() const { return g | h; }
  __device__ Sums operator-(Sums other) const { return {g - other.g, h - other.h}; }
};

struct Level {
  int depth;
  int first;
  int width;
  int subtracts;
};

struct Trees {
  Node* nodes;              // [n_trees, capacity]
  Sums* sums;               // [n_trees, capacity, n_channels]
  Sums* left_sums;          // [n_trees, capacity, n_channels]
  double* gain;             // [n_trees, capacity]
  double* threshold;        // [n_trees, capacity]
  double* weights;          // [n_trees, capacity, leaf_size]
  double2* bounds;          // [n_trees, capacity, leaf_size]
  double* values;           // [n_trees, capacity, leaf_size]
  u32* sets;                // [n_trees, capacity, set_words]
  int* ranked;              // [n_trees, capacity]
  float2* gradients;        // [n_trees, n_channels, n_rows]
  double2* fixed_point_scale;  // [n_trees, n_channels]
  double* square_scale;     // [n_trees, n_channels]
  const double* rate;       // [1]
  double* min_gain;         // [n_trees]
  int2* tally;              // [n_trees]
  int* faults;              // [1]
  u64* keys;                // [n_trees]
  u8* features;             // [n_trees, n_features]
  const u8* categorical;    // [n_features]
  const i8* monotone;       // [n_features], or null
  i64 n_rows;
  double reg_lambda;
  double reg_alpha;
  double gamma;
  double least_hessian;
  double max_delta_step;
  int n_trees;
  int capacity;
  int n_features;
  int n_channels;
  int leaf_size;
  int set_words;
  int is_plain;
  int min_child_samples;
  int max_leaves;
  int best_first;
  int max_cat_to_onehot;
  int max_cat_threshold;
  int discounts_noise;
};

// A page of codes. Features with up to 256 codes are narrow and each has a lane; the rest are wide.
struct Codes {
  u8* narrow;         // [n_rows, stride]; stride is 0, 16 or a multiple of 32
  u8* columns;        // [lanes in use, n_rows]: a second copy for routing, or null
  u16* wide;          // [n_rows, n_wide]
  const u8* routed;   // Either of the first two: a lane's code is routed[row * row_step + lane * lane_step]
  const int* places;  // [n_features]: a narrow feature's lane, or ~column of a wide one
  i64 first_row;
  int n_rows;
  int stride;
  int n_wide;
  u32 row_step;
  u32 lane_step;
};

// A feature, or a range of its codes, as the histogram and the scan see it.
struct alignas(16) Lane {
  int cell;  // Code c has histogram cell `cell + c * step`.
  int step;
  int n_codes;  // 0 for padding, and for a feature that the tree leaves out.
  int feature;
  int first_code;  // The rest are for wide features, whose codes may take several lanes.
  int column;
  int counter;  // Where its counters start in shared memory.
  int group_size;
};

// The rows of one slot of one tree. Its work is its rows and SEGMENT_WORK, for writing its cells.
#define SEGMENT_WORK 1024
struct alignas(16) Segment {
  i64 work_so_far;  // Its own included. An unused segment has none.
  int start;        // In the tree's list.
  int count;
};

// The rows whose gradients go into a level's histograms, grouped by slot in no particular order.
struct Listing {
  u32* rows;          // [n_trees, capacity], counted within the page
  float2* pairs;      // [n_trees, capacity]: those rows' gradients, or null if they are read in place
  Segment* segments;  // [n_slots, n_trees]
  i64 capacity;
};

__device__ inline i64 node_index(const Trees& trees, int tree, int node) {
  return (i64)tree * trees.capacity + node;
}

__device__ inline int narrow_code_at(const Codes& codes, u32 place, u32 row) {
  return codes.routed[wide_product(row, codes.row_step) + wide_product(place, codes.lane_step)];
}

__device__ inline int code_at(const Codes& codes, int place, u32 row) {
  if (place < 0) return codes.wide[(i64)row * codes.n_wide + ~place];
  return narrow_code_at(codes, place, row);
}

__device__ inline bool is_zero(float2 pair) { return ((__float_as_uint(pair.x) | __float_as_uint(pair.y)) << 1) == 0; }

// Units are powers of two between 2^-126 and 2^126, so their inverses are exact floats.
__device__ inline float2 scale_of(double2 scales) { return make_float2(inverse(scales.x), inverse(scales.y)); }

// A pair in units, still to be rounded. A positive hessian is at least one unit.
__device__ inline float2 in_units(float2 pair, float2 scale) {
  float h = multiply(pair.y, scale.y);
  return make_float2(multiply(pair.x, scale.x), __float_as_int(pair.y) > 0 ? fmaxf(h, 1.f) : h);
}

__device__ inline Sums fixed_pair(float2 pair, float2 scale) {
  pair = in_units(pair, scale);
  return {__float2ll_rn(pair.x), __float2ll_rn(pair.y)};
}

// A row's part in a histogram's last cell: g² rounded up to the square unit, and 1 if the row counts.
__device__ inline Sums square_of(const Trees& trees, i64 channel, Sums pair) {
  double g = pair.g * trees.fixed_point_scale[channel].x;
  return {(i64)ceil(g * g * inverse(trees.square_scale[channel])), pair.any()};
}

__device__ inline void atomic_add(Sums* total, Sums term) {
  atomic_add(&total->g, term.g);
  atomic_add(&total->h, term.h);
}

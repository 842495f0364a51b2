// Adds to totals that neighbouring lanes often share, with one atomic for each run of them.
#include "base.cuh"

struct Run {
  int first_lane;
  bool is_last;
};

// The run of neighbouring lanes that have this lane's key. The whole warp must call.
__device__ inline Run find_run(int key) {
  int below = __shfl_up_sync(ALL_LANES, key, 1);
  u32 heads = __ballot_sync(ALL_LANES, lane_id() == 0 || below != key);
  return {WARP - 1 - __clz(heads & (ALL_LANES >> (WARP - 1 - lane_id()))),
          lane_id() == WARP - 1 || (heads >> (lane_id() + 1) & 1)};
}

// The whole warp must call. A run whose terms are all 0 leaves `total` untouched.
__device__ inline void add_run(Run run, i64* total, i64 term) {
  u64 through = warp_prefix((u64)term);  // May wrap; the difference is right all the same.
  u64 sum = through - __shfl_sync(ALL_LANES, through - (u64)term, run.first_lane);
  if (run.is_last && sum) atomic_add(total, (i64)sum);
}

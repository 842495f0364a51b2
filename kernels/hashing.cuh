// Counter-based random numbers. Twin: gpuboost/backends/hashing.py.
#include "base.cuh"

enum Stream { ROW_STREAM = 1, TREE_FEATURE_STREAM = 2, LEVEL_FEATURE_STREAM = 3, NODE_FEATURE_STREAM = 4 };

__device__ inline u64 mix(u64 key, u64 index) {
  u64 bits = key + (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

__device__ inline double uniform(u64 key, u64 index) {
  return ((double)(mix(key, index) >> 12) + 0.5) * 0x1p-52;
}

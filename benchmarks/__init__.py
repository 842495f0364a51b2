"""gpuboost beside its peers, in the same run. Start each module with `python -m`."""

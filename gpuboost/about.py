"""What this installation can do."""

from typing import Any

from gpuboost import XGBOOST_VERSION, __version__
from gpuboost.backends import capabilities


def build_info() -> dict[str, Any]:
    """Describe this installation, under the keys that programs read from XGBoost's `build_info`.

    `USE_CUDA` says whether `device="cuda"` works here and now, and `USE_NCCL` whether GPUs can also
    exchange histograms directly. `DEVICE` is what `device="auto"` chooses, and `DEVICE_REASON` why.
    """
    return {
        "GPUBOOST_VERSION": __version__,
        "XGBOOST_VERSION": XGBOOST_VERSION,
        **capabilities(),
        "USE_OPENMP": False,
        "USE_RMM": False,
        "USE_FEDERATED": False,
        "DEBUG": False,
    }

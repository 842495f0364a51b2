"""Chooses the splitter for a tree method."""

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Rules
from gpuboost.data.matrix import DMatrix
from gpuboost.growth.histogram import HistogramSplitter
from gpuboost.growth.splitter import Splitter
from gpuboost.params import Params


def make_splitter(backend: Backend, params: Params, rules: Rules, data: DMatrix) -> Splitter:
    return HistogramSplitter(data.binned(backend, params), rules, data.collective)

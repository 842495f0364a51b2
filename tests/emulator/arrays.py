"""A device array that refuses what CuPy's refuses, and counts the times it makes the host wait."""

import ctypes
import operator

import numpy as np

from tests.emulator.memory import account
from tests.emulator.state import state


class Device:
    def __init__(self, index=0):
        self.id = index

    def __enter__(self):
        self._before = state.thread.device or 0
        state.set_device(self.id)
        return self

    def __exit__(self, *error):
        state.set_device(self._before)


class MemoryPointer:
    def __init__(self, ptr, mem):
        self.ptr, self.mem = ptr, mem

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self.mem)

    def memset_async(self, value, size, stream=None):
        state.run(lambda: ctypes.memset(self.ptr, value, size))

    def copy_from_host_async(self, mem, size, stream=None):
        state.run(lambda: ctypes.memmove(self.ptr, mem, size))

    def copy_from_device_async(self, src, size, stream=None):
        self.copy_from_host_async(src.ptr, size)


def unwrap(value):
    if isinstance(value, ndarray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array cannot be mixed with device arrays")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
        if value.base is None:
            account(value, value.nbytes)
            value = value[...]  # A view, so that it is not counted again.
        return ndarray(value)
    return tuple(map(wrap, value)) if isinstance(value, tuple | list) else value


def on_device(function, waits=False):
    """Turn a NumPy function into one of device arrays."""

    def call(*args, **options):
        state.refuse_in_capture("Array code")
        if waits:
            state.wait()
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in options.items()}))

    return call


def _index(key):
    """CuPy uploads a host index, and waits to count a mask."""
    parts = [
        p.host if isinstance(p, ndarray) else p for p in (key if type(key) is tuple else [key])
    ]
    if any(
        isinstance(part, slice) and isinstance(part.stop or part.start, ndarray) for part in parts
    ):
        raise TypeError("Slice bounds must be on the host")
    for part in parts:
        if isinstance(part, np.ndarray | list):
            state.refuse_in_capture("Array code")
            if np.asarray(part).dtype == bool:
                state.wait()
    return (*parts, ...) if all(part is not ... for part in parts) else tuple(parts)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = Device()

    def __init__(self, host):
        self.host = host

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use .get()")

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __dlpack_device__(self):
        return 2, 0

    @property
    def data(self):
        return MemoryPointer(self.host.ctypes.data, self.host)

    @property
    def T(self):
        return ndarray(self.host.T)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        return wrap(self.host[_index(key)])

    def __setitem__(self, key, value):
        state.refuse_in_capture("Array code")
        self.host[_index(key)] = unwrap(value)

    def __repr__(self):
        return f"device {self.host!r}"

    def get(self):
        state.wait(self.host.nbytes)
        return np.array(self.host, order="C")

    def set(self, arr):
        state.refuse_in_capture("An upload")
        if (arr.shape, arr.dtype) != (self.host.shape, self.host.dtype):
            raise ValueError("set needs the same shape and type")
        self.host[...] = arr

    def take(self, indices, axis=None):
        return on_device(np.take)(self, indices, axis)


def _view(name):
    return lambda self, *args: wrap(getattr(self.host, name)(*args))


def _read(convert):
    return lambda self: convert(self.get())


def _reflected(function):
    return lambda self, other: function(other, self)


for _name in """
    shape dtype ndim size nbytes itemsize strides flags
""".split():
    setattr(ndarray, _name, property(operator.attrgetter(f"host.{_name}")))
for _name in ["reshape", "view", "transpose", "swapaxes", "squeeze", "ravel"]:
    setattr(ndarray, _name, _view(_name))
for _name in """
    all any argmax argmin argsort astype clip copy cumprod cumsum fill max mean min prod repeat
    searchsorted sort sum
""".split():
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
for _name, _convert in {"bool": bool, "int": int, "float": float}.items():
    setattr(ndarray, f"__{_name}__", _read(_convert))
ndarray.item, ndarray.tolist = _read(np.ndarray.item), _read(np.ndarray.tolist)
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", on_device(getattr(operator, _name)))
for _name in """
    add sub mul truediv floordiv mod pow matmul and or xor lshift rshift
""".split():
    _function = on_device(getattr(operator, f"__{_name}__"))
    setattr(ndarray, f"__{_name}__", _function)
    setattr(ndarray, f"__r{_name}__", _reflected(_function))
    setattr(ndarray, f"__i{_name}__", on_device(getattr(operator, f"__i{_name}__")))

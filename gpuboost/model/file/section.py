"""Checked access to a parsed file, so that each complaint names its place."""

import reprlib
from array import array
from typing import Any

import numpy as np

INT32_MAX = 2**31 - 1
_WORDING: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


class Section:
    """One JSON object. Every method raises ValueError for a member of the wrong kind."""

    def __init__(self, members: Any, path: str) -> None:
        if not isinstance(members, dict):
            raise ValueError(f"{path} must be an object")
        self.members = members
        self.path = path

    def __contains__(self, key: str) -> bool:
        return key in self.members

    def error(self, key: str, problem: str) -> ValueError:
        return ValueError(f"{self.path}.{key} {problem}")

    def get(self, key: str, kind: type = object, default: Any = None) -> Any:
        value = self.members.get(key, default)
        if value is None:
            raise self.error(key, "is absent")
        if not isinstance(value, kind):
            raise self.error(key, f"must be {_WORDING[kind]}, not {reprlib.repr(value)}")
        return value

    def section(self, key: str, default: dict[str, Any] | None = None) -> "Section":
        return Section(self.get(key, dict, default), f"{self.path}.{key}")

    def sections(self, key: str) -> list["Section"]:
        members = enumerate(self.get(key, list))
        return [Section(member, f"{self.path}.{key}[{index}]") for index, member in members]

    def texts(self, key: str) -> list[str]:
        values = self.get(key, list, [])
        if not all(isinstance(value, str) for value in values):
            raise self.error(key, "must hold only text")
        return values

    def count(self, key: str, most: int = INT32_MAX, default: int | None = None) -> int:
        """Return a whole number, which XGBoost may have written as text."""
        value = self.get(key, default=default)
        if isinstance(value, str) and value.isdecimal() and len(value) < 20:
            value = int(value)
        if not isinstance(value, int) or not 0 <= value <= most:
            raise self.error(key, f"must be an integer from 0 to {most}, not {reprlib.repr(value)}")
        return value

    def integers(self, key: str, length: int | None = None) -> np.ndarray:
        return self._numbers(key, length, "q", "iu")

    def reals(self, key: str, length: int | None = None) -> np.ndarray:
        return self._numbers(key, length, "d", "fiu")

    def _numbers(self, key: str, length: int | None, code: str, kinds: str) -> np.ndarray:
        """Return a 1-D array, of whatever width and byte order the file has."""
        values = self.get(key)
        if isinstance(values, list):
            try:
                values = np.frombuffer(array(code, values), code)
            except (TypeError, OverflowError):
                values = None
        if not isinstance(values, np.ndarray) or values.dtype.kind not in kinds:
            raise self.error(key, f"must be a list of {'integers' if code == 'q' else 'numbers'}")
        if length is not None and len(values) != length:
            raise self.error(key, f"has {len(values)} entries where {length} are needed")
        return values

    def finite(self, key: str, length: int, dtype: type = np.float32) -> np.ndarray:
        """Return float64 numbers, read at the precision that they were written with."""
        values: np.ndarray = self.reals(key, length).astype(dtype)
        if not np.isfinite(values).all():
            raise self.error(key, "holds NaN or an infinity")
        return values.astype(np.float64, copy=False)

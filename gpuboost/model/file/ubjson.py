"""Universal Binary JSON, in the dialect that XGBoost reads: every length is an int64."""

import re
import struct
from typing import Any

import numpy as np

MAX_DEPTH = 32  # A model nests 8 deep.

_CODES = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_SCALARS = {marker: struct.Struct(">" + code) for marker, code in _CODES.items()}
_DTYPES = {marker: np.dtype(">" + code) for marker, code in _CODES.items()}
_ARRAY_TYPES = {dtype.newbyteorder("="): (marker, dtype) for marker, dtype in _DTYPES.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_NAMED_ARRAY = re.compile(rb"L\0{7}(.)([a-z_]+)\[\$([iUIlLdD])#L(.{8})", re.DOTALL)
_int64 = struct.Struct(">q").pack


def dumps(value: Any) -> bytes:
    """Encode dicts, lists, text, int64, float64 and 1-D NumPy arrays."""
    parts: list[bytes] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, np.ndarray):
        marker, dtype = _ARRAY_TYPES[value.dtype]
        parts += b"[$%b#L%b" % (marker, _int64(len(value))), value.astype(dtype).tobytes()
    elif isinstance(value, str):
        text = value.encode()
        parts += b"SL" + _int64(len(text)), text
    elif isinstance(value, dict):
        parts.append(b"{")
        for key, member in value.items():
            text = key.encode()
            parts.append(b"L%b%b" % (_int64(len(text)), text))
            _write(member, parts)
        parts.append(b"}")
    elif isinstance(value, list):
        parts.append(b"[#L" + _int64(len(value)))
        for member in value:
            _write(member, parts)
    elif value is None or isinstance(value, bool):
        parts.append(b"Z" if value is None else b"T" if value else b"F")
    else:
        marker = b"L" if isinstance(value, int) else b"D"
        parts.append(marker + _SCALARS[marker].pack(value))


def loads(content: bytes) -> Any:
    """Decode one value. Typed arrays are big-endian views of `content`."""
    reader = _Reader(content)
    value = reader.value(0)
    if reader.at != len(content):
        raise ValueError(f"the UBJSON ends at byte {reader.at} of {len(content)}")
    return value


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.size = len(content)
        self.at = 0

    def value(self, depth: int) -> Any:
        marker = self._take(1)
        if marker == b"[" or marker == b"{":
            if depth == MAX_DEPTH:
                raise ValueError(f"it nests more than {MAX_DEPTH} deep at byte {self.at}")
            return self._array(depth + 1) if marker == b"[" else self._object(depth + 1)
        if marker == b"S":
            return self._text()
        if marker == b"C":
            return self._take(1).decode()
        if marker in _SCALARS:
            return self._scalar(marker)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise ValueError(f"byte {self.at - 1} is {marker!r}, which starts no UBJSON value")

    def _advance(self, n_bytes: int) -> int:
        start = self.at
        self.at += n_bytes
        if self.at > self.size:
            raise ValueError(
                f"it is truncated: a length of {n_bytes} at byte {start} reaches beyond its "
                f"{self.size} bytes"
            )
        return start

    def _take(self, n_bytes: int) -> bytes:
        return self.content[self._advance(n_bytes) : self.at]

    def _skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.at)
        self.at += found
        return found

    def _scalar(self, marker: bytes) -> Any:
        layout = _SCALARS[marker]
        return layout.unpack_from(self.content, self._advance(layout.size))[0]

    def _length(self) -> int:
        marker = self._take(1)
        if marker not in b"LiUIl" or (length := self._scalar(marker)) < 0:
            raise ValueError(f"no valid length ends at byte {self.at}")
        return length

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _array(self, depth: int) -> Any:
        if self._skips(b"$"):
            # Only numbers: an array of a type without bytes could be of any size.
            dtype = _DTYPES.get(self._take(1))
            if self._take(1) != b"#" or dtype is None:
                raise ValueError(f"the typed array at byte {self.at} is not a count of numbers")
            count = self._length()
            return np.frombuffer(self.content, dtype, count, self._advance(count * dtype.itemsize))
        if self._skips(b"#"):
            return [self.value(depth) for _ in range(self._length())]
        members = []
        while not self._skips(b"]"):
            members.append(self.value(depth))
        return members

    def _object(self, depth: int) -> dict[str, Any]:
        if self._skips(b"#"):
            return {self._text(): self.value(depth) for _ in range(self._length())}
        members: dict[str, Any] = {}
        while True:
            self._read_arrays(members)
            if self._skips(b"}"):
                return members
            key = self._text()
            members[key] = self.value(depth)

    def _read_arrays(self, members: dict[str, Any]) -> None:
        """A shortcut for runs of typed arrays under short keys, which is what trees are."""
        content = self.content
        at = self.at
        while match := _NAMED_ARRAY.match(content, at):
            key_length, key, marker, count_bytes = match.groups()
            dtype = _DTYPES[marker]
            count = int.from_bytes(count_bytes)
            start = match.end()
            stop = start + count * dtype.itemsize
            if len(key) != key_length[0] or stop > self.size:
                break
            members[key.decode()] = np.frombuffer(content, dtype, count, start)
            at = stop
        self.at = at

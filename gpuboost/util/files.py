"""File errors that name their file, and writes that leave either the old file or the new one."""

import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuboost.errors import FileError, FilePermissionError, MissingFileError

FilePath = str | os.PathLike[str]


@contextmanager
def naming_errors(path: FilePath, verb: str = "read") -> Iterator[None]:
    """Turn an OSError into a FileError that names `path`. Its errno stays."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        kinds = {FileNotFoundError: MissingFileError, PermissionError: FilePermissionError}
        cause = error.strerror or str(error)
        named = kinds.get(type(error), FileError)(f"Cannot {verb} {os.fspath(path)}: {cause}.")
        named.errno = error.errno
        raise named from None


def _try_lock(descriptor: int) -> bool:
    """Take a lock that ends with the process. Windows needs none: it keeps open files."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _clear_leftovers(folder: Path, ending: str) -> None:
    """Delete the temporary files of writes that were killed. Running ones hold a lock."""
    pattern = re.compile(r"\.[0-9a-f]{12}\." + re.escape(ending))
    with suppress(OSError):  # A folder may be writable but not listable.
        for name in filter(pattern.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                with (folder / name).open("rb+") as file:
                    is_abandoned = _try_lock(file.fileno())
                if is_abandoned:
                    (folder / name).unlink()


def _check_writable(target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist")
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    # Renaming would replace a read-only file, and root passes any test of access.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "it is read-only")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    with naming_errors(path, "write"):
        target = Path(path).expanduser().resolve()
        _check_writable(target)
        ending = target.name[-50:]  # At four bytes a character, a name stays under 255 bytes.
        _clear_leftovers(target.parent, ending)
        temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.{ending}")
        try:
            with temporary.open("xb") as file:
                _try_lock(file.fileno())
                yield temporary
                os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, temporary)
                if sys.platform == "win32":
                    file.close()
                temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: FilePath, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)

"""How values and exceptions travel between an executor and its workers."""

import contextlib
import io
import mmap
import pickle
import traceback
from typing import Any

from tender._definitions import Pickler
from tender._native import Pieces

_HUGE_BYTES = 8 << 20


class RemoteTraceback(Exception):
    """The `__cause__` of what a call has raised. Its text is the traceback on the worker."""


class RemoteError(Exception):
    """Stands in for an exception that could not be pickled or unpickled. Its text is that one's type and message."""


class _Parts(list[bytes]):
    """A file that keeps what is written to it. The pickler writes large `bytes` as they are, which saves a copy."""

    def write(self, data: Any) -> None:
        # Anything else could change before it is sent. A PickleBuffer may be in Fortran's order, which `raw` keeps.
        self.append(bytes(data.raw() if isinstance(data, pickle.PickleBuffer) else data))


class _Reader(io.RawIOBase):
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(self._pieces.take())
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class _BufferedReader(io.BufferedReader):
    def readinto(self, buffer: Any) -> int:
        """The unpickler reads a large value straight into the new object, whose memory has not been touched yet."""
        if len(buffer) >= _HUGE_BYTES:
            # Not every Python has ctypes.
            with contextlib.suppress(ImportError):
                _prefer_huge_pages(buffer)
        return super().readinto(buffer)


def _prefer_huge_pages(buffer: memoryview) -> None:
    """To fault small pages in takes longer than to fill them. NumPy asks the same for its arrays."""
    import ctypes

    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    offset = -start % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(
        ctypes.c_void_p(start + offset), ctypes.c_size_t(len(buffer) - offset), mmap.MADV_HUGEPAGE
    )


def dump(value: object) -> list[bytes]:
    parts = _Parts()
    Pickler(parts, pickle.HIGHEST_PROTOCOL).dump(value)
    return parts


def load(data: bytes | Pieces) -> Any:
    return pickle.loads(data) if isinstance(data, bytes) else pickle.load(_BufferedReader(_Reader(data)))


def dump_error(error: BaseException) -> list[bytes]:
    """Pickles an exception with its traceback, in such a way that the text arrives even if the exception does not."""
    try:
        pickled = b"".join(dump(error))
    except BaseException:  # noqa: BLE001
        pickled = b""
    summary = "".join(traceback.format_exception_only(error)).strip()
    return dump((pickled, summary, "".join(traceback.format_exception(error))))


def load_error(data: bytes | Pieces) -> BaseException:
    pickled, summary, text = load(data)
    try:
        error: BaseException = pickle.loads(pickled)
    except BaseException:  # noqa: BLE001
        error = RemoteError(summary)
    # A frozen dataclass refuses plain assignment.
    BaseException.__setattr__(error, "__cause__", RemoteTraceback("\n" + text.rstrip()))
    return error

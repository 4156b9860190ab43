"""Files that are written whole or not at all, and .npz files that carry a checksum."""

import io
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

TEMPORARY = ".jaxtest-*.tmp"
_CHECKSUM_LENGTH = 8  # a CRC-32 in hexadecimal


class Damaged(ValueError):
    """A file whose checksum does not match its name and contents."""


@contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Opens a temporary file that takes the place of `path` once all of it has reached the disk."""
    temporary = path.with_name(TEMPORARY.replace("*", secrets.token_hex(8)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if temporary.exists():
            temporary.unlink()


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes an .npz file whose zip comment is a CRC-32 of its name and of all the bytes before the comment.

    The zip format's own checksums cover only the members, and checking them takes ten times as long.
    """
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    # A zip file without a comment ends with the comment's length, in two bytes.
    body = buffer.getvalue()[:-2] + _CHECKSUM_LENGTH.to_bytes(2, "little")
    with replacing(path) as file:
        file.write(body + _checksum(path, body))


def checked_bytes(path: Path) -> bytes:
    """The contents of a file that `save` wrote. Raises Damaged if they have changed since."""
    data = path.read_bytes()
    if data[-_CHECKSUM_LENGTH:] != _checksum(path, memoryview(data)[:-_CHECKSUM_LENGTH]):
        raise Damaged(f"{path} is damaged")
    return data


def load(path: Path) -> Mapping[str, np.ndarray]:
    """The arrays that `save` wrote, each parsed when it is asked for."""
    return np.load(io.BytesIO(checked_bytes(path)), allow_pickle=False)


def _checksum(path: Path, body: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(body, zlib.crc32(path.name.encode()))

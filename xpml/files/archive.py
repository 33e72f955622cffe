"""The container of a model file: an uncompressed `.npz`, written atomically and read warily."""

import errno
import io
import math
import os
import secrets
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from xpml.backend import Array

_READ_BYTES = 1 << 20  # Reading in pieces spares a second copy of a large array.
_LAST_CODE_POINT = 0x10FFFF  # Of Unicode.


def write_arrays(path: Any, arrays: dict[str, Array]) -> None:
    """Write to a binary stream, or replace the file at `path` in one step."""
    if hasattr(path, "write"):
        np.savez(whole := io.BytesIO(), allow_pickle=False, **arrays)  # Zipping needs to seek.
        _write_all(path, whole.getbuffer())
        return
    target = Path(os.path.realpath(path))  # So that a link keeps pointing at the model.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}, because its folder does not exist.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(
            f"Cannot save to {path}, which is a folder, a pipe or a device: name a file, or pass "
            "an open binary stream."
        )
    draft = target.with_name(f".xpml-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_owner(target, draft)
                shutil.copymode(target, draft)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _write_all(stream: Any, content: memoryview) -> None:
    """An unbuffered stream may take only a part, and reports a full disk at the next write."""
    while content:
        written = stream.write(content)
        if written is None and not isinstance(stream, io.RawIOBase):
            break  # A writer that does not count takes everything.
        if not written:
            raise OSError(
                f"The stream refused the last {len(content):,} bytes of the model: pass one that "
                "blocks and has room."
            )
        content = content[written:]
    if hasattr(stream, "flush"):
        stream.flush()


def _copy_owner(source: Path, destination: Path) -> None:
    """Only root may give a file away, but anyone may choose among their own groups."""
    if hasattr(os, "chown"):
        status = source.stat()
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.chown(destination, owner, group)


def _sync_folder(folder: Path) -> None:
    """Until its folder is on the disk, a power cut can undo a rename."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Windows and some network drives cannot sync a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def read_arrays(file: IO[bytes], required: str) -> dict[str, Array]:
    """All the arrays, if one is called `required`. They take no more memory than the file."""
    start, size = file.tell(), file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if f"{required}.npy" not in archive.namelist():
            raise ValueError(f"it has no {required}")
        # A zip file is read from its end, so of several in a row only the last would be seen.
        if (offset := min(member.header_offset for member in members)) > 0 and offset != start:
            raise ValueError(
                f"{offset:,} bytes come before its last model. A stream holds one save: pass "
                "several models to xpml.save as a list"
            )
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed, which model files are not")
        if sum(member.file_size for member in members) > size:
            raise ValueError("it claims to hold more bytes than it has")
        return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    # `np.load` allocates whatever a header claims, before it reads anything.
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError(f"{member.filename} is not in version 1.0 of the .npy format")
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in "biufUSMm" or not dtype.itemsize:
            raise ValueError(f"{member.filename} has dtype {dtype}, not numbers, text or dates")
        nbytes = member.file_size - stream.tell()
        if math.prod(shape) * dtype.itemsize != nbytes:
            raise ValueError(f"{member.filename} claims the shape {shape} but has {nbytes} bytes")
        raw = np.empty(nbytes, np.uint8)
        for start in range(0, nbytes, _READ_BYTES):
            raw[start : start + _READ_BYTES].data[:] = stream.read(_READ_BYTES)
    array = raw.view(dtype).reshape(shape, order="F" if is_fortran else "C")
    array = array.astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "U" and array.ravel().view(np.uint32).max(initial=0) > _LAST_CODE_POINT:
        raise ValueError(f"{member.filename} holds text that is not Unicode")
    return array

"""The container of a saved model: an uncompressed zip file of `model.json` and arrays in NumPy's format."""

import hashlib
import io
import json
import math
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_HEADER = "model.json"
_NPY_VERSION = (1, 0)  # what NumPy writes for any array of numbers


def checksum(header: Header, arrays: Arrays) -> str:
    """The SHA-256 of the header, less any checksum of its own and whatever its layout, and of the arrays."""
    rest = {key: value for key, value in header.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(rest, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def write(path: str | os.PathLike, header: Header, arrays: Arrays) -> None:
    """Write beside `path`, then rename, so that a failure leaves an earlier file whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in. Create it first.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                scratch.chmod(target.stat().st_mode & 0o777)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_HEADER, json.dumps(header, allow_nan=False, indent=1))
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def read(file: BinaryIO) -> tuple[Any, Arrays]:
    """The header, as yet unchecked, and the arrays. Together they take no more room than the file."""
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed")
        if sum(max(member.file_size, member.compress_size) for member in members) > size:
            raise ValueError("its members claim more bytes than it has")
        header = json.loads(archive.read(_HEADER))
        stored = (member for member in members if member.filename.endswith(".npy"))
        return header, {member.filename.removesuffix(".npy"): _array(archive.read(member)) for member in stored}


def _array(content: bytes) -> np.ndarray:
    """Reads an array only if the bytes that its header promises are there."""
    stream = io.BytesIO(content)
    if np.lib.format.read_magic(stream) != _NPY_VERSION:
        raise ValueError("an array has an unknown header")
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array does not hold the numbers that its header describes")
    return np.load(io.BytesIO(content), allow_pickle=False)

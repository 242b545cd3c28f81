"""The model file: JSON and arrays in one zip, never pickle. docs/model-file.md describes it."""

import dataclasses
import hashlib
import io
import json
import lzma
import zipfile
import zlib
from typing import Any

import numpy as np

from omfml_ase.baseline import Baseline
from omfml_ase.covariance import Covariance
from omfml_ase.descriptors import MODULES, descriptor_class
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.domain import Compounds, OneMolecule
from omfml_ase.kernels import Kernel
from omfml_ase.model import Model
from omfml_ase.stages import Stage
from omfml_ase.term import Readout, Term
from omfml_ase.variance import Variance
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, atomic_path
from qc_gen.base.frames import Frames

FORMAT_VERSION = 2
MAX_BYTES = 4 * 2**30  # Unpacked.

# All that a file can ask to have built, besides descriptors. Their field names are part of the format.
_TYPES = {
    kind.__name__: kind
    for kind in (Baseline, Compounds, Covariance, Frames, Kernel, Model, OneMolecule, Readout, Stage, Term, Variance)
}
_HEADER, _CHECKSUM = "model.json", "sha256.txt"


def save(model: Model, path: PathLike) -> None:
    """Write `model` to `path`, atomically."""
    members: dict[str, bytes] = {}
    header = {
        "format": "omfml-model",
        "version": FORMAT_VERSION,
        "property": model.property,
        "target": model.target,
        "units": {"value": model.unit, "length": "Å"},
        "model": _encode(model, members),
    }
    members[_HEADER] = json.dumps(header, indent=1).encode()
    members[_CHECKSUM] = _checksum(members)
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def load(path: PathLike) -> Model:
    """Read a model file. One that is damaged, altered or from a newer release is refused."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_BYTES:
                raise InputError(f"{path} unpacks to {size / 2**30:.1f} GiB; a model may have {MAX_BYTES >> 30} GiB.")
            members = {name: archive.read(name) for name in archive.namelist()}
        header = json.loads(members[_HEADER])
        if header["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} is a model file of format version {header['version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade omfml-ase."
            )
        if members.pop(_CHECKSUM) != _checksum(members):
            raise ValueError("its content does not match its checksum")
        model = _decode(header["model"], members)
        if not isinstance(model, Model):
            raise TypeError("it holds no model")
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}. Give a file that train wrote.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        MemoryError,
        lzma.LZMAError,
    ) as error:
        raise InputError(
            f"{path} is damaged or not a model file ({error}). Copy it again, or train the model again."
        ) from error
    return model


def _checksum(members: dict[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(members[name])
    return digest.hexdigest().encode()


def _is_built_in(descriptor: Descriptor) -> bool:
    kind = type(descriptor)
    return kind.__name__ in MODULES and kind is descriptor_class(kind.__name__)


def _encode(value: Any, members: dict[str, bytes]) -> Any:
    if isinstance(value, np.ndarray):
        buffer, name = io.BytesIO(), f"arrays/{len(members)}.npy"
        np.save(buffer, value, allow_pickle=False)
        content = buffer.getvalue()
        # Several stages may hold one network, which is stored once.
        name = next((other for other, own in members.items() if own == content), name)
        members[name] = content
        return {"array": name}
    if isinstance(value, Descriptor) and not _is_built_in(value):
        raise InputError(f"A model on the descriptor {value.name!r} cannot be saved. Use a built-in descriptor.")
    if dataclasses.is_dataclass(value):
        fields = {field.name: _encode(getattr(value, field.name), members) for field in dataclasses.fields(value)}
        return {"descriptor" if isinstance(value, Descriptor) else "type": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"map": {key: _encode(item, members) for key, item in value.items()}}
    return [_encode(item, members) for item in value] if isinstance(value, list) else value


def _decode(value: Any, members: dict[str, bytes]) -> Any:
    match value:
        case list():
            return [_decode(item, members) for item in value]
        case {"array": name}:
            return np.load(io.BytesIO(members[name]), allow_pickle=False)
        case {"descriptor": name, "fields": fields}:
            return descriptor_class(name)(**_decode({"map": fields}, members))
        case {"type": name, "fields": fields}:
            return _TYPES[name](**_decode({"map": fields}, members))
        case {"map": dict(items)}:
            return {key: _decode(item, members) for key, item in items.items()}
    return value

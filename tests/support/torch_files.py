"""Writes NumPy arrays as `torch.save` writes tensors, without PyTorch. uint16 stands for bfloat16."""

import io
import pickle
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STORAGES = {"f": "Float", "e": "Half", "H": "BFloat16", "d": "Double", "B": "Byte", "?": "Bool"}


@dataclass
class Call:
    """Pickles as a call of any function, by its full name; or with no `args`, as the function."""

    name: str
    args: tuple | None = None


@dataclass
class View:
    """A tensor by its storage's values, and its offset and strides in elements."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


class Pickler(pickle._Pickler):  # the one in Python, which can be taught to name modules that are absent
    def __init__(self, file, legacy):
        super().__init__(file, 2)
        self.legacy, self.storages = legacy, {}

    def save(self, value, save_persistent_id=True):
        if isinstance(value, np.ndarray):
            strides = np.empty(value.shape, np.uint8).strides
            value = View(value, 0, value.shape, strides)
        if isinstance(value, View):
            self.write(b"ctorch._utils\n_rebuild_tensor_v2\n" + pickle.MARK)
            key, storage = str(id(value.storage)), value.storage
            self.storages[key] = storage
            kind = Call(f"torch.{STORAGES[storage.dtype.char]}Storage")
            self.save_pers(("storage", kind, key, "cuda:0", storage.size, *[None] * self.legacy))
            for part in (
                value.offset,
                value.shape,
                value.strides,
                False,
                Call("collections.OrderedDict", ()),
            ):
                self.save(part)
            self.write(pickle.TUPLE + pickle.REDUCE)
        elif isinstance(value, Call):
            self.write("c{0}\n{2}\n".format(*value.name.rpartition(".")).encode())
            if value.args is not None:
                self.save(value.args)
                self.write(pickle.REDUCE)
        else:
            super().save(value, save_persistent_id)


def save(value, path, *, legacy=False):
    """Write the zip format, or the one before PyTorch 1.6. An array that appears twice is stored once."""
    body = io.BytesIO()
    pickler = Pickler(body, legacy)
    pickler.dump(value)
    if legacy:
        header = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
        storages = [struct.pack("<Q", array.size) + array.tobytes() for array in pickler.storages.values()]
        keys = pickle.dumps(list(pickler.storages), 2)
        Path(path).write_bytes(b"".join([*header, body.getvalue(), keys, *storages]))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", body.getvalue())
            archive.writestr("archive/byteorder", "little")
            for key, array in pickler.storages.items():
                archive.writestr(f"archive/data/{key}", array.tobytes())
    return Path(path)

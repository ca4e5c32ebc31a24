"""Copies of the wheels in dist/, each to be given one fault."""

import io
import re
import struct
import zipfile

import pefile
from elftools.elf.elffile import ELFFile

from tools.inspection import faults
from tools.inspection.llvm import run_llvm
from tools.wheels import DIST


class Wheel:
    """A wheel's files in memory. `library` is the bytes of its shared library."""

    def __init__(self, target, folder):
        (original,) = DIST.glob(f"*-{target.tag}.whl")
        self.path = folder / original.name
        with zipfile.ZipFile(original) as archive:
            self.files = {name: bytearray(archive.read(name)) for name in archive.namelist()}
            (name,) = (name for name in self.files if "libgpt2asm" in name)
            self.extracted = archive.extract(name, folder)
        self.library = self.files[name]

    def faults(self):
        """Write the wheel, and inspect it for as long as the caller asks for more."""
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return faults(self.path)

    def assert_refused(self, message):
        seen = []
        for fault in self.faults():
            if re.search(message, fault):
                return
            seen.append(fault)
        raise AssertionError(f"{message!r} is not among the faults: {seen}")

    def put(self, offset, layout, *values):
        struct.pack_into(layout, self.library, offset, *values)

    def replace(self, old, new):
        assert old in self.library
        assert len(old) == len(new)
        self.library[:] = self.library.replace(old, new)

    def plant(self, function, code):
        """Overwrite the instructions that follow `function`'s landing pad."""
        symbols = run_llvm("llvm-nm", self.extracted)
        offset = int(re.search(rf"^(\w+) [tT] {function}$", symbols, re.MULTILINE)[1], 16)
        if self.extracted.endswith(".so"):  # a dylib's code lies at its own address
            (offset,) = self.elf().address_offsets(offset)
        elif self.extracted.endswith(".dll"):
            image = self.pe()
            offset = image.get_offset_from_rva(offset - image.OPTIONAL_HEADER.ImageBase)
        self.library[offset + 4 : offset + 4 + len(code)] = code

    def elf(self):
        return ELFFile(io.BytesIO(self.library))

    def pe(self):
        return pefile.PE(data=bytes(self.library))

    def set_field(self, structure, name, value, layout="<H"):
        """Change a field of one of `pe()`'s structures."""
        self.put(structure.get_field_absolute_offset(name), layout, value)

    def program_header(self, kind):
        """The offset of the first ELF program header of this kind."""
        image = self.elf()
        index = [segment["p_type"] for segment in image.iter_segments()].index(kind)
        return image["e_phoff"] + index * image["e_phentsize"]

    def load_command(self, kind):
        """The offset of the first Mach-O load command of this kind."""
        offset = 32
        while (command := struct.unpack_from("<II", self.library, offset))[0] != kind:
            offset += command[1]
        return offset

"""Each check of the Windows library refuses a real wheel that has been spoiled in its way."""

import pytest
from spoil import Wheel

from tools.targets import WINDOWS


@pytest.fixture
def wheel(tmp_path):
    return Wheel(WINDOWS, tmp_path)


def test_an_unspoiled_copy_passes(wheel):
    assert list(wheel.faults()) == []


@pytest.mark.parametrize(("bit", "name"), [(0x40, "ASLR"), (0x20, "64-bit ASLR"), (0x100, "DEP")])
def test_a_protection_that_is_off(wheel, bit, name):
    header = wheel.pe().OPTIONAL_HEADER
    wheel.set_field(header, "DllCharacteristics", header.DllCharacteristics & ~bit)
    wheel.assert_refused(f"it is not marked for {name}")


def test_a_program_in_place_of_a_dll(wheel):
    header = wheel.pe().FILE_HEADER
    wheel.set_field(header, "Characteristics", header.Characteristics & ~0x2000)
    wheel.assert_refused("it is not an x86-64 DLL")


def test_an_entry_point(wheel):
    wheel.set_field(wheel.pe().OPTIONAL_HEADER, "AddressOfEntryPoint", 0x1000)
    wheel.assert_refused("it has an entry point")


def test_code_that_can_be_written(wheel):
    text = wheel.pe().sections[0]
    wheel.set_field(text, "Characteristics", text.Characteristics | 0x80000000, "<I")
    wheel.assert_refused("a section that can be written")


@pytest.mark.parametrize(
    ("directory", "message"), [(5, "no relocations"), (3, "unwind data does not describe")]
)
def test_a_missing_table(wheel, directory, message):
    wheel.set_field(wheel.pe().OPTIONAL_HEADER.DATA_DIRECTORY[directory], "VirtualAddress", 0, "<Q")
    wheel.assert_refused(message)


def test_a_c_runtime(wheel):
    wheel.replace(b"kernel32.dll", b"ucrtbase.dll")
    wheel.assert_refused("it loads .'ucrtbase.dll'., expected only kernel32.dll")


def test_imports_that_differ_from_the_list(wheel):
    wheel.replace(b"CloseHandle", b"ExitProcess")
    wheel.assert_refused("it imports ExitProcess, which kernel32.def does not list")
    wheel.assert_refused("it does not import CloseHandle, which kernel32.def lists")


def test_an_unintended_export(wheel):
    wheel.replace(b"gpt2asm_pool_run", b"private_pool_run")
    wheel.assert_refused("it exports private_pool_run")


def test_stripped_symbols(wheel):
    wheel.set_field(wheel.pe().FILE_HEADER, "PointerToSymbolTable", 0, "<Q")  # and their number
    wheel.assert_refused("its symbols are stripped")


@pytest.mark.parametrize(
    ("function", "code", "message"),
    [
        ("multiply", "56", "has a frame that its unwind data does not describe"),  # push rsi, in place of rbx
        ("ticks_per_second", "5690909090", "has a frame that its unwind data does not describe"),
        ("ticks_per_second", "894424fc90", "uses memory below the stack pointer"),  # mov [rsp - 4], eax
        ("multiply", "4881ec00100000909090", "does not probe its large frame"),  # sub rsp, 4096
        ("ticks_per_second", "c5f8779090", "needs avx2"),  # vzeroupper
    ],
)
def test_a_wrong_instruction(wheel, function, code, message):
    wheel.plant(function, bytes.fromhex(code))
    wheel.assert_refused(f"{function} {message}")

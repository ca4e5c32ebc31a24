"""What the engine needs to know of macOS.

The sysctl names are those of xnu's bsd/kern/kern_mib.c, and the classes those of libpthread's sys/qos.h.
The assembly relies on two more facts: asm/structs.h has the sizes of the pthread objects, and
asm/arm64/asm.h keeps x18 free. Pages are 16K on Apple silicon, so no code may assume a page size.
"""

from __future__ import annotations

import ctypes
from typing import Any

# macOS has no CPU affinity, so a thread's quality-of-service class decides where it runs.
QOS_USER_INITIATED = 0x19  # Such a thread prefers a performance core.
QOS_BACKGROUND = 0x09  # Such a thread is kept on the efficiency cores.

_FEATURES = {
    "dotprod": "FEAT_DotProd",
    "fp16": "FEAT_FP16",
    "fhm": "FEAT_FHM",
    "i8mm": "FEAT_I8MM",
    "sme2": "FEAT_SME2",
}

# The sysctls for features and core kinds came with macOS 12. Every ARM Mac that runs 11 has the first M1,
# so its values are the defaults.
_M1_FEATURES = {"dotprod", "fp16", "fhm"}
_M1_PERFORMANCE_CORES = 4
_MACOS_12_2 = (21, 3)  # the kernel's own version

SYSCTLBYNAME = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_char_p,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_size_t),
    ctypes.c_void_p,
    ctypes.c_size_t,
)


def _sysctlbyname() -> Any:
    return SYSCTLBYNAME(("sysctlbyname", ctypes.CDLL(None)))


def _sysctl(name: str, default: int) -> int:
    """The value of a sysctl that is a C int, or `default` if this kernel does not have it."""
    value = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    failed = _sysctlbyname()(name.encode(), ctypes.byref(value), ctypes.byref(size), None, 0)
    return default if failed else value.value


def _sysctl_text(name: str) -> bytes:
    """The value of a sysctl that is a short string. It is empty if this kernel does not have it."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    _sysctlbyname()(name.encode(), value, ctypes.byref(size), None, 0)
    return value.value


def features() -> frozenset[str]:
    """The extensions beyond NEON that this Mac has."""
    return frozenset(
        name for name, arm in _FEATURES.items() if _sysctl(f"hw.optional.arm.{arm}", name in _M1_FEATURES)
    )


def has_avx512() -> bool:
    """Whether an Intel Mac's can be used. Before macOS 12.2, a signal corrupts its mask registers."""
    release = _sysctl_text("kern.osrelease").split(b".")[:2]
    return bool(_sysctl("hw.optional.avx512f", 0)) and tuple(map(int, filter(None, release))) >= _MACOS_12_2


def is_translated() -> bool:
    """Whether this is an Intel process on Apple silicon, under Rosetta."""
    return bool(_sysctl("sysctl.proc_translated", 0))


def performance_cores(*, intel: bool) -> int:
    """How many cores are not efficiency cores. A virtual machine may have fewer than any real Mac."""
    cores = _sysctl("hw.physicalcpu", _M1_PERFORMANCE_CORES)
    if intel and not is_translated():
        return cores
    fastest = _sysctl("hw.perflevel0.physicalcpu", min(cores, _M1_PERFORMANCE_CORES))
    # On the M5 Pro, the fastest cores are named "Super", and the second level holds performance cores too.
    if _sysctl_text("hw.perflevel1.name") == b"Performance":
        return fastest + _sysctl("hw.perflevel1.physicalcpu", 0)
    return fastest

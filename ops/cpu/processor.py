"""What this machine's processor can do."""

from __future__ import annotations

import functools
import os
from typing import Any

from symrt.storage.errors import MXNetValueError

SETTING = "SYMRT_PROCESSOR"
_AVX2 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
_LEVELS = {"x86-64-v3": _AVX2, "x86-64-v4": f"{_AVX2} avx512bw avx512cd avx512dq avx512f avx512vl"}


@functools.cache
def processor() -> tuple[str, str]:
    """The name and the features, as LLVM spells them, of the processor to compile for.

    It is this machine's own, unless $SYMRT_PROCESSOR names a level that this one reaches.
    """
    name, features = _host()
    if not (level := os.environ.get(SETTING)):
        return name, features
    if level not in _LEVELS:
        raise MXNetValueError(f"{SETTING} must be {' or '.join(_LEVELS)}, not {level!r}")
    needed = [f"+{one}" for one in _LEVELS[level].split()]
    return (level, ",".join(needed)) if set(features.split(",")).issuperset(needed) else (name, features)


def _host() -> tuple[str, str]:
    import llvmlite.binding as llvm

    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features of some processors
        return llvm.get_host_cpu_name(), ""


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    (name, features), target = processor(), llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def has_avx512() -> bool:
    return "+avx512f" in processor()[1].split(",")

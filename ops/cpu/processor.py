"""What this machine's processor can do."""

from __future__ import annotations

import functools


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its features, as LLVM spells them."""
    import llvmlite.binding as llvm

    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features of some processors
        return llvm.get_host_cpu_name(), ""


def has_avx512() -> bool:
    return "+avx512f" in processor()[1].split(",")

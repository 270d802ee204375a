"""Compiling with the real NVRTC, as CuPy would, on a machine with no driver."""

import itertools
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import cupy
from cupy.cuda import nvrtc

ARCHITECTURES = ("sm_80", "sm_90")
HALF_HEADER = "#include <cuda_fp16.h>\n"
SOURCES_PER_PROGRAM = 40


class Refused(AssertionError):
    """NVRTC did not compile the source."""


def compile_kernels(source, names, architecture):
    """Compile these instantiations to machine code, and return the log, in which ptxas describes each, and the PTX."""
    # CuPy's public ways to compile all ask the driver for something, so this assembles their options itself.
    options = cupy._core.core.assemble_cupy_compiler_options(())
    options += ("-ftz=true", "--device-as-default-execution-space", f"-arch={architecture}", "--ptxas-options=-v")
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            raise Refused(nvrtc.getProgramLog(program)) from None
        machine_code = nvrtc.getCUBIN(program)
        for name in names:
            if nvrtc.getLoweredName(program, name).encode() not in machine_code:
                raise Refused(f"{name} is missing from the machine code")
        return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    finally:
        nvrtc.destroyProgram(program)


def compile_all(kernels, jobs):
    """Compile each (source, name) for each architecture. Many share a program, as starting one is most of the cost."""
    names_of = defaultdict(list)
    for source, name in kernels:
        names_of[source].append(name)
    sources, programs = sorted(names_of), []
    for first in range(0, len(sources), SOURCES_PER_PROGRAM):
        batch = sources[first : first + SOURCES_PER_PROGRAM]
        # A source that needs the header but lacks it must still fail, so the two kinds are kept apart.
        for header, group in itertools.groupby(batch, lambda source: HALF_HEADER * source.startswith(HALF_HEADER)):
            text, names = header, []
            for i, source in enumerate(group):
                # Inside a namespace, the declaration of __half would hide the header's type.
                body = source.removeprefix(header).replace("struct __half;", "" if header else "struct __half;")
                text += f"namespace k{i} {{\n{body}\n}}\n"
                names += [f"k{i}::{name}".replace("i64", f"k{i}::i64") for name in names_of[source]]
            programs += [(text, names, architecture) for architecture in ARCHITECTURES]
    with ProcessPoolExecutor(jobs) as pool:
        list(pool.map(compile_kernels, *zip(*programs)))

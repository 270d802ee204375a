"""Compiling with the real NVRTC, as CuPy would, on a machine with no driver."""

import cupy
from cupy.cuda import nvrtc

ARCHITECTURES = ("sm_80", "sm_90")


class Refused(AssertionError):
    """NVRTC did not compile the source."""


def compile_kernels(source, names, architecture):
    """Compile these instantiations to machine code, and return the log, in which ptxas describes each one."""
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
        return nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)

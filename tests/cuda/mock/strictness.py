"""Two checks that need more than a driver is told: what each array covers, and when CuPy's pool reuses memory."""

import functools

import cupy

from tests.cuda.mock import driver, kernels, memory
from tests.cuda.mock.hooks import lock
from tests.cuda.mock.machine import KernelFault

compiled = set()  # each (source, name) that a RawModule has given out


class RawModule(cupy.RawModule):
    """Its kernels tell the mock their arguments, which it holds to the kernel's parameters and accesses."""

    def get_function(self, name):
        function = super().get_function(name)
        if name.startswith("_"):  # one of CuPy's own, for integer products
            return function
        compiled.add((self.code, name))

        def launch(grid, block, arguments, **options):
            if 0 in (*grid, *block):
                raise KernelFault(f"{name}: an empty launch, which CuPy would turn into one that is not")
            kernels.given.arguments = arguments
            try:
                function(grid, block, arguments, **options)
            finally:
                kernels.given.arguments = None

        return launch


def _allocate_poisoned(size):
    """What the pool hands out again holds NaN, as new memory does."""
    pointer = cupy.get_default_memory_pool().malloc(size)
    with lock:
        stream = driver.stream_of(cupy.cuda.get_current_stream().ptr)
        poison = functools.partial(memory.poison, pointer.ptr, size)
        if stream.is_idle and not stream.capture:
            poison()
        elif not stream.capture:
            stream.submit(poison)
    return pointer


def install():
    cupy.RawModule = RawModule
    cupy.cuda.set_allocator(_allocate_poisoned)

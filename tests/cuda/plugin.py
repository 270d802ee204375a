"""A pytest plugin that runs tests/cuda, and every other test that takes `ctx`, on a GPU.

pytest -p tests.cuda.plugin --gpu emulated tests/operators -k softmax
"""

import json
import zlib
from pathlib import Path

import pytest

import symrt as mx

HERE = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=("emulated", "real"), default="emulated")
    parser.addoption("--share", default="0/1", help="I/N runs the Ith of N shares of the tests")
    parser.addoption("--sample", type=int, default=1, help="N keeps tests/cuda, and about one in N of the other tests")
    parser.addoption("--kernel-list", type=Path, help="where to write the kernels that the mock driver ran")


def pytest_configure(config):
    config.addinivalue_line("markers", "emulated: needs the mock driver, so it is left out on a real GPU")
    config.addinivalue_line("markers", "sampled: a long sweep, of which --sample keeps a part, even in tests/cuda")
    if config.option.gpu == "emulated":
        from tests.cuda.mock import install

        install()


def pytest_generate_tests(metafunc):
    if "ctx" in metafunc.fixturenames:
        # The mock's second GPU is not the current one, so it also catches work done outside `device.current()`.
        metafunc.parametrize("ctx", [mx.gpu(int(metafunc.config.option.gpu == "emulated"))], ids=["gpu"])


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("emulated"):
            return config.option.gpu == "emulated"
        is_sampled = zlib.crc32(item.nodeid.encode()) % config.option.sample == 0  # a new test moves no other
        is_always_run = HERE in item.path.parents and not item.get_closest_marker("sampled")
        return is_always_run or ("ctx" in item.fixturenames and is_sampled)

    share, shares = map(int, config.option.share.split("/"))
    items[:] = [item for item in items if is_wanted(item)][share::shares]


def pytest_sessionfinish(session):
    if path := session.config.option.kernel_list:
        from tests.cuda.mock.strictness import compiled

        path.write_text(json.dumps(sorted(compiled)))


@pytest.fixture(autouse=True)
def _no_fault_is_left(request):
    """A bad id or a kernel's fault that a test never read would otherwise be blamed on the next test."""
    yield
    mx.nd.waitall()

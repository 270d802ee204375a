def pytest_ignore_collect(config):
    """These tests need a GPU or the mock driver, which the plugin provides: run `make test-cuda-emulated`."""
    return None if config.pluginmanager.has_plugin("tests.cuda.plugin") else True

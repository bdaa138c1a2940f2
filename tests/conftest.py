import os

import pytest

# Tests run in parallel, as do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--require-all", action="store_true", help="fail tests whose simulator or library is missing")
    parser.addoption("--every-split", action="store_true", help="check every split of every DMC task, not one of each")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-split"):
        items[:] = [item for item in items if not item.get_closest_marker("every_split")]


@pytest.fixture
def require(request):
    """Skip, naming what is missing, unless an env id can run here."""
    from sb3_visgen.envs._registry import find

    def check(env_id):
        if missing := find(env_id).requirements.missing():
            (pytest.fail if request.config.getoption("--require-all") else pytest.skip)("; ".join(missing))

    return check

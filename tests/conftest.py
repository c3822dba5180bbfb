import pytest

from support import SHARED


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not SHARED.is_dir():
        pytest.skip(f"the public data and reference answers are not in {SHARED}")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEPINFER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield

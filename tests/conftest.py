import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCONF_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def public_data():
    if "LLMCONF_PUBLIC_DATA" not in os.environ:
        pytest.skip("LLMCONF_PUBLIC_DATA is not set")
    return Path(os.environ["LLMCONF_PUBLIC_DATA"])

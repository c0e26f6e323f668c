import gc
import os
import random
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import llama
from tests.support import SMOL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LLMCONF_CACHE_DIR", str(tmp_path / "cache"))
    random.seed(0)  # simulated pipelines draw from it


@pytest.fixture(scope="session")
def public_data():
    if "LLMCONF_PUBLIC_DATA" not in os.environ:
        pytest.skip("LLMCONF_PUBLIC_DATA is not set")
    return Path(os.environ["LLMCONF_PUBLIC_DATA"])


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The URL of a real server."""
    program = llama.program()
    folder = tmp_path_factory.mktemp("llama")
    llama.write_gguf(SMOL.removeprefix("hf:"), folder / "smol.gguf")
    with llama.serving(program, folder / "smol.gguf", folder / "server.log") as url:
        yield url
    (folder / "smol.gguf").unlink()


def pytest_collection_finish():
    """Keep the collector from walking all of torch and transformers again and again, as the simulations make rows."""
    gc.freeze()
    gc.set_threshold(50_000)

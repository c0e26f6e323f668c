import gc
import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import llmconf
from tests.servers import llama
from tests.support import SMOL

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=100,
    database=None,
)
settings.load_profile("seeded")
# Hypothesis also tries the constants of every imported module. With the modules that some tests write, its examples
# would depend on which tests ran before.
providers.is_local_module_file = lambda path: path.startswith(llmconf.__path__[0])


def pytest_configure(config):
    """Keep the user's keys, settings and cache from all tests, and from what their modules do on import."""
    environment = pytest.MonkeyPatch()
    folder = tempfile.TemporaryDirectory(prefix="llmconf-tests-")
    config.add_cleanup(environment.undo)
    config.add_cleanup(folder.cleanup)
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "LLMCONF_TOKEN", "RAY_ADDRESS"))]:
        environment.delenv(name)
    environment.setenv("LLMCONF_CACHE_DIR", folder.name)


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCONF_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def seeded_draws():
    random.seed(0)  # simulated pipelines draw from it
    llmconf.ReviewQueue._random = random.Random(0)  # its audits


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

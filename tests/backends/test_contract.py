from functools import partial

import pytest

import llmconf
from llmconf.backends import ScriptedBackend
from llmconf.backends.contract import CHECKS
from tests.servers.fake import FakeServer
from tests.support import FLAN, SMOL

real = partial(pytest.param, marks=pytest.mark.model)


@pytest.fixture(params=["scripted", "fake server", real(SMOL), real(FLAN), real("llama-server")])
def make(request):
    if request.param == "scripted":
        script = {"Peru": {"Lima": 0.5, "Quito": 0.4}, "2 + 2": "4"}
        yield partial(ScriptedBackend, script, kinds=("labels", "likelihoods", "sample"))
    elif request.param == "fake server":
        with FakeServer(echoes=True) as server:
            yield partial(llmconf.backend, "openai:adder", base_url=server.url)
    elif request.param == "llama-server":
        yield partial(llmconf.backend, "openai:smol", base_url=request.getfixturevalue("llama_server"))
    else:
        yield partial(llmconf.backend, request.param, dtype="float32")


@pytest.mark.parametrize("check", CHECKS)
def test_contract(make, check):
    check(make)

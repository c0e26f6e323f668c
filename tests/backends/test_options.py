"""The typed options and the constructors say the same."""

import inspect
import subprocess
import sys

import pytest

import llmconf
from llmconf.backends import Backend, BackendOptions, ScriptedBackend
from llmconf.backends.openai.backend import OpenAIBackend
from llmconf.backends.options import ApiOptions, LocalOptions, SharedOptions, shared
from llmconf.backends.specs import NLI_MODEL, entailment_model


def keywords(function):
    return set(inspect.signature(function).parameters)


def test_each_constructor_spells_out_its_options():
    common = set(SharedOptions.__annotations__)
    assert keywords(Backend) == common
    assert keywords(ScriptedBackend) == common | {"script", "name", "kinds"}
    assert keywords(OpenAIBackend) == common | {*ApiOptions.__annotations__, "name", "calibrated"}
    assert "BackendOptions" in llmconf.backend.__doc__
    assert all(f"  {name}: " in BackendOptions.__doc__ for name in BackendOptions.__annotations__)


@pytest.mark.model
def test_the_local_constructor_spells_out_its_options():
    from llmconf.backends.hf.backend import TransformersBackend

    options = {*SharedOptions.__annotations__, *LocalOptions.__annotations__}
    assert keywords(TransformersBackend) == options | {"model", "tokenizer"}


def test_a_second_model_gets_no_key_and_ignores_no_option():
    assert shared({"cache": False, "api_key": "secret", "device": "cpu"}, "device") == {"cache": False, "device": "cpu"}
    with pytest.raises(llmconf.InputError, match="no argument named 'dtype'"):
        entailment_model(NLI_MODEL, dtype="float16")


def test_importing_the_backends_loads_no_client_and_no_model_library():
    heavy = "{'torch', 'transformers', 'openai', 'httpx2', 'pydantic'}"
    program = f"import sys, llmconf.backends; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.strip() == "[]"

"""The private parts of other libraries that llmconf uses: each is there, and a plain path agrees without it."""

import inspect

import httpx2
import openai
import pytest

import llmconf
from llmconf.backends import Likelihoods
from llmconf.backends.openai import pools
from llmconf.backends.specs import NLI_MODEL, entailment_model
from tests.backends.test_forks import Parrot, in_children, replies, rows_of, users_client
from tests.support import SMOL

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
REQUESTS = [Likelihoods("Lima is the capital of Peru.", (" Peru has a capital.",)), Likelihoods("No.", (" Yes.",))]


def test_httpx_has_the_attributes_by_which_a_pool_is_emptied():
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none")
    assert isinstance(client._client, httpx2.Client) and isinstance(client._client._mounts, dict)
    assert {"_connections", "_requests", "_optional_thread_lock"} <= set(vars(client._client._transport._pool))
    assert pools.has_default_transport(client)


def test_without_them_no_connection_is_kept_for_a_fork_to_share(monkeypatch):
    monkeypatch.setattr(pools, "_POOL_STATE", ("_renamed",))
    with Parrot() as server:
        model = llmconf.backend(users_client(server), "parrot", concurrency=1, retries=0, timeout=60)
        assert replies(model, ["before"]) == ["before"]
        assert in_children(lambda worker: replies(model, rows_of(worker)), 2) == list(map(rows_of, range(2)))
        assert server.connections == len(server.bodies)


def test_the_latex_parser_has_the_methods_that_are_replaced():
    from latex2sympy2_extended.latex2sympy2 import _Latex2Sympy

    assert len(inspect.signature(_Latex2Sympy.convert_postfix_list).parameters) == 3
    assert callable(_Latex2Sympy.convert_postfix) and callable(_Latex2Sympy.parse)
    assert "config" in inspect.signature(_Latex2Sympy).parameters


def scores(model):
    return [result[0] for result in model.answer(REQUESTS)]


def missing(*arguments, **options):
    raise AttributeError("renamed in this release")


@pytest.mark.model
class TestLocalModels:
    @pytest.fixture
    def loaded(self):
        from tests.backends.test_transformers import HEADS, tiny, transformers

        return tiny("llama", HEADS), transformers.AutoTokenizer.from_pretrained(SMOL[3:])

    @pytest.mark.parametrize("operator", [missing, lambda inputs, weight, bias, then=None: inputs @ weight.T])
    def test_without_the_onednn_operator(self, loaded, monkeypatch, operator):
        import torch

        from llmconf.backends.hf import onednn

        assert onednn.onednn_works() == torch.backends.cpu.get_cpu_capability().startswith("AVX")
        expected = scores(llmconf.backend(*loaded))
        monkeypatch.setattr(onednn, "_private_linear", operator)
        assert not onednn.onednn_works()
        assert scores(llmconf.backend(*loaded)) == pytest.approx(expected, abs=1e-4)

    def test_without_onednns_own_layout(self, loaded, monkeypatch, tmp_path):
        from llmconf.backends.hf import onednn
        from tests.backends.test_transformers import saved

        assert onednn.onednn_works(onednn._private_layout) == onednn.onednn_works()
        monkeypatch.setattr(onednn, "_private_layout", missing)
        expected = scores(llmconf.backend(*loaded))
        assert scores(llmconf.backend(saved(*loaded, tmp_path))) == pytest.approx(expected, abs=1e-4)

    def test_without_the_kind_of_attention(self, loaded, monkeypatch):
        from llmconf.backends.hf import attention, tree

        assert hasattr(loaded[0].config, attention.ATTENTION_SETTING)
        expected = scores(llmconf.backend(*loaded))
        monkeypatch.setattr(attention, "ATTENTION_SETTING", "_renamed")
        monkeypatch.setattr(tree.TreeRunner, "step", missing)
        assert scores(llmconf.backend(*loaded)) == pytest.approx(expected, abs=1e-4)

    def test_without_the_count_of_updates(self, loaded, monkeypatch):
        from llmconf.backends.hf import loaded as sources

        weight = loaded[0].lm_head.weight
        assert hasattr(weight, sources._UPDATE_COUNTER)
        expected = scores(llmconf.backend(*loaded))
        monkeypatch.setattr(sources, "_UPDATE_COUNTER", "_renamed")
        model = llmconf.backend(*loaded)
        assert scores(model) == expected
        weight.detach().add_(0.1)
        with pytest.raises(llmconf.FingerprintError, match="have changed"):
            scores(model)

    @pytest.mark.parametrize("attend", [missing, lambda attention, queries, keys, states, *_, **__: (states, None)])
    def test_with_another_layout_of_deberta(self, monkeypatch, attend):
        from llmconf.backends.hf import entailment, relative_attention

        replaced = []
        monkeypatch.setattr(
            entailment, "speed_up_deberta", lambda model: replaced.append(relative_attention.speed_up_deberta(model))
        )
        expected = scores(entailment_model(NLI_MODEL))
        monkeypatch.setattr(relative_attention, "_attend", attend)
        assert scores(entailment_model(NLI_MODEL)) == pytest.approx(expected, abs=1e-4)
        assert replaced == [True, False]

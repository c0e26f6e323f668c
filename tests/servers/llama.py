"""A real server: llama.cpp's llama-server on loopback, with SmolLM2 or a BERT encoder converted to GGUF."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import pytest

ALIAS = "smol"


def _json_of(name, file):
    from huggingface_hub import hf_hub_download

    return json.loads(Path(hf_hub_download(name, f"{file}.json")).read_bytes())


def _writer(path, architecture, config):
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    return writer


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(name, path):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, tokenizer, settings = (_json_of(name, file) for file in ("config", "tokenizer", "tokenizer_config"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = _writer(path, "llama", config)
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary, added = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        if count := heads.get(key.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), tensor.float().numpy())
    _finish(writer)


def write_encoder_gguf(name, path):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, vocabulary = _json_of(name, "config"), _json_of(name, "tokenizer")["model"]["vocab"]
    writer = _writer(path, "bert", config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])

    def spelt(token):
        """llama.cpp marks the start of a word, where WordPiece marks its continuation."""
        if token.startswith("[") and token.endswith("]"):
            return token
        return token.removeprefix("##") if token.startswith("##") else f"\u2581{token}"

    writer.add_tokenizer_model("bert")
    writer.add_token_list([spelt(token) for token in sorted(vocabulary, key=vocabulary.get)])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        if not key.startswith(("pooler.", "embeddings.position_ids")):
            writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")), tensor)
    _finish(writer)


def program(name="llama-server", variable="LLAMA_SERVER"):
    """The path of a server. Users may lack the program; CI may not."""
    found = os.environ.get(variable) or shutil.which(name)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH or in {variable}")
    return found


def wait_until_up(server, url, log):
    for _ in range(1800):
        assert server.poll() is None, log.read_text()
        with suppress(URLError), urlopen(url, timeout=10):
            return
        time.sleep(0.1)
    pytest.fail(f"The server did not come up:\n{log.read_text()}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(program, model, log, settings="-c 8192 -np 8"):
    port = free_port()
    options = f"--alias {ALIAS} --host 127.0.0.1 --port {port} -t 1 {settings} --offline --no-ui -cram 0"
    with (
        log.open("w") as output,
        subprocess.Popen([program, "-m", model, *options.split()], stdout=output, stderr=output) as server,
    ):
        try:
            wait_until_up(server, f"http://127.0.0.1:{port}/health", log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()

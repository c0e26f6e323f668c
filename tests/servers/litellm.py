"""A real LiteLLM proxy on loopback. It pins other versions of llmconf's dependencies, so it has its own environment."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.servers.llama import free_port, wait_until_up

# Else it fetches price lists and other tables as it starts.
_TABLES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_OFFLINE = {f"LITELLM_LOCAL_{table}": "True" for table in _TABLES} | {"LITELLM_MODE": "PRODUCTION"}
KEY = "sk-only-for-this-test-on-loopback"


@contextmanager
def proxying(program, folder, models, port=None):
    """Serve `models`, which are pairs of an alias and its deployment's parameters."""
    port = port or free_port()
    config, log = folder / "litellm.yaml", folder / "litellm.log"
    listed = [{"model_name": alias, "litellm_params": {"api_key": "none", **settings}} for alias, settings in models]
    config.write_text(json.dumps({"model_list": listed, "general_settings": {"master_key": KEY}}))
    command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **_OFFLINE}
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as proxy,
    ):
        try:
            wait_until_up(proxy, f"http://127.0.0.1:{port}/health/liveliness", log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            proxy.kill()

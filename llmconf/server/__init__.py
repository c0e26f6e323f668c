"""A calibration over HTTP, with a front page and a review page. It needs the extra `serve`."""

from importlib.util import find_spec

from llmconf.errors import LlmconfError

if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
    raise LlmconfError(
        "Serving needs FastAPI, uvicorn and prometheus-client. Install llmconf with its `serve` extra: "
        "pip install '.[serve]' in a checkout, or as the README shows for a git URL."
    )

from llmconf.server.access import TOKEN_VARIABLE, Access
from llmconf.server.apps import create_app, label_in_browser, run

__all__ = ["TOKEN_VARIABLE", "Access", "create_app", "label_in_browser", "run"]

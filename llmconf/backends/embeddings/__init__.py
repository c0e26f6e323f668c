"""Models that turn a text into a vector: sentence-transformers, and OpenAI-compatible endpoints."""

from llmconf.backends.embeddings.embedder import Embedder, Vectors
from llmconf.backends.embeddings.specs import is_embedder, open_embedder

__all__ = ["Embedder", "Vectors", "is_embedder", "open_embedder"]

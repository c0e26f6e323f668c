"""Getting labels."""

from llmconf.labelling.claims import Labelling

__all__ = ["Labelling"]

"""Extraction: an object or a tool call, with the fields that cannot be vouched for."""

from llmconf.tasks.extraction.calibrated import CalibratedExtraction, ExtractionPrediction
from llmconf.tasks.extraction.task import Extraction

__all__ = ["CalibratedExtraction", "Extraction", "ExtractionPrediction"]

"""Open-ended questions: a set of generations that holds an acceptable one."""

from llmconf.tasks.sampling.calibrated import CalibratedSampling, SamplingPrediction
from llmconf.tasks.sampling.task import Sampling

__all__ = ["CalibratedSampling", "Sampling", "SamplingPrediction"]

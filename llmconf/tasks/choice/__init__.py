"""Multiple choice: a set of options that holds the right one."""

from llmconf.tasks.choice.calibrated import CalibratedChoice, ChoicePrediction
from llmconf.tasks.choice.task import MultipleChoice

__all__ = ["CalibratedChoice", "ChoicePrediction", "MultipleChoice"]

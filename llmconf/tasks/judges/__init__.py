"""A model as a judge: of two responses, or of one on a scale. Both are multiple choice over a fixed list."""

from llmconf.tasks.judges.pairwise import CalibratedPairwise, Pairwise
from llmconf.tasks.judges.rating import CalibratedRating, Rating

__all__ = ["CalibratedPairwise", "CalibratedRating", "Pairwise", "Rating"]

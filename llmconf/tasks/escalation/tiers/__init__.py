"""The kinds of tier, one to a file."""

from llmconf.tasks.escalation.tiers.base import AnyTier, TierOutput
from llmconf.tasks.escalation.tiers.choice import ChoiceTier
from llmconf.tasks.escalation.tiers.recorded import RecordedTier
from llmconf.tasks.escalation.tiers.sampling import SamplingTier

__all__ = ["AnyTier", "ChoiceTier", "RecordedTier", "SamplingTier", "TierOutput"]

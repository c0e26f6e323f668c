"""What the confidences of an escalation depend on."""

from pydantic import JsonValue

from llmconf.tasks.spec import Spec


class ConfidenceSpec(Spec):
    """A tier whose confidences come from elsewhere. `name` tells it from the other tiers of a cascade."""

    task: str = "confidence"
    name: str | None = None


class EscalationSpec(Spec):
    """`tiers` has the fingerprint of each tier, from the first."""

    task: str = "escalation"
    tiers: list[dict[str, JsonValue]]

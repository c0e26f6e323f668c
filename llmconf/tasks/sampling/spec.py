"""What sampled answers depend on."""

from pydantic import Field, JsonValue

from llmconf.backends.pipeline import is_pipeline
from llmconf.data.tables import Row
from llmconf.tasks.letter_scoring import Scoring
from llmconf.tasks.spec import Spec, Stored


class JudgeSpec(Stored):
    """The judge of answers. `model` is its fingerprint, or None where the model that answers judges too."""

    model: dict[str, JsonValue] | None
    template: str
    scoring: Scoring


class SamplingSpec(Spec):
    """`admit` and `equivalence` are the names of rules, and `nli` is the fingerprint of an entailment model."""

    recorded_fields = ("max_samples", "admit", "judge", "equivalence", "nli")

    task: str = "sampling"
    max_samples: int = 20
    admit: str = "match"
    judge: JudgeSpec | None = None
    equivalence: str = "text"
    nli: dict[str, JsonValue] | None = None
    system: str | None = None
    template: str = ""
    few_shot: list[Row] = Field(default_factory=list)
    max_tokens: int = 256
    temperature: float = 1.0
    stop: list[str] = Field(default_factory=list)
    sample_seed: int = 0

    def _damaged_field(self) -> str | None:
        return "template" if self.live and not self.template and not is_pipeline(self.model) else None

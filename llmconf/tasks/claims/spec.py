"""What the scores of claims depend on."""

from typing import ClassVar, Literal

from pydantic import Field, JsonValue

from llmconf.tasks.letter_scoring import Scoring
from llmconf.tasks.spec import Spec

SUPPLIED = "supplied"
GROUNDING = "grounding"
OF_EVIDENCE = (GROUNDING, "entailment")
OF_A_MODEL = ("p_true", "decisions", "verbalised", "likelihood", "consistency")
SCORERS = (*OF_EVIDENCE, *OF_A_MODEL)
Decomposer = Literal["sentences", "atomic"]
Splitting = Literal["markdown", "lines"]
HowOften = Literal["always", "sometimes", "never"]


class ClaimsSpec(Spec):
    """Where responses, claims and evidence come from, and how claims are scored.

    splitting   how sentences are found: in parsed Markdown, or line by line as llmconf 0.1 did
    statements  whether a claim is scored without its markup, after what it refers to, and on its best passages
    evidence    supplied, context, the name of a retriever, or None
    inputs      how often the calibration's rows had a question, and a context
    scoring     how the scorers that ask a model read its reply
    prompts     the templates that they ask with
    nli         the fingerprint of the entailment model
    """

    recorded_fields: ClassVar[tuple[str, ...]] = ("language",)

    task: str = "claims"
    generator: Literal["supplied", "model"] = "supplied"
    decomposer: Decomposer | Literal["supplied"] = "sentences"
    splitting: Splitting = "lines"
    language: str = "en"
    statements: bool = False
    evidence: str | None = None
    inputs: dict[Literal["question", "context"], HowOften] = Field(default_factory=dict)
    scorers: list[str] = Field(default_factory=list)
    scoring: dict[str, Scoring] = Field(default_factory=dict)
    prompts: dict[str, str] = Field(default_factory=dict)
    nli: dict[str, JsonValue] | None = None
    resamples: int = 5
    system: str | None = None
    template: str = ""
    max_tokens: int = 256
    temperature: float = 0.0
    sample_seed: int = 0

    @property
    def live(self) -> bool:
        """Some scorers need no language model."""
        return bool(self.scorers)

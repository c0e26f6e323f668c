"""What the scores of multiple choice depend on."""

from typing import Literal

from pydantic import Field, JsonValue

from llmconf.data.tables import Row
from llmconf.tasks.letter_scoring import Scoring
from llmconf.tasks.spec import Spec

Readout = Literal["embedding", "letter", "text", "rotated", "pipeline"]
EMBEDDING = "embedding"
TemplateKind = Literal["letter", "text"]
TEMPLATE_OF: dict[str, TemplateKind] = {"letter": "letter", "text": "text", "rotated": "letter"}


class ChoiceSpec(Spec):
    """`labels` is the fixed list, if there is one, as pairs of a label and its description.

    embedder           the fingerprint of an embedding model beside the language model
    shortlist          how many labels a prompt lists, by their embedding scores; 0 for all
    nearest            how many of the nearest labelled rows a prompt shows, through `examples_template`
    """

    recorded_fields = ("labels", "pools")

    task: str = "choice"
    labels: list[tuple[str, str]] | None = None
    pools: bool = False
    system: str | None = None
    template: dict[TemplateKind, str] = Field(default_factory=dict)
    few_shot: list[Row] = Field(default_factory=list)
    readouts: list[Readout] = Field(default_factory=list)
    scoring: Scoring = Field(default_factory=Scoring)
    shuffle_seed: int = 0
    embedder: dict[str, JsonValue] | None = None
    shortlist: int = 0
    nearest: int = 0
    examples_template: str = ""

    @property
    def steers_prompts(self) -> bool:
        """Whether a row's prompt depends on what the embedding read-out has learnt."""
        return bool(self.shortlist or self.nearest)

    def _damaged_field(self) -> str | None:
        if self.live and not self.readouts:
            return "readouts"
        if EMBEDDING in self.readouts and not self.labels:
            return "labels"
        kinds = {TEMPLATE_OF[readout] for readout in self.readouts if readout in TEMPLATE_OF}
        return None if kinds <= self.template.keys() else "template"

"""What the scores of multiple choice depend on."""

from typing import Literal

from pydantic import Field

from llmconf.data.tables import Row
from llmconf.tasks.letter_scoring import Scoring
from llmconf.tasks.spec import Spec

Readout = Literal["letter", "text", "rotated"]
TemplateKind = Literal["letter", "text"]
TEMPLATE_OF: dict[str, TemplateKind] = {"letter": "letter", "text": "text", "rotated": "letter"}


class ChoiceSpec(Spec):
    """`labels` is the fixed list, if there is one, as pairs of a label and its description."""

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

    def _damaged_field(self) -> str | None:
        if self.live and not self.readouts:
            return "readouts"
        return "template" if any(TEMPLATE_OF[readout] not in self.template for readout in self.readouts) else None

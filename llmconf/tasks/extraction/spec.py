"""What the fields of an object, and the confidence in them, depend on."""

from typing import Literal

from pydantic import Field, JsonValue

from llmconf.data.tables import Row
from llmconf.tasks.extraction.schemas import Validation
from llmconf.tasks.spec import Spec

# Where the object to vouch for comes from: the draws, or the column of that name.
Origin = Literal["draws", "prediction", "proposed"]


class ExtractionSpec(Spec):
    """The schema, the comparing of fields, and the draws. Fields are named by their patterns.

    calls            whether the objects are tool calls; `tools` describes them, if they are known
    compare          the name of the user's function for each field that has one
    document_column  where the labelled rows had their text, and so where a bare text goes
    instruction      what a model is told before the schema
    """

    recorded_fields = (
        *("max_samples", "origin", "document_column", "json_schema", "validation", "calls", "tools"),
        *("tolerance", "relative_tolerance", "unordered", "caseless", "compare"),
    )

    task: str = "extraction"
    max_samples: int = 5
    origin: Origin = "draws"
    document_column: Literal["context", "question"] = "context"
    json_schema: dict[str, JsonValue] | None = None
    validation: Validation = "json_schema"
    calls: bool = False
    tools: list[dict[str, JsonValue]] = Field(default_factory=list)
    tolerance: dict[str, float] = Field(default_factory=dict)
    relative_tolerance: dict[str, float] = Field(default_factory=dict)
    unordered: list[str] = Field(default_factory=list)
    caseless: list[str] = Field(default_factory=list)
    compare: dict[str, str] = Field(default_factory=dict)
    system: str | None = None
    instruction: str = ""
    template: str = ""
    few_shot: list[Row] = Field(default_factory=list)
    max_tokens: int = 1024
    temperature: float = 1.0
    sample_seed: int = 0

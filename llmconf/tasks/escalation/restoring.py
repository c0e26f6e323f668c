"""Making the tiers of a stored escalation again."""

from collections.abc import Sequence
from typing import cast

from llmconf.backends import BackendOptions, Model
from llmconf.backends.options import check_backend_options, shared
from llmconf.errors import InputError
from llmconf.storage.documents import Document
from llmconf.tasks.choice.adapter import ChoiceAdapter, ChoiceOptions
from llmconf.tasks.choice.spec import ChoiceSpec
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.spec import ConfidenceSpec
from llmconf.tasks.escalation.tiers import AnyTier, ChoiceTier, RecordedTier, SamplingTier
from llmconf.tasks.escalation.tiers.extraction import ExtractionTier
from llmconf.tasks.escalation.tiers.rating import with_tolerance
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.comparing import Compare
from llmconf.tasks.extraction.confidence import FieldScorer
from llmconf.tasks.extraction.schemas import SchemaSource
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.tasks.judges.pairwise import PairwiseAdapter, PairwiseSpec
from llmconf.tasks.judges.rating import RatingAdapter, RatingSpec
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.admission import Admit
from llmconf.tasks.sampling.equivalence import SameAnswer
from llmconf.tasks.sampling.spec import SamplingSpec

_SOURCE = "the calibration"
_WITH_OPTIONS: dict[str, tuple[type[ChoiceAdapter], type[ChoiceSpec]]] = {
    "choice": (ChoiceAdapter, ChoiceSpec),
    "pairwise": (PairwiseAdapter, PairwiseSpec),
    "rating": (RatingAdapter, RatingSpec),
}
_OF_SAMPLING = ("admit", "equivalence", "judge", "judge_options")
_OF_EXTRACTION = ("schema", "compare")
_OF_EMBEDDING = ("embedder", "embedder_options")


class TierOptions(ChoiceOptions, total=False):
    """What `load` takes for the first tier. An embedder, and the last four, are for every tier that has a use."""

    admit: Admit
    equivalence: SameAnswer
    judge: Model
    judge_options: BackendOptions
    schema: SchemaSource
    compare: Compare


def restore_tiers(
    document: Document, models: Sequence[Model | None], options: TierOptions, later_options: BackendOptions
) -> list[AnyTier]:
    fingerprints = document["fingerprint"]["tiers"]
    if len(models) > len(fingerprints) or (later_options and len(fingerprints) == 1):
        raise InputError(f"This calibration has {len(fingerprints)} tier(s), and a later one is named.")
    first = cast(
        BackendOptions, {name: value for name, value in options.items() if name not in _OF_SAMPLING + _OF_EMBEDDING}
    )
    check_backend_options(first)
    tiers = [
        _tier(
            document,
            at,
            models[at] if at < len(models) else None,
            shared(first) | later_options if at else first,
            options,
        )
        for at in range(len(fingerprints))
    ]
    if (unused := options.keys() & _OF_EMBEDDING) and not any(each.get("embedder") for each in fingerprints):
        raise InputError(f"{min(unused)} would not be used: no tier of this calibration has an embedder.")
    if (unused := options.keys() & _OF_SAMPLING) and not any(isinstance(tier, SamplingTier) for tier in tiers):
        raise InputError(f"{min(unused)} is for sampled answers, and no tier of this calibration samples.")
    if (unused := options.keys() & _OF_EXTRACTION) and not any(isinstance(tier, ExtractionTier) for tier in tiers):
        raise InputError(f"{min(unused)} is for objects, and no tier of this calibration extracts them.")
    return tiers


def _tier(document: Document, at: int, model: Model | None, backend: BackendOptions, options: TierOptions) -> AnyTier:
    fingerprint = document["fingerprint"]["tiers"][at]
    stored = document["tiers"][at]
    if fingerprint["task"] in _WITH_OPTIONS:
        adapter_type, spec_type = _WITH_OPTIONS[fingerprint["task"]]
        beside = options if fingerprint.get("embedder") else TierOptions()
        adapter = adapter_type(
            spec_type.read(fingerprint, _SOURCE),
            model,
            embedder=beside.get("embedder"),
            embedder_options=beside.get("embedder_options"),
            **backend,
        )
        draws = RowDraws(document["seed"], format_1=document["format_version"] == 1)
        tier = ChoiceTier.from_dict(adapter, stored, draws)
        return with_tolerance(tier, stored.get("tolerance"))
    if fingerprint["task"] == "sampling":
        spec = SamplingSpec.read(fingerprint, _SOURCE)
        sampler = Sampler(
            spec,
            model,
            admit=options.get("admit"),
            equivalence=options.get("equivalence"),
            judge=options.get("judge"),
            judge_options=options.get("judge_options"),
            **backend,
        )
        return SamplingTier.from_dict(sampler, stored)
    if fingerprint["task"] == "extraction":
        extractor = Extractor(
            ExtractionSpec.read(fingerprint, _SOURCE),
            model,
            schema=options.get("schema"),
            compare=options.get("compare"),
            **backend,
        )
        return ExtractionTier(extractor, FieldScorer.model_validate(stored["scorer"]))
    return RecordedTier(ConfidenceAdapter(ConfidenceSpec.read(fingerprint, _SOURCE), model, **backend))

"""Data that the `datasets` library loads: public sets by their manifests, any hub id, and saved folders."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypeGuard

from llmconf.data import shipped
from llmconf.data.cells import at_path
from llmconf.errors import InputError

_HUB = re.compile(r"hub:([^:]+)(?::([^:]*))?(?::([^:]*))?")
_SAVED = ("dataset_dict.json", "state.json")
_BLOCK_ROWS = 1024


class Dataset(Protocol):
    """What is used of a `datasets` object, in memory or streamed."""

    features: Mapping[str, Any] | None

    def with_format(self, type: None) -> Self: ...

    def iter(self, batch_size: int) -> Iterator[dict[str, list[Any]]]: ...


def is_dataset(data: object) -> TypeGuard[Dataset]:
    return hasattr(data, "features") and hasattr(data, "with_format")


def rows_named(name: str) -> Iterator[dict[str, object]] | None:
    """The rows of SET[:SPLIT], FOLDER[:SPLIT], hub:ID[:SPLIT] or hub:ID:CONFIG:SPLIT. None for any other name."""
    if hub := _HUB.fullmatch(name):
        config, split = (hub[2], hub[3]) if hub[3] is not None else (None, hub[2])
        return rows_of(_load(name, split, "load_dataset", hub[1], config or None), named_classes=True)
    before, _, after = name.rpartition(":")
    for base, split in ((name, ""), (before, after)):
        if base and any((Path(base).expanduser() / marker).is_file() for marker in _SAVED):
            return rows_of(_load(name, split, "load_from_disk", str(Path(base).expanduser())), named_classes=True)
        if manifest := shipped.manifests().get(base):
            dataset = _load(
                name, None, "load_dataset", manifest["hub"], manifest["config"], split=split or manifest["split"]
            )
            return _mapped(dataset, manifest["columns"], name)
    return None


def rows_of(dataset: Dataset, named_classes: bool = False) -> Iterator[dict[str, object]]:
    """The rows as dicts. A hub set stores a class as a number, and `named_classes` gives its name in its place."""
    names = {column: feature.names for column, feature in (dataset.features or {}).items() if hasattr(feature, "names")}
    for batch in dataset.with_format(None).iter(_BLOCK_ROWS):
        for column in names if named_classes else ():
            batch[column] = [None if code is None or code < 0 else names[column][code] for code in batch[column]]
        yield from (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))


def _load(name: str, part: str | None, loader: str, *arguments: object, **options: object) -> Dataset:
    import datasets

    try:
        loaded = getattr(datasets, loader)(*arguments, **options)
    except Exception as error:  # the network, the hub and the files can each fail in their own way
        raise InputError(f"Cannot load {name}: {error}") from error
    splits: Mapping[str, Dataset] = loaded if isinstance(loaded, Mapping) else {"": loaded}
    if part in splits or (not part and len(splits) == 1):
        return splits[part] if part else next(iter(splits.values()))
    raise InputError(f"{name}: name one of its splits after a colon: {', '.join(splits) or 'it has none'}.")


def _mapped(dataset: Dataset, columns: Mapping[str, object], name: str) -> Iterator[dict[str, object]]:
    for number, row in enumerate(rows_of(dataset, named_classes=True), 1):
        try:
            yield {field: _value(rule, row, dataset.features or {}) for field, rule in columns.items()}
        except (LookupError, ValueError, AttributeError) as error:
            raise InputError(
                f"{name}, row {number}: it is not as the set's manifest describes it ({error})."
            ) from error


def _value(rule: Any, row: Mapping[str, object], features: Mapping[str, Any]) -> Any:
    """A field by its rule, which is a path, or one of the forms that eval_sets/README.md lists."""
    if isinstance(rule, str):
        if rule.partition(".")[0] not in row:
            raise KeyError(rule)
        return at_path(row, rule)
    if "position_of" in rule:
        return _value(rule["in"], row, features).index(_value(rule["position_of"], row, features))
    if "after" in rule:
        return _value(rule["in"], row, features).rpartition(rule["after"])[2].strip()
    return features[rule["classes_of"]].names if "classes_of" in rule else rule["value"]

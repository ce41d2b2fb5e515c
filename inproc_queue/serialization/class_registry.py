"""The classes that a tagged value may be rebuilt as: those that its annotation refers to, and no others.

Stored text selects one of them by a label, which is a checksum of the class's name and of its module's name.
"""

from collections.abc import Collection
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any
from zlib import crc32

from .annotations import CompiledAnnotation, Scope
from .pydantic_types import find_secret_base, get_generic_origin, has_validators
from .records import get_field_keys, is_record
from .secret_names import is_secret_name

_NAME_CHECKSUM_LENGTH = 8
_AMBIGUOUS = "?"
"""Ends the label of a record that its field names do not distinguish from another class of the annotation."""


@lru_cache(maxsize=1024)
def _compute_label(cls: type) -> str:
    return f"{crc32(cls.__name__.encode()):08x}{crc32(f'{cls.__module__}.{cls.__qualname__}'.encode()) & 0xFFFF:04x}"


class ClassRegistry:
    def __init__(self, annotation: Any, scope: Scope, *, include_subclasses: bool) -> None:
        """`include_subclasses` adds the subclasses of the annotation's records that this process has defined."""
        self._annotation, self._scope = annotation, scope
        self._include_subclasses = include_subclasses
        compiled = CompiledAnnotation(annotation, scope)
        self.matches = compiled.matches
        self.classes = frozenset(compiled.classes)
        """Without subclasses, and without classes that are imported under `TYPE_CHECKING`."""
        self.undefined_names = compiled.undefined_names
        self.has_secrets = any(map(find_secret_base, self.classes))
        self.has_validators = any(map(has_validators, filter(is_record, self.classes)))
        self._added_classes: set[type] = set()
        self._labels: dict[type, str] = {}
        self._classes_by_label: dict[str, type] = {}

    def get_label(self, cls: type) -> str | None:
        """Return None if values cannot be rebuilt as `cls`."""
        if cls in self._labels:
            return self._labels[cls]
        may_be_deferred = is_record(cls) or issubclass(cls, Enum)
        classes = self._get_all_classes() if may_be_deferred else self.classes.union(self._added_classes)
        registered_class = cls if cls in classes else get_generic_origin(cls)
        if registered_class not in classes and not (self._include_subclasses and is_record(cls)):
            return None
        if self.find_class(label := _compute_label(registered_class)) is not registered_class:
            return None
        is_ambiguous = is_record(cls) and len(_filter_by_keys(self._get_all_classes(), _get_public_keys(cls))) > 1
        return self._labels.setdefault(cls, label + _AMBIGUOUS * is_ambiguous)

    def find_class(self, label: str) -> Any:
        """Return the class with this label, or else the only one with the same name, or else None."""
        if label not in self._classes_by_label:
            cls = _find_by_label(self.classes, label) or _find_by_label(self._get_all_classes(), label)
            if (cls := cls or self._add_subclass(label)) is None:
                return None
            self._classes_by_label[label] = cls
        return self._classes_by_label[label]

    def find_renamed_record(self, label: str, keys: Collection[str]) -> Any:
        """Return the only record class that has fields for all of `keys`, or None."""
        candidates = [] if label.endswith(_AMBIGUOUS) else _filter_by_keys(self._get_all_classes(), keys)
        return candidates[0] if len(candidates) == 1 else None

    @cached_property
    def omitted_field_names(self) -> frozenset[str]:
        """The names that plain JSON replaces: with positions in a named tuple, and with aliases in a model.

        An alias that is itself named like a secret is masked, so its field is not included.
        """
        names = {name for cls in self.classes if issubclass(cls, tuple) for name in getattr(cls, "_fields", ())}
        for cls in filter(is_record, self.classes):
            names.update(name for name, key in get_field_keys(cls).items() if not is_secret_name(key) and key != name)
        return frozenset(names)

    def _get_all_classes(self) -> frozenset[type]:
        return self.classes.union(self._deferred_classes, self._added_classes)

    @cached_property
    def _deferred_classes(self) -> frozenset[type]:
        """Runs imports that are under `TYPE_CHECKING`, so it is read only for a value that may need one."""
        if not self.undefined_names:
            return frozenset()
        from .deferred_imports import import_deferred_name

        compiled = CompiledAnnotation(self._annotation, self._scope, import_deferred_name)
        self.undefined_names = compiled.undefined_names
        return frozenset(compiled.classes)

    def _add_subclass(self, label: str) -> type | None:
        if not self._include_subclasses:
            return None
        subclasses, pending = set(), list(filter(is_record, self._get_all_classes()))
        while pending:
            direct_subclasses: list[type] = type.__subclasses__(pending.pop())
            pending += direct_subclasses
            subclasses.update(direct_subclasses)
        if cls := _find_by_label(subclasses, label):
            self._added_classes.update(CompiledAnnotation(cls, {}).classes)
        return cls


def _find_by_label(classes: Collection[type], label: str) -> type | None:
    candidates = [cls for cls in classes if _compute_label(cls).startswith(label[:_NAME_CHECKSUM_LENGTH])]
    if len(candidates) > 1:
        candidates = [cls for cls in candidates if label.startswith(_compute_label(cls))]
    return candidates[0] if len(candidates) == 1 else None


def _get_public_keys(cls: Any) -> set[str]:
    model_fields = getattr(cls, "model_fields", {})
    return {key for name, key in get_field_keys(cls).items() if not getattr(model_fields.get(name), "exclude", False)}


def _filter_by_keys(classes: Collection[type], keys: Collection[str]) -> list[type]:
    return [cls for cls in classes if is_record(cls) and _get_public_keys(cls).issuperset(keys)]

"""Compiles an annotation to a predicate, and collects the classes that it refers to."""

import sys
import typing
from collections import abc, deque
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from ..anatomy import is_pydantic
from .pydantic_types import get_generic_origin, is_constraint_class
from .records import get_field_keys, is_record

Scope = dict[str, Any]
Predicate = Callable[[Any, bool], bool]
"""Takes a value, and whether to check the fields of pydantic models, whose validators may return any type."""

_ACCEPTED_TYPES: dict[type, tuple[type, ...]] = {
    float: (float, int),
    complex: (complex, float, int),
    bytes: (bytes, bytearray),
}
_QUALIFIERS = (typing.Required, typing.NotRequired, typing.Final)


def _accept_any(value: Any, check_models: bool) -> bool:
    return True


class CompiledAnnotation:
    def __init__(self, annotation: Any, scope: Scope, resolve_name: Callable[[str, Scope], Any] | None = None) -> None:
        """A name that `scope` does not define is looked up with `resolve_name`, or else counts as `Any`."""
        self.classes: dict[type, dict[str, Predicate]] = {}
        """Each class in the annotation or in the fields of such a class, with the predicates of its own fields."""
        self.undefined_names: set[str] = set()
        self._resolve_name = resolve_name
        self._aliases: dict[object, Predicate] = {}
        self._scopes: list[Scope] = []
        """Keeps the scopes alive whose ids are in the keys of `_aliases`."""
        self.matches = self._compile(annotation, scope)

    def _compile(self, annotation: Any, scope: Scope) -> Predicate:
        if isinstance(annotation, str | ForwardRef):
            source = annotation if isinstance(annotation, str) else annotation.__forward_arg__
            return self._compile_alias((source, id(scope)), lambda: self._evaluate(source, scope), scope)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Literal:
            for literal in arguments:
                self._compile(type(literal), scope)
            return lambda value, _: any(type(value) is type(literal) and value == literal for literal in arguments)
        if origin is Annotated:
            return _add_constraints(self._compile(arguments[0], scope), arguments[1:])
        if origin in _QUALIFIERS:
            return self._compile(arguments[0], scope)
        predicates = [self._compile(argument, scope) for argument in arguments]
        if origin in (Union, UnionType):
            return lambda value, check_models: any(matches(value, check_models) for matches in predicates)
        target: Any = NoneType if annotation is None else origin or annotation
        if type(target).__name__ == "TypeAliasType":
            return self._compile_alias(target, lambda: target.__value__, _get_module_scope(target))
        if isinstance(target, typing.NewType):
            return self._compile(target.__supertype__, scope)
        if isinstance(target, TypeVar):
            for bound in (target.__bound__, *target.__constraints__):
                self._compile(bound, scope)
        if target is Any or not isinstance(target, type):
            return _accept_any
        is_instance = self._compile_class(target)
        has_matching_items = _compile_items(target, arguments, predicates)
        return lambda value, check_models: is_instance(value, check_models) and has_matching_items(value, check_models)

    def _compile_alias(self, key: object, evaluate: Callable[[], Any], scope: Scope) -> Predicate:
        """An alias may refer to itself, so its predicate is looked up when it is called."""
        if key not in self._aliases:
            self._aliases[key] = _accept_any
            self._scopes.append(scope)
            try:
                annotation = evaluate()
            except Exception:  # It is valid only for a type checker.
                annotation = Any
            self._aliases[key] = self._compile(annotation, scope)
        return lambda value, check_models: self._aliases[key](value, check_models)

    def _evaluate(self, source: str, scope: Scope) -> Any:
        resolved_names: Scope = {}
        while True:
            try:
                return eval(source, scope, resolved_names)
            except NameError as error:
                if not error.name or error.name in resolved_names:
                    raise
                resolved_names[error.name] = self._resolve_name(error.name, scope) if self._resolve_name else Any
                if resolved_names[error.name] is Any:
                    self.undefined_names.add(error.name)

    def _compile_class(self, cls: Any) -> Predicate:
        is_typed_dict = issubclass(cls, dict) and hasattr(cls, "__required_keys__")
        if cls not in self.classes:
            self.classes[cls] = {}
            if is_typed_dict or is_record(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
                self.classes[cls].update(self._compile_fields(cls))
        fields = self.classes[cls]
        if is_typed_dict:
            required_keys = _get_required_keys(cls)
            return lambda value, check_models: (
                isinstance(value, dict)
                and required_keys <= value.keys()
                and all(fields.get(key, _accept_any)(item, check_models) for key, item in value.items())
            )
        is_static_protocol = getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False)
        if is_static_protocol or is_constraint_class(cls):
            return _accept_any
        accepted_types = _ACCEPTED_TYPES.get(cls) or get_generic_origin(cls)
        return lambda value, check_models: (
            isinstance(value, accepted_types) and self._has_matching_fields(value, check_models)
        )

    def _has_matching_fields(self, value: Any, check_models: bool) -> bool:
        fields = self.classes.get(type(value))
        if not fields or (not check_models and hasattr(value, "__pydantic_validator__")):
            return True
        return all(matches(getattr(value, name), check_models) for name, matches in fields.items())

    def _compile_fields(self, cls: Any) -> dict[str, Predicate]:
        predicates = {}
        for base in reversed(cls.__mro__):
            if base.__module__.partition(".")[0] not in ("builtins", "typing", "pydantic", "msgspec"):
                scope = {**vars(base), **_get_module_scope(base), base.__name__: base}
                for name, annotation in _get_own_annotations(base).items():
                    predicates[name] = self._compile(annotation, scope)
        if is_pydantic(cls):  # pydantic has substituted type parameters, and resolved names that are local.
            predicates |= {name: self._compile(field.annotation, {}) for name, field in cls.model_fields.items()}
            self._compile(get_generic_origin(cls), {})
        names = get_field_keys(cls) if is_record(cls) else getattr(cls, "_fields", predicates)
        return {name: predicates[name] for name in names if name in predicates}


def _compile_items(cls: type, arguments: tuple[Any, ...], predicates: list[Predicate]) -> Predicate:
    if not arguments or cls.__module__ not in ("builtins", "collections", "collections.abc"):
        return _accept_any
    if cls is tuple and arguments[-1] is not Ellipsis:
        return lambda value, check_models: (
            len(value) == len(predicates)
            and all(matches(item, check_models) for matches, item in zip(predicates, value, strict=True))
        )
    key_matches, item_matches, *_ = *predicates, _accept_any
    if issubclass(cls, abc.Mapping):
        return lambda value, check_models: all(
            key_matches(key, check_models) and item_matches(item, check_models) for key, item in value.items()
        )
    return lambda value, check_models: (
        not isinstance(value, list | tuple | set | frozenset | deque)
        or all(key_matches(item, check_models) for item in value)
    )


def _add_constraints(matches: Predicate, metadata: tuple[Any, ...]) -> Predicate:
    constraints = [item for item in metadata if isinstance(item, msgspec.Meta)]

    def matches_constraints(value: Any, check_models: bool) -> bool:
        try:
            msgspec.convert(value, Annotated[type(value), *constraints])
        except msgspec.ValidationError:
            return False
        except TypeError:  # msgspec does not apply these constraints to this type.
            pass
        return matches(value, check_models)

    return matches_constraints if constraints else matches


def _get_required_keys(typed_dict: Any) -> set[str]:
    """`__required_keys__` overlooks a `NotRequired` that is written in a string annotation."""
    annotations = _get_own_annotations(typed_dict)
    return {key for key in typed_dict.__required_keys__ if "NotRequired[" not in repr(annotations.get(key))}


def _get_own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return dict(vars(cls).get("__annotations__", {}))


def _get_module_scope(definition: Any) -> Scope:
    module = sys.modules.get(definition.__module__)
    return vars(module) if module else {}

"""Converts one value to stored text and back. Stored text never names code: only annotations supply classes.

A value is stored as plain JSON if its annotation rebuilds it from that, and otherwise as tagged JSON after a marker.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from math import isfinite
from pathlib import PurePath
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

import msgspec

from . import models
from .anatomy import is_pydantic
from .fidelity import Unfit, demand_same, has_zone_rules, survey, too_large
from .serialization.markers import CHECKED, UNCHECKED, split_marker
from .serialization.plain_json import REVEALING_READER

if TYPE_CHECKING:
    from .serialization.class_registry import ClassRegistry

_MISMATCH_REMEDY = "convert it, or correct the annotation"
_SCALARS = frozenset({str, int, bool, NoneType})
_ZONED = re.compile(rb'"(\d{4}-[\d\-T:.+]+)\[([\w/+-]+)\]"')


class AnnotationMismatch(Unfit):
    """The value could be stored, but its annotation does not allow it."""


def _to_plain(value: Any) -> Any:
    if is_pydantic(type(value)):
        return models.dump(value)
    if isinstance(value, PurePath):
        return str(value)
    from .serialization.builtin_values import NOT_CONVERTIBLE, convert_to_builtin

    builtin_value = convert_to_builtin(value)
    is_container = isinstance(builtin_value, list | tuple | dict | set | frozenset)  # `survey` has not measured it.
    if builtin_value is NOT_CONVERTIBLE or is_container or type(builtin_value) is type(value):
        raise Unfit(f"holds a value of type {type(value).__name__}, which cannot be stored as JSON")
    return builtin_value


def _from_plain(kind: Any, value: Any) -> Any:
    if is_pydantic(kind):
        return models.load(kind, value)
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    from .serialization.pydantic_types import get_type_adapter, has_core_schema

    if has_core_schema(kind):
        return get_type_adapter(kind).validate_json(msgspec.json.encode(value))
    return value  # msgspec checks that it is an instance, as for a protocol or an abstract class.


encode = msgspec.json.Encoder(enc_hook=_to_plain).encode


class Codec:
    def __init__(
        self,
        annotation: Any = Any,
        scope: dict[str, Any] | None = None,
        *,
        unresolved_annotation: Any = None,
        is_result: bool = False,
    ) -> None:
        """`unresolved_annotation` has names that `scope` lacks: it supplies classes, but checks nothing.

        With `is_result`, a value is stored even if it does not match `annotation` or is a subclass of its records.
        """
        self._annotation = annotation
        self._declared_annotation = annotation if unresolved_annotation is None else unresolved_annotation
        self._scope = scope or {}
        self._is_result = is_result
        try:
            annotation = _admit_ints(annotation)
            decoder = msgspec.json.Decoder(annotation, dec_hook=_from_plain)
        except (TypeError, NameError):  # Such as `str | UUID`, which plain JSON cannot distinguish.
            annotation, decoder = Any, msgspec.json.Decoder()
        self._decode = decoder.decode
        self.untyped = annotation is Any
        """Plain JSON is decoded without an annotation."""
        options = _get_union_members(annotation)
        self.exact = frozenset(kind for kind in _SCALARS if self.untyped or kind in options)
        """The types whose values need no check."""
        self._accepts_float = self.untyped or float in options
        self.scalar = annotation if all(kind in (*_SCALARS, float) for kind in options) else None
        """The annotation, if it admits nothing but JSON's own scalars."""

    @cached_property
    def registry(self) -> ClassRegistry:
        from .serialization.class_registry import ClassRegistry

        return ClassRegistry(self._declared_annotation, self._scope, include_subclasses=self._is_result)

    def encode(self, value: Any, limit: int) -> bytes:
        """Return at most `limit` bytes from which `decode` rebuilds an equal value, or raise Unfit."""
        try:
            is_plain_scalar = type(value) in self.exact or (
                type(value) is float and self._accepts_float and isfinite(value)
            )
            if is_plain_scalar or (survey(value, limit) and self.untyped):
                text = encode(value)
            elif self._annotation is Any and (tag := _get_scalar_tuple_tag(value)):
                text = CHECKED.encode() + encode({tag: [value]})
            else:
                text = self._encode_checked(value, limit)
        except Unfit:
            raise
        except UnicodeEncodeError:
            raise Unfit(
                "contains lone surrogates, which UTF-8 cannot encode; convert the string to bytes with "
                '`.encode(errors="surrogatepass")`'
            ) from None
        except Exception as error:  # Properties, constructors and `__eq__` are application code.
            raise Unfit(f"cannot be stored: {_describe_encoding_error(error)}") from None
        if len(text) > limit:
            raise too_large(limit)
        return text

    def decode(self, text: Any) -> Any:
        """Rebuild a value from the output of `encode`, or from any JSON that matches the annotation; or raise Unfit."""
        try:
            return self._decode(text)
        except Exception as error:  # Validators are application code. A marker is a syntax error.
            plain_error = error
        marker, json_text = split_marker(text if isinstance(text, str) else bytes(text).decode(errors="replace"))
        try:
            if marker:
                return self._decode_tagged(marker, json_text)
            if zoned := _ZONED.fullmatch(json_text.encode()):
                from zoneinfo import ZoneInfo

                return self._decode(b'"%s"' % zoned[1]).astimezone(ZoneInfo(zoned[2].decode()))
        except Unfit:
            raise
        except Exception as error:
            plain_error = error
        from .serialization.error_messages import describe_error

        problem = "is not valid JSON" if type(plain_error) is msgspec.DecodeError else "does not fit its annotation"
        raise AnnotationMismatch(f"{problem}: {describe_error(plain_error, json_text)}")

    def convert_json(self, data: Any) -> Any:
        """Convert JSON data from an operator to the annotated type: for a union, to the first member that fits."""
        try:
            if self.untyped and not self._matches(data, check_models=False):
                raise AnnotationMismatch("does not fit any type of its annotation")
            return self.decode(encode(data))
        except AnnotationMismatch:
            with suppress(Unfit, ValueError):
                return self._convert_json_parts(data)
            raise

    def _convert_json_parts(self, data: Any) -> Any:
        """Convert what msgspec cannot: unions of several classes, also in containers, and types like `EmailStr`."""
        from .serialization.pydantic_types import get_type_adapter, is_constraint_class

        if type(self._annotation).__name__ == "TypeAliasType":
            return Codec(self._annotation.__value__, self._scope).convert_json(data)
        origin = get_origin(self._annotation)
        if is_constraint_class(self._annotation):
            return get_type_adapter(self._annotation).validate_json(encode(data))
        if origin in (list, Sequence) and type(data) is list:
            (item_codec,) = self._part_codecs
            return list(map(item_codec.convert_json, data))
        if origin in (dict, Mapping) and type(data) is dict:
            key_codec, item_codec = self._part_codecs
            return {key_codec.convert_json(key): item_codec.convert_json(item) for key, item in data.items()}
        if origin in (Union, UnionType, Annotated):
            for codec in self._part_codecs:
                with suppress(Unfit):
                    value = codec.convert_json(data)
                    if self._matches(value, check_models=False):  # `Annotated` may add constraints.
                        return value
        raise AnnotationMismatch

    @cached_property
    def _part_codecs(self) -> list[Codec]:
        arguments = get_args(self._annotation)
        is_annotated = get_origin(self._annotation) is Annotated
        return [Codec(argument, self._scope) for argument in (arguments[:1] if is_annotated else arguments)]

    def _encode_checked(self, value: Any, limit: int) -> bytes:
        registry = self.registry
        # Plain JSON would not mark a secret, and decoding it would run a model's validators a second time.
        prefers_tags = self.untyped or registry.has_secrets or registry.has_validators
        if not prefers_tags:
            with suppress(Exception):
                return self._encode_plain(value, limit, is_equality_required=True)
        try:
            return self._encode_tagged(value, limit, allows_mismatch=False)
        except Unfit as tagged_error:
            error = tagged_error
        is_mismatch = isinstance(error, AnnotationMismatch)
        if is_mismatch and type(value) is tuple:  # A `list` annotation converts the tuple, but not its items.
            with suppress(Unfit):
                return self._encode_tagged(list(value), limit, allows_mismatch=False)
        # A nested `list` annotation converts a tuple, and a model's serializers may support a value that tags do not.
        if not registry.has_secrets:
            try:
                return self._encode_plain(value, limit, is_equality_required=not is_mismatch)
            except Exception as plain_error:
                if (
                    not prefers_tags
                    and isinstance(plain_error, AnnotationMismatch)
                    and type(error) is AnnotationMismatch
                ):
                    error = plain_error  # Its message has the path of the mismatch.
        if self._is_result and is_mismatch:
            return self._encode_tagged(value, limit, allows_mismatch=True)
        raise error

    def _encode_plain(self, value: Any, limit: int, *, is_equality_required: bool) -> bytes:
        """Without `is_equality_required`, a tuple may be decoded as a list."""
        text = encode(value)
        if len(text) > limit:
            raise too_large(limit)
        if type(value) is datetime and has_zone_rules(value) and hasattr(value.tzinfo, "key"):
            text = encode(f"{value.isoformat()}[{value.tzinfo}]")  # RFC 9557
        try:
            demand_same(value, decoded_value := self.decode(text))
            if is_equality_required and decoded_value != value:
                raise Unfit("would not arrive unchanged")
        except Unfit as error:
            raise AnnotationMismatch(f"{error}; {_MISMATCH_REMEDY}") from None
        return text

    def _encode_tagged(self, value: Any, limit: int, *, allows_mismatch: bool) -> bytes:
        from .serialization.tagged_encoder import TaggedEncoder

        json_text = encode(TaggedEncoder(self.registry, limit, is_result=self._is_result).encode(value))
        if len(json_text) >= limit:
            raise too_large(limit)
        decoded_value = self.decode(UNCHECKED + json_text.decode())
        if self._matches(decoded_value, check_models=True):
            return CHECKED.encode() + json_text
        if allows_mismatch or self._matches(decoded_value, check_models=False):
            return UNCHECKED.encode() + json_text
        raise self._make_mismatch_error(value)

    def _decode_tagged(self, marker: str, json_text: str) -> Any:
        from .serialization.tagged_decoder import TaggedDecoder

        data = msgspec.json.decode(json_text)
        decoder = TaggedDecoder(self.registry, is_annotated=self._declared_annotation is not Any)
        value = decoder.decode(data)
        if marker == UNCHECKED or self._matches(value, check_models=True):
            return value
        # The enqueuer had another annotation, or none. This one may still accept the value's plain JSON.
        if self.untyped or (decoder.has_records and self.registry.has_validators):
            raise self._make_mismatch_error(value)
        return self.decode(encode(REVEALING_READER.remove_tags(data)))

    def _matches(self, value: Any, *, check_models: bool) -> bool:
        return self._annotation is Any or self.registry.matches(value, check_models)

    def _make_mismatch_error(self, value: Any) -> AnnotationMismatch:
        expected = self._annotation.__name__ if isinstance(self._annotation, type) else self._annotation
        return AnnotationMismatch(
            f"does not fit its annotation: the {type(value).__name__} or its content does not match `{expected}`; "
            + _MISMATCH_REMEDY
        )


def _get_scalar_tuple_tag(value: Any) -> str | None:
    """Return the only tag that a tuple of JSON scalars needs, or a list of such tuples; otherwise None."""
    if type(value) is tuple:
        tag, items = "$tuple", value
    elif type(value) is list and set(map(type, value)) == {tuple}:
        tag, items = "$tuples", tuple(chain.from_iterable(value))
    else:
        return None
    item_types = set(map(type, items))
    is_finite = float not in item_types or all(isfinite(item) for item in items if type(item) is float)
    return tag if is_finite and item_types - {float} <= _SCALARS else None


def _describe_encoding_error(error: Exception) -> str:
    """Omit the message of an exception from application code, which may quote the value."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if traceback and not traceback.tb_frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        return f"{traceback.tb_frame.f_code.co_qualname} raised {type(error).__name__}"
    return f"{type(error).__name__}: {error}"


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _admit_ints(annotation: Any) -> Any:
    """An int is a valid `float` to a type checker, and should arrive as the int that it was."""
    if annotation is float:
        return int | float
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return Union[tuple(map(_admit_ints, arguments))]  # noqa: UP007
    if origin in (list, dict, tuple, set, frozenset) and arguments:
        return origin[tuple(map(_admit_ints, arguments))]
    return NoneType if annotation is None else annotation


PLAIN = Codec()


stored_text: Callable[[msgspec.Raw], str | None] = msgspec.json.Decoder(str | None).decode
"""The text of a column that the store handed over undecoded."""

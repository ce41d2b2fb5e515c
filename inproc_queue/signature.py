"""A task's parameters and result, as they are checked, stored and rebuilt."""

import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from itertools import takewhile
from types import GenericAlias, SimpleNamespace
from typing import Any, Optional, get_args, get_type_hints

import msgspec

from .codec import PLAIN, AnnotationMismatch, Codec, encode
from .errors import ArgumentError
from .fidelity import Unfit
from .serialization.binding import POSITIONAL_KINDS, BindingError, bind_by_name
from .serialization.secret_names import is_secret_name
from .serialization.stored_arguments import VARIADIC, RawArguments, join_arguments, parse_arguments, split_arguments
from .serialization.stored_arguments import Arguments as Arguments

_DECORATOR_REMEDY = (
    "; if a decorator supplies arguments, set its wrapper's `__signature__` to the parameters that callers pass"
)


def inspect_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Python 3.14 evaluates annotations when asked for a signature, and some exist for the type checker only."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Signature:
    def __init__(self, task: str, function: Callable[..., Any], *, per_item: bool = False) -> None:
        """With `per_item`, the function takes and returns lists, and each job stands for one item."""
        self._task = task
        self._signature = inspect_signature(function)
        self._per_item = per_item
        self._is_decorated = hasattr(function, "__wrapped__") and not hasattr(function, "__signature__")
        scope = _scope(function)

        def make_codec(annotation: Any, *, optional: bool = False, is_result: bool = False) -> Codec:
            try:
                resolved = _resolve(annotation, scope)
            except (NameError, AttributeError, TypeError, SyntaxError):  # It is for the type checker only.
                return Codec(Any, scope, unresolved_annotation=annotation, is_result=is_result)
            if per_item:
                resolved = _item_type(resolved)
            elif optional and resolved is not Any:
                resolved = Optional[resolved]  # noqa: UP045
            return Codec(resolved, scope, is_result=is_result)

        parameters = self._signature.parameters.values()
        self._codecs = {p.name: make_codec(p.annotation, optional=p.default is None) for p in parameters}
        self.positional_names = [p.name for p in parameters if p.kind in POSITIONAL_KINDS]
        self.variadic_name = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        self._by_position = [self._codecs[name] for name in self.positional_names]
        self._by_name = {
            p.name: self._codecs[p.name] for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self._more_positional = self._codecs.get(self.variadic_name, PLAIN)
        self._more_named = next((self._codecs[p.name] for p in parameters if p.kind is p.VAR_KEYWORD), PLAIN)
        # `(*args, **kwargs)`, as of `jobs.remote`, forwards to parameters whose names are unknown here.
        is_forwarder = [p.kind for p in parameters] == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]
        self._stores_names = not (per_item or is_forwarder)
        self._current_names = {self._join_names(count) for count in range(1 if per_item else len(parameters) + 1)}
        """The stored `names` with which positional arguments need no rebinding."""
        self._leading_scalars = len(list(takewhile(lambda codec: codec.scalar, self._by_position)))
        self._untyped = all(codec.untyped for codec in self._codecs.values())
        self._single_pass_decoder: Callable[[Any], Any] | None = parse_arguments if self._untyped else None
        self._shapes: dict[object, tuple[list[tuple[str, Codec]], str]] = {}
        self.result = make_codec(self._signature.return_annotation, is_result=True)

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> str:
        shape = (len(args), *kwargs) if kwargs else len(args)
        slots, names = self._shapes.get(shape) or self._check_shape(shape, args, kwargs)
        values = (*args, *kwargs.values()) if kwargs else args
        for value, (_, codec) in zip(values, slots):  # noqa: B905 (the shape has settled the lengths)
            if type(value) not in codec.exact:
                break
        else:
            try:
                if len(text := encode((args, kwargs, names) if names else (args, kwargs))) <= limit:
                    return text.decode()
            except (TypeError, ValueError, OverflowError):
                pass  # The loop below names the argument.
        texts, remaining_size = [], limit
        for value, (name, codec) in zip(values, slots, strict=True):
            try:
                texts.append(text := codec.encode(value, limit))
                if (remaining_size := remaining_size - len(text)) < 0:
                    raise Unfit(f"takes the arguments past the limit of {limit:,} bytes")
            except Unfit as error:
                raise self._make_argument_error(name, value, error) from None
        return encode(join_arguments(texts, kwargs, names)).decode()

    def decode(self, text: Any) -> Arguments:
        """Return the call to make. Raises ValueError or `msgspec.DecodeError` if `text` does not fit the signature."""
        if self._single_pass_decoder:
            try:
                stored = self._single_pass_decoder(text)
            except msgspec.ValidationError:
                pass
            else:
                if not stored.markers and stored.names in self._current_names:
                    if self._untyped or not stored.kwargs:
                        return stored.args, stored.kwargs
                    return stored.args, self._convert_keywords(Codec.decode, stored.kwargs)
        stored = split_arguments(text)
        args, kwargs = stored.get_texts()
        if self._per_item:  # An item has no name. Only a job from before the task became a batch task has `names`.
            if stored.names and len(args) + len(kwargs) > 1:
                raise BindingError("the job has several arguments, and a batch task takes one item")
        elif stored.names not in self._current_names:
            args, kwargs = bind_by_name(self._signature, stored.get_names(), args, kwargs)
            return self._convert_positional(_decode_or_default, args), self._convert_keywords(Codec.decode, kwargs)
        if len(args) <= self._leading_scalars and not self._untyped:  # The next call probably has the same shape.
            self._single_pass_decoder = _scalar_decoder(*[codec.scalar for codec in self._by_position[: len(args)]])
        return self._convert_positional(Codec.decode, args), kwargs and self._convert_keywords(Codec.decode, kwargs)

    def convert_json(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        """Convert JSON data from an operator to the annotated types. Raises ValueError."""
        return self._convert_positional(Codec.convert_json, args), self._convert_keywords(Codec.convert_json, kwargs)

    def check_stored_call(self, text: Any) -> None:
        """Raise what `decode` does, or TypeError if the task could not be called with the stored arguments."""
        args, kwargs = self.decode(text)
        if self._per_item:  # The worker passes the item by position, however it was enqueued.
            args, kwargs = [*args, *kwargs.values()], {}
        self._signature.bind(*args, **kwargs)

    def has_secret_annotation(self, name: str) -> bool:
        """Whether the parameter that receives the argument `name` is annotated with a pydantic secret, at any depth."""
        codec = self._codecs.get(name, self._more_named)
        return not codec.scalar and codec.registry.has_secrets

    def get_omitted_field_names(self, name: str) -> frozenset[str]:
        """Return the field names in the annotation of the argument `name` that its plain JSON does not contain."""
        codec = self._codecs.get(name, self._more_named)
        return frozenset() if codec.scalar else codec.registry.omitted_field_names

    def _convert_positional(self, convert: Callable[[Codec, Any], Any], args: list[Any]) -> list[Any]:
        codecs = self._by_position
        if len(args) > len(codecs):
            codecs = codecs + [self._more_positional] * (len(args) - len(codecs))
        values = []
        try:
            for codec, value in zip(codecs, args):  # noqa: B905 (parameters with defaults may have no value)
                values.append(convert(codec, value))
        except Unfit as error:
            raise ValueError(f"argument {self._get_positional_name(len(values))!r} {error}") from None
        return values

    def _convert_keywords(self, convert: Callable[[Codec, Any], Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        values = {}
        try:
            for name, value in kwargs.items():
                values[name] = convert(self._by_name.get(name, self._more_named), value)
        except Unfit as error:
            raise ValueError(f"argument {name!r} {error}") from None
        return values

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument under its parameter's name, defaults included."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        for parameter in self._signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                named.update(named.pop(parameter.name))
        return named

    def _check_shape(
        self, shape: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[tuple[str, Codec]], str]:
        """Return the name and codec of each argument, and the `names` to store."""
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            unknown = [name for name in kwargs if name not in self._codecs and "unexpected" not in str(error)]
            also = f" (it has no parameter {unknown[0]!r})" if unknown else ""
            remedy = _DECORATOR_REMEDY if self._is_decorated else ""
            raise ArgumentError(f"{self._task}: {error}{also}{remedy}") from None
        positional_names = map(self._get_positional_name, range(len(args)))
        slots = [(name, self._codecs.get(name, self._more_positional)) for name in positional_names]
        slots += [(name, self._by_name.get(name, self._more_named)) for name in kwargs]
        names = self._join_names(len(args)) if self._stores_names else ""
        if len(self._shapes) < 100:
            self._shapes[shape] = slots, names
        return slots, names

    def _get_positional_name(self, index: int) -> str:
        return self.positional_names[index] if index < len(self.positional_names) else f"#{index + 1}"

    def _join_names(self, positional_count: int) -> str:
        return ",".join([*self.positional_names, *([VARIADIC] if self.variadic_name else [])][:positional_count])

    def _make_argument_error(self, name: str, value: Any, error: Unfit) -> ArgumentError:
        is_secret = is_secret_name(self.variadic_name if name.startswith("#") else name)
        problem = (
            re.sub(r"^at .*\]\S* (?=is |has |would )", "", str(error)) if is_secret else error
        )  # Paths quote keys.
        message = f"{self._task}: argument {name!r} {problem}"
        if isinstance(error, AnnotationMismatch):
            if not is_secret and type(value) is str and re.fullmatch(r"[\w .-]{1,40}", value):  # A misspelled choice.
                message = message.replace("Invalid enum value;", f"Invalid enum value {value!r};")
            if self._is_decorated:
                message += _DECORATOR_REMEDY
        return ArgumentError(message)


def _decode_or_default(codec: Codec, text: Any) -> Any:
    return text.default if isinstance(text, Parameter) else codec.decode(text)


@functools.cache
def _scalar_decoder(*kinds: Any) -> Callable[[Any], Any]:
    fields = [("args", GenericAlias(tuple, kinds))]
    return msgspec.json.Decoder(msgspec.defstruct("ScalarArguments", fields, bases=(RawArguments,))).decode


def _scope(function: Any) -> dict[str, Any]:
    """The names that its annotations can use."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _scope(function.func)
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(function, "__globals__", vars(module) if module else {})


def _resolve(annotation: Any, scope: dict[str, Any]) -> Any:
    if annotation is Parameter.empty or annotation is object:
        return Any
    return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), scope, include_extras=True)["it"]


def _item_type(annotation: Any) -> Any:
    """The `T` of `list[T]`, `list[T | Exception]` or `list[T] | None`."""
    arguments = [argument for argument in get_args(annotation) if argument is not type(None)]
    if type(None) in get_args(annotation):
        return _item_type(arguments[0])
    if not arguments:
        return Any
    item = arguments[0]
    if any(isinstance(option, type) and issubclass(option, BaseException) for option in get_args(item)):
        kept = [o for o in get_args(item) if not (isinstance(o, type) and issubclass(o, BaseException))]
        return functools.reduce(operator.or_, kept) if kept else Any
    return item

"""The tasks that a queue knows, and the rules that hold between them."""

from collections.abc import Callable

from .definition import Definition
from .errors import ConfigError


class Catalog(dict[str, Definition]):
    """By name and by alias."""

    def __init__(self) -> None:
        self._visitors: list[Callable[[Definition], None]] = []

    def add(self, definition: Definition) -> Definition:
        names = [definition.name, *definition.aliases]
        for name in names:
            if (other := self.get(name)) and not other.yields_to(definition):
                raise ConfigError(
                    f"two tasks are named {name!r}: {other.origin} and {definition.origin}; give one another name="
                )
        if rate := definition.rules.rate:
            for other in self.values():  # They share one log of starts, which the shorter would trim.
                theirs = other.rules.rate
                if other.name != definition.name and theirs and theirs.name == rate.name and theirs.per != rate.per:
                    raise ConfigError(f"{other.name} and {definition.name} share a rate, so they need the same per=")
        for visit in self._visitors:
            visit(definition)
        self.update(dict.fromkeys(names, definition))
        return definition

    def add_remote(self, definition: Definition, *, has_options: bool) -> Definition:
        """Without options, a name that is already known means that task."""
        known = self.get(definition.name)
        if known and not has_options:
            return known
        if known and not known.remote:
            raise ConfigError(f"{definition.name!r} is a task of this queue, so it cannot also be a remote one")
        self[definition.name] = definition
        return definition

    def local(self) -> list[Definition]:
        """Each task that runs here, once."""
        return [task for task in dict.fromkeys(list(self.values())) if not task.remote]

    def modules(self) -> list[str]:
        """The modules that define the local tasks."""
        return list(dict.fromkeys(task.function.__module__ for task in self.local()))

    def visit_all(self, visit: Callable[[Definition], None]) -> None:
        """Call `visit` with each local task, now and as more are added."""
        self._visitors.append(visit)
        for task in self.local():
            visit(task)

"""Resolves a name that a module imports under `if TYPE_CHECKING:`."""

import ast
import linecache
from typing import Any


def import_deferred_name(name: str, scope: dict[str, Any]) -> Any:
    """Run the import that binds `name` in the module whose globals are `scope`. Return `Any` if there is none."""
    namespace = {key: scope.get(key) for key in ("__name__", "__package__", "__spec__")}
    source = "".join(linecache.getlines(scope.get("__file__") or "", scope))
    for block in ast.parse(source).body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    _run_import(statement, name, namespace)
    return namespace.get(name, Any)


def _run_import(statement: ast.Import | ast.ImportFrom, name: str, namespace: dict[str, Any]) -> None:
    statement.names = [alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) == name]
    if statement.names:
        try:
            exec(ast.unparse(statement), namespace)
        except ImportError:  # The name exists only in type stubs.
            return

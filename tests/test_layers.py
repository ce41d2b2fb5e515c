"""Imports point one way: the ways in, then the runtime, then what an app touches, then the store."""

import ast
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "inproc_queue"
STORE, APP, RUNTIME, MANAGE, WAYS_IN = range(5)
LAYERS = {"store": STORE, "runtime": RUNTIME, "manage": MANAGE}
LAYERS |= dict.fromkeys(["cli", "dashboard", "integrations", "testing", "__main__"], WAYS_IN)
LAYERS |= dict.fromkeys(["checks", "errors", "native", "timing", "cron", "time_zones"], STORE)
EXCEPTIONS = {
    ("inproc_queue.queue", "runtime"),  # `jobs.running()` imports it when called.
    ("inproc_queue.errors", "job"),  # For an annotation only.
}


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_layer_above_its_own():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for name in imports(path, ".".join(parts[:-1])):
            if name.startswith("inproc_queue."):
                target = name.split(".")[1]
                if LAYERS.get(target, APP) > LAYERS.get(parts[1], APP):
                    upward.add((".".join(parts), target))
    assert upward == EXCEPTIONS

"""The jobs around one job in its flow, nearest first."""

from collections import deque

from msgspec import Struct

from ..store import browsing, flows
from ..store.records import State
from ..store.session import Session
from .console import Console

MOST_JOBS = 30
MOST_NEIGHBOURS = 8


class Node(Struct):
    id: str
    task: str
    state: State


class Flow(Struct):
    jobs: list[Node]
    edges: list[tuple[str, str]]
    """Each is a dependency, then the job that waits for it."""
    partial: bool


def around(console: Console, job: str) -> Flow:
    return console.jobs.database.read(_around, job)


def _around(session: Session, job: str) -> Flow:
    seen, edges, partial = {job}, set[tuple[str, str]](), False
    frontier = deque([job])
    while frontier:
        here = frontier.popleft()
        before = [(other, here) for other in flows.dependencies(session, here, MOST_NEIGHBOURS + 1)]
        after = [(here, other) for other in flows.dependents(session, here, MOST_NEIGHBOURS + 1)]
        partial |= max(len(before), len(after)) > MOST_NEIGHBOURS
        for edge in before[:MOST_NEIGHBOURS] + after[:MOST_NEIGHBOURS]:
            for other in set(edge) - seen:
                partial |= len(seen) == MOST_JOBS
                if len(seen) < MOST_JOBS:
                    seen.add(other)
                    frontier.append(other)
            edges.add(edge)
    nodes = [Node(row.id, row.task, row.state) for row in reversed(browsing.briefs(session, seen))]
    stored = {node.id for node in nodes}
    return Flow(nodes, sorted(edge for edge in edges if stored.issuperset(edge)), partial)

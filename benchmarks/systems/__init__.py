"""The systems that are measured. Each names a module with a `Client`, imported only inside a trial."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class System:
    name: str
    label: str
    storage: Literal["sqlite", "redis", "postgres"]
    module: str
    needs_node: bool = False

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("inproc")


SQLITE = System("inproc-sqlite", "inproc-queue, SQLite", "sqlite", f"{__name__}.inproc")
POSTGRES = System("inproc-postgres", "inproc-queue, PostgreSQL", "postgres", f"{__name__}.inproc")
BULLMQ = System("bullmq", "BullMQ on Node, Redis", "redis", f"{__name__}.bullmq", needs_node=True)
PGQUEUER = System("pgqueuer", "PgQueuer, PostgreSQL", "postgres", f"{__name__}.pgqueuer")
HUEY_SQLITE = System("huey-sqlite", "huey, SQLite", "sqlite", f"{__name__}.huey")
HUEY_REDIS = System("huey-redis", "huey, Redis", "redis", f"{__name__}.huey")
CELERY = System("celery", "Celery, Redis", "redis", f"{__name__}.celery")
BARE = System("bare", "Bare synced `sqlite3` insert", "sqlite", f"{__name__}.bare")

OURS = (SQLITE, POSTGRES)
PEERS = (BULLMQ, PGQUEUER, HUEY_SQLITE, HUEY_REDIS, CELERY)
SYSTEMS = {system.name: system for system in (*OURS, *PEERS, BARE)}
DATABASES = {"SQLite": SQLITE, "PostgreSQL": POSTGRES}

"""The tables, and the migrations that create them.

`ipq_schema` is the only record of the format version. It changes in the transaction that applies a migration, on
whichever connection that runs. Its `usable_since` is the oldest format whose code can still use the database.
"""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..errors import ConfigError, MigrationPending, NoDatabase
from .session import Session

FOLDER = Path(__file__).with_name("migrations")


@dataclass(frozen=True)
class Migration:
    version: int
    name: str
    usable_since: int

    def read_script(self) -> str:
        return re.sub(r"--.*", "", (FOLDER / f"{self.name}.sql").read_text(encoding="utf-8"))

    def apply(self, session: Session) -> None:
        for statement in self.read_script().format_map(session.dialect.schema_terms).split(";"):
            if statement.strip():
                session.execute(statement)
        session.execute(
            """INSERT INTO ipq_schema (one, version, usable_since, identity) VALUES (1, :version, :since, :identity)
               ON CONFLICT (one) DO UPDATE SET version = :version, usable_since = :since""",
            version=self.version,
            since=self.usable_since,
            identity=os.urandom(8).hex(),
        )


MIGRATIONS = [Migration(1, "0001_tables", usable_since=1), Migration(2, "0002_upgrade", usable_since=2)]


@cache
def get_table_names(format_version: int | None = None) -> tuple[str, ...]:
    """Return the tables of `format_version`, by default the latest."""
    script = "".join(migration.read_script() for migration in MIGRATIONS[:format_version])
    return tuple(re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)", script))


def version(session: Session) -> int:
    return (session.has_table("ipq_schema") and session.value("SELECT version FROM ipq_schema")) or 0


def migrate(tx: Session) -> int:
    """Apply the migrations that are missing, and return the version that was found."""
    found = version(tx)
    for migration in MIGRATIONS[found:]:
        migration.apply(tx)
    return found


def identity(session: Session) -> str:
    """Tells this queue's database from any other."""
    return str(session.value("SELECT identity FROM ipq_schema"))


def is_outdated(session: Session, name: str, create: bool, upgrade: bool = True) -> bool:
    """Return whether migrations are missing. Raise if `create` or `upgrade` forbids applying them."""
    found = version(session)
    if not found and not create:
        raise NoDatabase(f"there is no queue in {name}")
    if found > len(MIGRATIONS) and session.value("SELECT usable_since FROM ipq_schema") > len(MIGRATIONS):
        raise ConfigError(f"{name} was written by a newer inproc-queue (format {found}); upgrade to use it")
    if 0 < found < len(MIGRATIONS) and not upgrade:
        raise MigrationPending(f"{name} has format {found}, and must be upgraded to format {len(MIGRATIONS)}")
    return found < len(MIGRATIONS)

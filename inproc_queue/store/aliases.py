"""Job ids that were returned before the commit, for jobs that deduplication then replaced with existing ones."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from .session import Session


class Alias(Struct, array_like=True, gc=False):
    id: str
    job_id: str


def insert_aliases(tx: Session, aliases: Sequence[Alias]) -> None:
    tx.execute(
        "INSERT INTO ipq_job_aliases (id, job_id) SELECT @id, @job_id FROM {rows} WHERE true ON CONFLICT DO NOTHING",
        aliases,
    )


def resolve_aliases(session: Session, ids: Collection[str]) -> dict[str, str]:
    """Map each of `ids` that is an alias to the id of its job."""
    aliases = session.fetch(Alias, "SELECT id, job_id FROM ipq_job_aliases WHERE id IN :ids", ids=ids)
    return {alias.id: alias.job_id for alias in aliases}


def delete_aliases(tx: Session, job_ids: Collection[str]) -> None:
    tx.execute("DELETE FROM ipq_job_aliases WHERE job_id IN :ids", ids=job_ids)

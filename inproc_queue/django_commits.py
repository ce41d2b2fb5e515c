"""Tying enqueues to `transaction.atomic()`: no job starts before the commit, or after a rollback."""

from collections.abc import Callable, Sequence

from asgiref.sync import sync_to_async

from .django_orm import in_transaction
from .outbox import Outbox, mark_deferred
from .store.records import Draft


def after_commit(action: Callable[[], object]) -> None:
    """Act once every open transaction, on whichever database, has committed."""
    waiting = in_transaction()
    if not waiting:
        action()
    left = len(waiting)

    def committed() -> None:
        nonlocal left
        left -= 1
        if not left:
            action()

    for connection in waiting:
        connection.on_commit(committed)


def follows_transaction(outbox: Outbox, drafts: Sequence[Draft]) -> bool:
    """Hand the jobs to Django's transaction, if one is open."""
    waiting = in_transaction()
    if not waiting:
        return False
    mark_deferred(drafts)
    if buffering := outbox.open_transaction():
        # If `jobs.transaction()` ends first, it sends this very list, which then waits behind this callback.
        buffer = buffering.drafts
        after_commit(lambda: buffer.extend(drafts))
    elif drafts and [each.alias for each in waiting] == [outbox.shared_alias()]:
        outbox.write(drafts, waiting[0].connection)
    else:
        after_commit(lambda: outbox.write(drafts))
    return True


afollows_transaction = sync_to_async(follows_transaction)
"""A transaction is open on the ORM's thread, if anywhere."""

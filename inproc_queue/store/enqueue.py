"""Storing new jobs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from msgspec import Struct

from . import bell, dedupe, endings, flows, payloads, waiting
from .dialects import SHORT_ARGUMENTS
from .records import CAREFUL, FRESH, GATED, Draft
from .session import Dialect, Session, render

CHUNK_ROWS = 10_000
CHUNK_CHARACTERS = 8 << 20
LARGE_ARGUMENTS = 16 << 10
MAX_SIMPLE_BATCH_SIZE = CHUNK_CHARACTERS // SHORT_ARGUMENTS


class _SimpleRow(Struct, gc=False):
    id: str
    turn: int
    args: str


class _NewRow(Struct, gc=False):
    id: str
    state: str
    queue: str
    task: str
    tier: int
    nice: int
    turn: int
    run_at: float | None
    delay_started_at: float | None
    expires_at: float | None
    pending: int
    lenient: int
    slot: str | None
    rate: str | None
    gate: str | None
    dedupe: str | None
    dedupe_until: float | None
    meta: str | None
    args: str


_INSERT = """
    INSERT INTO ipq_jobs (id, state, queue, task, tier, nice, turn, created_at, run_at, expires_at, pending,
                          lenient, slot, rate, gate, dedupe, dedupe_until, meta, args, delay_started_at)
    SELECT @id, @state, @queue, @task, @tier, @nice, @turn, :now, @run_at, @expires_at, @pending,
           @lenient, @slot, @rate, @gate, @dedupe, @dedupe_until, @meta, @args, @delay_started_at
    FROM {rows} {prepare}"""
_INSERT_PLAIN = f"""
    INSERT INTO ipq_jobs (id, state, queue, task, tier, nice, turn, created_at, args)
    VALUES (:id, 'ready', :queue, :task, {FRESH}, :nice, :turn, :now, :args) {{prepare}}"""


_INSERT_SIMPLE_BATCH = f"""
    INSERT INTO ipq_jobs (id, state, queue, task, tier, nice, turn, created_at, args)
    SELECT @id, 'ready', :queue, :task, {FRESH}, :nice, @turn, :now, @args FROM {{rows}} {{prepare}}"""


def is_plain(draft: Draft) -> bool:
    """Whether the job has nothing but a queue, a priority and short arguments, as most have."""
    plan = draft.plan
    return not (
        len(draft.args) > SHORT_ARGUMENTS
        or (draft.slot or draft.rate or draft.gate or draft.meta or draft.after)
        or (plan.delay or plan.run_at or plan.expires or plan.lifo or plan.dedupe or plan.lenient or plan.discard_over)
    )


def insert_plain(session: Session, draft: Draft) -> None:
    """What `insert` does for one plain job, with less Python: a request is waiting for this."""
    plan, now = draft.plan, session.now()
    sql, _, _ = render(session.dialect, _INSERT_PLAIN)  # The values follow in the order of its parameters.
    session.run(sql, (draft.id, plan.queue, plan.task, -plan.priority, int(now * 1e6), now, draft.args))
    draft.created_at = now
    session.ring(bell.WORK)


def is_simple_batch(drafts: Sequence[Draft]) -> bool:
    """Whether `drafts` are simple jobs with the same options, and few enough for one statement."""
    plan = drafts[0].plan
    return len(drafts) <= MAX_SIMPLE_BATCH_SIZE and all(draft.plan is plan and is_plain(draft) for draft in drafts)


def insert_simple_batch(session: Session, drafts: Sequence[Draft]) -> None:
    """Like `insert`, but builds only the three columns in which the jobs differ."""
    plan, now = drafts[0].plan, session.now()
    rows = [_SimpleRow(draft.id, turn, draft.args) for turn, draft in enumerate(drafts, int(now * 1e6))]
    session.execute(_INSERT_SIMPLE_BATCH, rows, queue=plan.queue, task=plan.task, nice=-plan.priority, now=now)
    for draft in drafts:
        draft.created_at = now
    session.ring(bell.WORK)


def is_one_statement(drafts: Sequence[Draft], dialect: Dialect) -> bool:
    """Whether `insert` alone stores these jobs, all or nothing, without looking at any other."""
    inline, size = dialect.longest_inline_arguments, 0
    for draft in drafts:
        if draft.gate or draft.after or draft.plan.dedupe or draft.plan.discard_over or len(draft.args) > inline:
            return False
        size += len(draft.args)
    return len(drafts) == 1 or (len(drafts) <= CHUNK_ROWS and size <= CHUNK_CHARACTERS)


def insert(session: Session, drafts: Sequence[Draft], *, unlocked: bool = False) -> None:
    """Write the rows. With `unlocked`, jobs that have a gate are left for the dispatcher to line up."""
    now = session.now()
    arrival = count()
    inline = session.dialect.longest_inline_arguments
    for chunk in _chunks(drafts):
        rows = [_row(draft, now, next(arrival), unlocked) for draft in chunk]
        if large := [row for row in rows if len(row.args) > inline]:
            payloads.save(session, {row.id: row.args for row in large})
            for row in large:
                row.args = ""
        session.execute(_INSERT, rows, now=now)
        states = {row.state for row in rows}
        if "ready" in states:
            session.ring(bell.WORK)
        if "scheduled" in states:
            session.ring(bell.TIMERS)


def store(tx: Session, drafts: Sequence[Draft]) -> None:
    """Write jobs of any kind, inside a transaction."""
    new, merge = dedupe.resolve(tx, drafts)
    excess = _over_limit(tx, new)
    insert(tx, new)
    merge.apply(tx)
    endings.close(tx, [draft.id for draft in excess], "cancelled", "Discarded: its concurrency limit was reached")
    for draft in excess:
        draft.state = "cancelled"
    dependents = flows.link(tx, new)
    endings.review(tx, dependents)
    waiting.offer(tx, {draft.gate for draft in new if draft.gate})


def _chunks(drafts: Sequence[Draft]) -> Iterator[Sequence[Draft]]:
    start = size = 0
    for end, draft in enumerate(drafts):
        size += len(draft.args)
        if end > start and (size > CHUNK_CHARACTERS or end - start == CHUNK_ROWS):
            yield drafts[start:end]
            start, size = end, len(draft.args)
    yield drafts[start:]


def _row(draft: Draft, now: float, arrival: int, unlocked: bool) -> _NewRow:
    plan, rule = draft.plan, draft.plan.dedupe
    due = now + plan.delay if plan.run_at is None else max(now, plan.run_at)
    turn = int(due * 1e6) + (0 if due == plan.run_at else arrival)  # At one given time, the order of the rows decides.
    draft.created_at = now
    if draft.after:
        draft.state = "blocked"
    elif due > now or (draft.gate and unlocked):
        draft.state = "scheduled"
    else:
        draft.state = "blocked" if draft.gate else "ready"
    run_at = due if due > now or draft.state == "scheduled" else None
    return _NewRow(
        draft.id,
        draft.state,
        plan.queue,
        plan.task,
        GATED if draft.gate else CAREFUL if rule or len(draft.args) > LARGE_ARGUMENTS else FRESH,
        -plan.priority,
        -turn if plan.lifo else turn,
        run_at,
        None if run_at is None or run_at == plan.run_at else now,
        None if plan.expires is None else due + plan.expires,
        1 if draft.after else 0,
        1 if plan.lenient else 0,
        draft.slot,
        draft.rate,
        draft.gate,
        rule.key if rule else None,
        now + rule.window if rule and rule.mode == "throttle" else None,
        draft.meta,
        draft.args,
    )


class _SlotLoad(Struct, array_like=True):
    slot: str
    jobs: int


def _over_limit(tx: Session, drafts: Sequence[Draft]) -> list[Draft]:
    """The jobs whose task discards whatever exceeds its concurrency limit."""
    limited = [(draft, draft.plan.discard_over) for draft in drafts if draft.plan.discard_over]
    if not limited:
        return []
    loads = tx.fetch(
        _SlotLoad,
        "SELECT slot, count(*) AS jobs FROM ipq_jobs WHERE slot IN :slots AND finished_at = 0 GROUP BY slot",
        slots={draft.slot for draft, _ in limited},
    )
    taken: Counter[str | None] = Counter({load.slot: load.jobs for load in loads})
    excess = []
    for draft, limit in limited:
        taken[draft.slot] += 1
        if taken[draft.slot] > limit:
            excess.append(draft)
    return excess

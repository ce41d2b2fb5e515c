-- Times are seconds since 1970 on the database's clock. Flags are 0 or 1. JSON is kept as text.

CREATE TABLE IF NOT EXISTS ipq_schema (
    one INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    usable_since INTEGER NOT NULL,
    identity {text} NOT NULL
);

-- Numbers that are never NULL come first, where PostgreSQL finds them without walking the row.
CREATE TABLE IF NOT EXISTS ipq_jobs (
    seq {serial} PRIMARY KEY,
    turn BIGINT NOT NULL,                   -- the microsecond at which it joined the line, negated for LIFO
    created_at DOUBLE PRECISION NOT NULL,
    finished_at DOUBLE PRECISION NOT NULL DEFAULT 0,  -- 0 while unfinished
    tier INTEGER NOT NULL,                  -- how carefully it is claimed: see records.py
    nice INTEGER NOT NULL,                  -- the priority, negated so that all of a job's position ascends
    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,    -- attempts that count against its retries
    crashes INTEGER NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,      -- its end concerns other rows, so it takes a transaction
    once INTEGER NOT NULL DEFAULT 0,        -- an interruption fails it
    pending INTEGER NOT NULL DEFAULT 0,     -- it waits for its dependencies, or has failed because of one
    lenient INTEGER NOT NULL DEFAULT 0,     -- it runs even if a dependency fails
    id {text} NOT NULL UNIQUE,
    state {text} NOT NULL,
    queue {text} NOT NULL,
    task {text} NOT NULL,
    claim BIGINT,                           -- set while it runs, and demanded of whoever writes for that run
    run_at DOUBLE PRECISION,
    expires_at DOUBLE PRECISION,
    started_at DOUBLE PRECISION,
    worker {text},
    stop {text},                            -- why its run was asked to stop
    slot {text},                            -- the concurrency limit that it counts against
    rate {text},                            -- the rate limit that it counts against
    gate {text},                            -- the line of jobs that share its queue, task and limit keys
    dedupe {text},
    dedupe_until DOUBLE PRECISION,
    error TEXT,
    progress TEXT,
    meta TEXT,
    args TEXT NOT NULL,                     -- empty if they are in ipq_payloads
    result TEXT,
    history TEXT                            -- a line of JSON for each attempt that did not succeed
);

-- Each job is in exactly one of the first three indexes.
CREATE INDEX IF NOT EXISTS ipq_ready ON ipq_jobs (queue, task, tier, nice, turn{and_seq}) WHERE state = 'ready';
CREATE INDEX IF NOT EXISTS ipq_running ON ipq_jobs (claim) WHERE state = 'running';
CREATE INDEX IF NOT EXISTS ipq_resting ON ipq_jobs (state, queue, task, finished_at, seq)
    WHERE state <> 'ready' AND state <> 'running';
CREATE INDEX IF NOT EXISTS ipq_due ON ipq_jobs (run_at) WHERE state = 'scheduled';
CREATE INDEX IF NOT EXISTS ipq_expiring ON ipq_jobs (expires_at)
    WHERE expires_at IS NOT NULL AND finished_at = 0 AND attempts = 0;
CREATE INDEX IF NOT EXISTS ipq_slots ON ipq_jobs (slot, state) WHERE slot IS NOT NULL AND finished_at = 0;
CREATE INDEX IF NOT EXISTS ipq_gated ON ipq_jobs (gate, state, nice, turn, seq)
    WHERE gate IS NOT NULL AND finished_at = 0 AND pending = 0;
CREATE INDEX IF NOT EXISTS ipq_deduped ON ipq_jobs (dedupe, finished_at) WHERE dedupe IS NOT NULL;
CREATE INDEX IF NOT EXISTS ipq_throttling ON ipq_jobs (dedupe, dedupe_until) WHERE dedupe_until IS NOT NULL;

CREATE TABLE IF NOT EXISTS ipq_payloads (
    job {text} PRIMARY KEY,
    args TEXT NOT NULL
);

-- Jobs from a PostgreSQL transaction of the app's, until they are deduplicated and linked: see arrivals.py.
CREATE TABLE IF NOT EXISTS ipq_arrivals (
    seq {serial} PRIMARY KEY,
    job {text},
    dedupe {text},
    draft TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS ipq_edges (
    dependent {text} NOT NULL,
    dependency {text} NOT NULL,
    place BIGINT NOT NULL,
    open INTEGER NOT NULL,                  -- 1: the dependency is unfinished; -1: it succeeded and has been erased
    PRIMARY KEY (dependent, dependency)
);
CREATE INDEX IF NOT EXISTS ipq_dependents ON ipq_edges (dependency);
CREATE INDEX IF NOT EXISTS ipq_open_edges ON ipq_edges (dependent) WHERE open = 1;

-- Jobs that a running job added to its flow: whoever waits for the one waits for the others.
CREATE TABLE IF NOT EXISTS ipq_additions (
    job {text} NOT NULL,
    added {text} NOT NULL,
    PRIMARY KEY (job, added)
);

-- Gates that a limit has closed, until a run leaves `slot` or until `wake_at`.
CREATE TABLE IF NOT EXISTS ipq_parked (
    gate {text} PRIMARY KEY,
    slot {text},
    wake_at DOUBLE PRECISION
);
CREATE INDEX IF NOT EXISTS ipq_parked_slots ON ipq_parked (slot) WHERE slot IS NOT NULL;
CREATE INDEX IF NOT EXISTS ipq_parked_times ON ipq_parked (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS ipq_meters (
    name {text} PRIMARY KEY,
    starts TEXT NOT NULL,                   -- recent starts, as pairs of time and count
    held_until DOUBLE PRECISION NOT NULL,
    needed_until DOUBLE PRECISION NOT NULL
);
CREATE INDEX IF NOT EXISTS ipq_spent_meters ON ipq_meters (needed_until);

CREATE TABLE IF NOT EXISTS ipq_queues (
    name {text} PRIMARY KEY,
    paused INTEGER NOT NULL DEFAULT 0,
    held_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    concurrency INTEGER,
    rate INTEGER,
    per DOUBLE PRECISION
);

CREATE TABLE IF NOT EXISTS ipq_schedules (
    name {text} PRIMARY KEY,
    task {text} NOT NULL,
    timing TEXT NOT NULL,
    template TEXT NOT NULL,                 -- the job that each slot enqueues
    declared_by {text},                     -- for a schedule in code, a process that declares it
    paused INTEGER NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL DEFAULT 0,
    next_at DOUBLE PRECISION,
    last_at DOUBLE PRECISION,
    last_job {text}
);
CREATE INDEX IF NOT EXISTS ipq_next_slots ON ipq_schedules (next_at) WHERE paused = 0;

CREATE TABLE IF NOT EXISTS ipq_steps (
    job {text} NOT NULL,
    name {text} NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (job, name)
);

CREATE TABLE IF NOT EXISTS ipq_logs (
    seq {serial} PRIMARY KEY,
    job {text} NOT NULL,
    attempt INTEGER NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    level TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS ipq_job_logs ON ipq_logs (job, seq);

CREATE TABLE IF NOT EXISTS ipq_processes (
    id {text} PRIMARY KEY,
    role {text} NOT NULL,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    mode TEXT NOT NULL,
    queues TEXT NOT NULL,
    tasks TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL,      -- its lease runs from here
    progress_at DOUBLE PRECISION NOT NULL,  -- when its loop last went round
    memory BIGINT NOT NULL,
    draining INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS ipq_stats (
    minute BIGINT NOT NULL,
    queue {text} NOT NULL,
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    retried BIGINT NOT NULL,
    waited DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (minute, queue)
);

-- Outcomes are written here only while someone follows them.
CREATE TABLE IF NOT EXISTS ipq_followers (
    id {text} PRIMARY KEY,
    seen_at DOUBLE PRECISION NOT NULL,
    read_to BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS ipq_outcomes (
    seq {serial} PRIMARY KEY,
    job {text} NOT NULL,
    task {text} NOT NULL,
    queue {text} NOT NULL,
    state {text} NOT NULL,
    error TEXT,
    at DOUBLE PRECISION NOT NULL
);

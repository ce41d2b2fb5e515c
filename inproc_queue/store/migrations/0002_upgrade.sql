-- Maps an id that a deferred enqueue returned to the job that deduplication selected instead.
CREATE TABLE ipq_job_aliases (
    id {text} PRIMARY KEY,
    job_id {text} NOT NULL
);
CREATE INDEX ipq_job_aliases_job_idx ON ipq_job_aliases (job_id);

-- Each task's retention policy as JSON, for dispatchers whose program does not define the task.
CREATE TABLE ipq_retention_policies (
    task {text} PRIMARY KEY,
    policy TEXT NOT NULL
);

-- When each relative timer was set. A value in the future shows that the clock has stepped back.
ALTER TABLE ipq_jobs ADD COLUMN delay_started_at DOUBLE PRECISION;
ALTER TABLE ipq_meters ADD COLUMN updated_at DOUBLE PRECISION;
ALTER TABLE ipq_parked ADD COLUMN suspended_at DOUBLE PRECISION;
ALTER TABLE ipq_queues ADD COLUMN suspended_at DOUBLE PRECISION;
ALTER TABLE ipq_schedules ADD COLUMN next_run_computed_at DOUBLE PRECISION;
CREATE INDEX ipq_schedules_next_run_computed_at_idx ON ipq_schedules (next_run_computed_at);

-- The latest time that a dispatcher has seen, so that the next one detects a step that happened in between.
ALTER TABLE ipq_schema ADD COLUMN latest_observed_time DOUBLE PRECISION NOT NULL DEFAULT 0;

-- Why the scheduler paused a schedule. NULL if it is active, or if an operator paused it.
ALTER TABLE ipq_schedules ADD COLUMN error TEXT;
CREATE INDEX ipq_schedules_error_idx ON ipq_schedules (name) WHERE error IS NOT NULL;

-- Identifies the operating system process, for the liveness check when its lock file has been deleted.
ALTER TABLE ipq_processes ADD COLUMN fingerprint TEXT;
-- Why the role cannot complete a loop iteration. NULL while it can.
ALTER TABLE ipq_processes ADD COLUMN error TEXT;
-- Why one of its jobs cannot progress, although its loop does.
ALTER TABLE ipq_processes ADD COLUMN warning TEXT;

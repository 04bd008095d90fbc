-- JSON, or empty: the texts of the definition and of the pending one as they were sent, without their secrets.
ALTER TABLE streams ADD COLUMN texts TEXT NOT NULL DEFAULT '';

-- The recent audits and repairs of each stream.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    stream TEXT NOT NULL,
    -- In microseconds since the epoch.
    started_at BIGINT NOT NULL,
    -- The daemon that runs the job, or empty once the job has ended.
    runner TEXT NOT NULL,
    -- 1 once someone has asked to cancel the job.
    is_cancelled BIGINT NOT NULL DEFAULT 0,
    -- JSON: the job as the API shows it.
    document TEXT NOT NULL
);
CREATE INDEX jobs_of_stream ON jobs (stream, started_at);

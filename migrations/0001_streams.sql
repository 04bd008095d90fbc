-- Only SQL that SQLite and PostgreSQL share.
CREATE TABLE streams (
    name TEXT PRIMARY KEY,
    -- JSON, with absolute paths.
    definition TEXT NOT NULL,
    -- 'running' or 'stopped'.
    wanted TEXT NOT NULL,
    -- 'file' or 'http'. The second is held to allowed_locations.
    origin TEXT NOT NULL
);

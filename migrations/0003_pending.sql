-- JSON, or empty: the definition under which a rebuild has begun. It takes effect once the rebuild is committed.
ALTER TABLE streams ADD COLUMN pending TEXT NOT NULL DEFAULT '';

-- Format 2 stored `reload` also where `on_change` was unset, and unset is what keeps rows from doubling.
UPDATE streams SET definition = REPLACE(definition, '"on_change":"reload",', '');

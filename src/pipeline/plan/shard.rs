//! Decides whether a definition can be split into shards.

use crate::definition::{CleanSource, Definition, OutputMode, Shard};
use crate::error::{Error, Result};

/// Each shard knows the names of all others, and reads the whole source.
const MAX_KEY_SHARDS: u32 = 1024;

pub fn precheck(shard: &Shard, definition: &Definition) -> Result<()> {
    let refuse = |message: &str| Err(Error::invalid(message));
    if shard.index >= shard.count {
        return refuse("`index` is from 0 to one less than `count`");
    }
    if definition.files().is_some_and(|files| files.snapshot)
        || definition.replaces_files()
        || definition.output_mode == OutputMode::Complete
    {
        return refuse(
            "a shard has only its share of the rows, so it cannot use `complete` mode, `snapshot` or `replace`",
        );
    }
    match &shard.by {
        None if definition.keeps_state() || definition.output_mode == OutputMode::Update => {
            refuse("a stream with state or `update` mode is sharded by its keys; add `by`, such as `by: [id]`")
        }
        None => Ok(()),
        Some(by) if by.is_empty() => refuse("`by` needs at least one column"),
        Some(_) if shard.count > MAX_KEY_SHARDS => refuse(&format!("with `by`, `count` is at most {MAX_KEY_SHARDS}")),
        Some(_) if definition.files().is_some_and(|files| files.clean_source != CleanSource::Off) => {
            refuse("with `by`, every shard reads every file, so none may remove one; leave `clean_source` out")
        }
        Some(_) => Ok(()),
    }
}

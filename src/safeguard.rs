//! The rules of the commit protocol, by name. The simulation turns each off in turn, to show that it detects the
//! resulting failure. Outside the unit tests, every rule always holds.

macro_rules! safeguards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Safeguard { $($(#[$doc])* $name,)* }

        #[cfg(test)]
        pub const ALL: &[Safeguard] = &[$(Safeguard::$name),*];
    };
}

safeguards! {
    /// No two attempts write a file of the same name.
    NewNames,

    /// A write with no clear answer is read back.
    ReadBack,
    /// A record that is read back counts as this process's own only if it has this process's nonce.
    Nonce,

    /// After a commit the snapshots are listed, since a deleted record's name is free again.
    ListAfterCommit,
    /// Recovery lists the snapshots again after its last read.
    ListAfterRecovery,
    /// Records are deleted only once a durable snapshot covers them.
    DeleteOnlyCovered,
    /// Recovery publishes the last record before it goes on.
    PublishBeforeNext,
    /// Before recovery publishes a record, it checks that the record's files exist.
    RequireFiles,
    /// A record is published to the sinks of the definition that made it.
    PublishAsRecorded,
    /// A table that has a batch does not get it again.
    SkipPublished,
    /// A batch is published to a table only on top of the table's previous batch.
    PublishInOrder,
    /// A table and a checkpoint are matched by their ids.
    MatchIds,
    /// The files that a batch replaces are those of the version that it commits on.
    RemovesFromCommittedVersion,
    /// An attempt in which a file failed after giving rows is discarded.
    DiscardFailedAttempt,
    /// A discarded attempt's changes to the state are discarded too.
    StateOverlay,
    /// A file has grown only if it starts with the bytes that were loaded.
    ProveGrowth,
    /// A read is pinned to one version of an object.
    PinReads,
    /// A file is an orphan only once its batch is settled.
    OrphansAreSettled,
    /// A compaction does not commit once its files may have been taken for orphans.
    FenceCompactions,
    /// A compaction does not commit once another commit has removed a file that it joins.
    CompactionYields,
    /// `clean_source` removes only the version that was read.
    CleanVersionRead,

}

impl Safeguard {
    #[cfg(not(test))]
    pub const fn holds(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn holds(self) -> bool {
        static WITHOUT: std::sync::LazyLock<Option<String>> =
            std::sync::LazyLock::new(|| std::env::var("ALLUVIUM_SIM_WITHOUT").ok());
        WITHOUT.as_ref().is_none_or(|name| *name != format!("{self:?}"))
    }
}

/// A threshold, which is low in unit tests so that a short run crosses it often.
pub const fn scaled(real: u64, simulated: u64) -> u64 {
    if cfg!(test) { simulated } else { real }
}

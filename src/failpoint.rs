//! Lets tests kill a debug build at each step of the protocol, with `ALLUVIUM_CRASH_AT=<step>[:<batch>]`.

#[derive(Clone, Copy)]
pub enum Step {
    Processed,
    Committed,
    PublishedFirst,
    Published,
}

pub fn crash_if_asked(step: Step, batch: u64) {
    let name = match step {
        Step::Processed => "processed",
        Step::Committed => "committed",
        Step::PublishedFirst => "published_first",
        Step::Published => "published",
    };
    if cfg!(debug_assertions)
        && std::env::var("ALLUVIUM_CRASH_AT").is_ok_and(|at| at == name || at == format!("{name}:{batch}"))
    {
        // SAFETY: `raise` takes no pointers, and does not return from SIGKILL.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

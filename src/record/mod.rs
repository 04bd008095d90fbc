//! What a batch did, as the checkpoint stores it. These types are a stored format: see docs/guarantees.md.

mod commit;
mod counts;
mod files;
mod input;
mod plan;
mod progress;

pub use commit::*;
pub use counts::*;
pub use files::*;
pub use input::*;
pub use plan::*;
pub use progress::*;

/// Raise this with any change that an older release would misread.
pub const FORMAT: u32 = 3;
/// The format of the first release.
pub const OLDEST_FORMAT: u32 = 2;

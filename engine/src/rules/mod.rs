//! Rewrites of the logical plan.

mod merge;
mod per_zone;
mod tally;

pub use self::per_zone::per_zone;
pub use self::tally::{TallyPixels, only_merges_tallies};

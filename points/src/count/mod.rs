//! Adding up the rows of a tile.
//!
//! A [`scan`] finds the chunks under some runs of the curve, and hands each one's rows that pass a [`Filter`] to a
//! worker, which adds them up as [`pixels`], as H3 [`cells`] or as a [`Summary`].

mod cells;
mod filter;
mod pixels;
mod predicate;
mod scan;
mod summary;
mod totals;
mod warm_up;

pub use self::cells::{MAX_CELLS, Membership};
pub use self::filter::Filter;
pub use self::pixels::{Pixel, Pixels};
pub use self::predicate::truths_of;
pub use self::summary::{Summary, YEAR};
pub use self::totals::Totals;

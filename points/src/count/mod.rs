//! Adding up the rows of a tile.
//!
//! A [`scan`] finds the chunks under some runs of the curve, and hands each one's rows that pass a [`Filter`] to a
//! worker, which adds them up as [`pixels`], as H3 [`cells`] or as a [`Summary`].

pub mod cells;
mod filter;
pub mod pixels;
mod predicate;
mod rows;
mod scan;
mod summary;
mod totals;

pub use self::cells::{MAX_CELLS, Membership};
pub use self::filter::Filter;
pub use self::pixels::{Pixel, Pixels};
pub use self::predicate::truths_of;
pub use self::rows::Rows;
pub use self::summary::{Summary, YEAR};
pub use self::totals::Totals;

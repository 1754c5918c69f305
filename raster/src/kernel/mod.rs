//! The hot loops. Each does one thing to a whole array, in safe code that the compiler vectorises.
//!
//! A window's pixels are first filtered as a [`Mask`] of bits. A [`Selection`] then packs each zone's survivors
//! into dense arrays, and [`Tallies`] add those up by runs of pixels that share a key. Rasters are coherent, so runs
//! are long where decoding is cheap, and the cost of counting follows the cost of decoding.

mod codes;
mod mask;
mod measure;
mod selection;
mod tally;

pub use self::codes::{CodeSet, CodeTable, Codes, all_codes, is_small};
pub use self::mask::{Mask, are_finite, has_data};
pub use self::measure::{Measure, Moments, Operation};
pub use self::selection::{Segment, Selection};
pub use self::tally::{Runs, Tallies};

/// Compiles a function for each level of x86-64, and picks at run time. Arm's vectors are always there.
#[macro_export]
macro_rules! vectorised {
    ($function:item) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi1+bmi2+lzcnt+popcnt",
            "x86_64+avx2+bmi1+bmi2+lzcnt+popcnt",
        ))]
        $function
    };
}
use crate::vectorised;

//! Raster SQL on DataFusion.
//!
//! A [`Catalog`] names the layers, and [`Zones`] says where to look. [`Query::plan`] turns SQL over them into a
//! DataFusion plan on a [`RasterTable`], and [`output`] writes its rows. [`invoke`] does all that for one event of
//! Global Forest Watch's contract.

pub mod batch;
pub mod catalog;
pub mod delimited;
mod dialect;
mod error;
pub mod functions;
pub mod invoke;
pub mod notation;
pub mod output;
pub mod preview;
mod query;
mod rules;
pub mod runtime;
pub mod session;
pub mod sql;
mod table;
pub mod text;
pub mod zones;

pub use catalog::Catalog;
pub use dialect::StandardSql;
pub use error::{Error, Result};
pub use functions::{PLANNERS, SCALARS};
pub use query::{Answer, Options, Query};
pub use rules::TallyPixels;
pub use table::{Progress, RasterTable};
pub use zones::Zones;

/// The position of an item in a list, to which it is added if it is new.
fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

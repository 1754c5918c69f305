//! CSV as spreadsheets save it: with any common delimiter, decimal commas, and a title above the header.
//!
//! Zones, workloads and the point index all read it through [`TextTable`].

mod builder;
mod forms;
mod rows;
mod table;
mod totals;

use itertools::Itertools;
use quadrat_raster::features::position_of;

pub use self::builder::ColumnBuilder;
pub use self::forms::{Forms, coordinate, decimal, is_missing, whole};
pub use self::rows::{Row, RowError, Rows, Rules};
pub use self::table::{Header, TextTable};
pub use self::totals::RunningTotal;

/// The usual names of the longitude and of the latitude, the surest first.
const AXIS_NAMES: [&[&str]; 2] =
    [&["decimallongitude", "longitude", "lon", "lng", "long", "x"], &["decimallatitude", "latitude", "lat", "y"]];

/// The positions of the longitude and the latitude, if they have usual names.
pub fn point_columns<S: AsRef<str>>(names: &[S]) -> Option<[usize; 2]> {
    // A unit may follow, as in `Latitude (deg)`.
    let bare = names.iter().map(|name| name.as_ref().split(['(', '[']).next().unwrap_or_default()).collect_vec();
    let [x, y] = AXIS_NAMES.map(|usual| usual.iter().find_map(|name| position_of(name, &bare)));
    Some([x?, y?])
}

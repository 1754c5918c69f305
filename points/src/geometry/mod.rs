//! Where points, tiles and H3 cells are.

mod bins;
pub mod cell;
pub mod curve;
mod outline;
mod tile;

pub use self::bins::Bins;
pub use self::curve::MAX_LATITUDE;
pub use self::outline::{Ring, outline};
pub use self::tile::{Area, Grid, MAX_ZOOM, Tile};

//! An index of very many points, and its pixel and H3 tiles.
//!
//! [`build`] sorts points along a Morton curve into parquet, so that every tile is one run of rows. An [`Index`]
//! reads that back, keeps hot columns decoded in a [`Cache`], and adds up the rows that pass a [`Filter`] by pixel
//! or by H3 cell. [`Sql`] sees the same files as an ordinary table.

mod build;
mod count;
mod geometry;
mod rows;
mod sql;
mod store;
mod workers;

pub use build::{Options, Report, build};
pub use count::{Filter, MAX_CELLS, Membership, Pixel, Pixels, Summary};
pub use geometry::{Grid, MAX_LATITUDE, MAX_ZOOM, Ring, Tile, outline};
pub use h3o::{CellIndex, Resolution};
pub use sql::{Format, Limits, Sql};
pub use store::{Cache, Column, Index, Kind};

//! Grids, block reading and decoding, zones as pixel spans, pixel area, and the hot loops.
//!
//! A [`Scan`](scan::Scan) cuts [`Zone`](zone::Zone)s into spans on a [`Frame`](geodesy::Frame), fetches the blocks
//! of each [`Source`](source::Source) under them, and hands windows of pixels to workers, which filter and add
//! them up with the loops in [`kernel`]. This crate knows Arrow, but neither SQL nor GDAL.

mod buffers;
pub mod cpu;
pub mod crs;
pub mod dataset;
mod error;
pub mod features;
pub mod geodesy;
pub mod grid;
pub mod image;
pub mod kernel;
pub mod lake;
pub mod preview;
pub mod scan;
pub mod source;
pub mod store;
pub mod tiff;
pub mod traffic;
pub mod zone;

pub use error::{ReadError, TileError};

//! The files of an index, and the reading of them.

mod cache;
mod chunk;
mod index;
pub mod manifest;
mod object;

pub use self::cache::{Cache, Decoded, Piece};
pub use self::chunk::{Chunk, File};
pub use self::index::{Index, Table};
pub use self::manifest::{Column, Kind};
pub use self::object::{Object, Reader, unreadable};

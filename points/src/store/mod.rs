//! The files of an index, and the reading of them.

mod cache;
mod chunk;
mod file;
mod index;
pub mod manifest;
mod object;
mod table;

pub use self::cache::{Cache, Piece};
pub use self::chunk::Chunk;
pub use self::file::File;
pub use self::index::Index;
pub use self::manifest::{Column, Kind};
pub use self::object::{Object, Reader, unreadable};
pub use self::table::Table;

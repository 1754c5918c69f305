//! What goes wrong in reading a file.

/// Why a file could not be read. The caller adds which file it was.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// Nothing is stored at the address.
    #[error("it does not exist")]
    Missing,
    /// The file changed between two reads of it.
    #[error("it was replaced while it was being read; run the query again")]
    Replaced,
    /// The bytes contradict their format.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// The file may be sound, but this reader does not handle its kind.
    #[error("{0}")]
    Unsupported(String),
    /// The store refused, timed out or could not be reached.
    #[error("{0}")]
    Store(String),
}

impl ReadError {
    pub(crate) fn damaged(reason: impl Into<String>) -> Self {
        Self::Damaged(reason.into())
    }
}

/// A file of a layer could not be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("Layer {layer}: cannot read {tile}: {cause}")]
pub struct TileError {
    /// The layer's name.
    pub layer: String,
    /// The file's address, without credentials.
    pub tile: String,
    /// What went wrong.
    pub cause: ReadError,
}

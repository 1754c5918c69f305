//! The one error type of all three jobs.

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use quadrat_raster::TileError;
use quadrat_raster::crs::CrsError;
use quadrat_raster::zone::ZoneError;

/// A result with the engine's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no answer. Messages are for end users, and hold no credentials.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong: its SQL, zones or options.
    #[error("{0}")]
    Request(String),
    /// A layer that the query uses is badly defined.
    #[error("Layer {name} is badly defined: {reason}")]
    Layer {
        /// The layer's name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A file that the query needs cannot be read.
    #[error(transparent)]
    Tile(#[from] TileError),
    /// Writing the answer failed.
    #[error("cannot write the result: {0}")]
    Output(#[from] std::io::Error),
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

/// Returns an [`Error::Request`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Request(format!($($message)*)))
    };
}
pub(crate) use crate::refuse;

impl Error {
    /// An error met while planning, where what DataFusion objects to is the user's SQL.
    pub fn of_planning(error: DataFusionError) -> Self {
        match Self::from(error) {
            Self::Other(message) => Self::Request(message),
            error => error,
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(inner) => match (inner.downcast_ref::<Self>(), inner.downcast_ref::<TileError>())
            {
                (Some(Self::Request(message)), _) => Self::Request(message.clone()),
                (Some(Self::Layer { name, reason }), _) => Self::Layer { name: name.clone(), reason: reason.clone() },
                (Some(Self::Tile(tile)), _) | (_, Some(tile)) => Self::Tile(tile.clone()),
                _ => Self::Other(inner.to_string()),
            },
            root @ (DataFusionError::Plan(_) | DataFusionError::NotImplemented(_)) => {
                Self::Request(root.message().into())
            }
            DataFusionError::ResourcesExhausted(_) => {
                Self::Request("The query needs more than its limit of memory; narrow it, or raise the limit".into())
            }
            root => Self::Other(root.message().into()),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<ZoneError> for Error {
    fn from(error: ZoneError) -> Self {
        Self::Request(error.to_string())
    }
}

impl From<CrsError> for Error {
    fn from(error: CrsError) -> Self {
        Self::Request(error.0)
    }
}

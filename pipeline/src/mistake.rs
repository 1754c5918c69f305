//! What is wrong with a workload, and where.

use std::fmt::Display;

/// The result of checking part of a workload.
pub type Checked<T> = Result<T, Mistake>;

#[derive(Debug)]
pub struct Mistake {
    /// The keys and positions that lead to the offending text.
    pub path: Vec<String>,
    pub message: String,
    /// The name that no column has, if that is the mistake.
    pub undefined: Option<String>,
}

impl Mistake {
    pub fn new(message: impl Display) -> Self {
        Self { path: Vec::new(), message: message.to_string(), undefined: None }
    }
}

impl From<String> for Mistake {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<quadrat_engine::Error> for Mistake {
    fn from(error: quadrat_engine::Error) -> Self {
        Self::new(error)
    }
}

/// Places a mistake, from the inside out.
pub trait Within<T> {
    fn within(self, key: impl Display) -> Checked<T>;
}

impl<T, E: Into<Mistake>> Within<T> for Result<T, E> {
    fn within(self, key: impl Display) -> Checked<T> {
        self.map_err(|error| {
            let mut mistake = error.into();
            mistake.path.insert(0, key.to_string());
            mistake
        })
    }
}

/// Returns a mistake with a formatted message, under a key if one comes first.
macro_rules! mistake {
    ($key:expr => $($message:tt)*) => {
        return $crate::mistake::Within::within(Err(format!($($message)*)), $key)
    };
    ($($message:tt)*) => {
        return Err($crate::mistake::Mistake::new(format!($($message)*)))
    };
}
pub(crate) use mistake;

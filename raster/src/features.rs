//! The features of a vector file, and the seam behind which GDAL reads them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};

use crate::ReadError;
use crate::crs::{Crs, Projector};
use crate::zone::{Zone, ZoneError};

/// What a vector file holds.
#[derive(Debug, Default)]
pub struct Features {
    /// Each feature's geometry, or why it is no zone.
    pub zones: Vec<Result<Zone, ZoneError>>,
    /// For each property that was asked for, or else each of `names`, its values, if the file has it.
    pub columns: Vec<Option<ArrayRef>>,
    /// The properties that the file has, to suggest when one is mistyped.
    pub names: Vec<String>,
    /// The CRS that the file declares.
    pub crs: Option<Crs>,
}

/// Reads vector formats.
pub trait FeatureFormats: Projector {
    /// Reads one layer of a file, with these of its properties, or else all.
    ///
    /// # Errors
    /// If the file cannot be read, or the layer is unknown or is needed and not given.
    fn read_features(
        &self,
        address: &str,
        layer: Option<&str>,
        columns: Option<&[String]>,
    ) -> Result<Features, ReadError>;

    /// The layers of a file that have geometries.
    ///
    /// # Errors
    /// If the file cannot be read.
    fn layer_names(&self, address: &str) -> Result<Vec<String>, ReadError>;
}

/// One value of a format whose values carry their own types.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the types of JSON")]
pub enum Property {
    Null,
    Boolean(bool),
    Whole(i64),
    Real(f64),
    Text(String),
}

impl Property {
    /// An array of the one type that holds all the values unchanged, which is text if no other does.
    pub fn column(values: &[Self]) -> ArrayRef {
        fn typed<T, A: FromIterator<Option<T>>>(
            values: &[Property],
            read: impl Fn(&Property) -> Option<T>,
        ) -> Option<A> {
            values
                .iter()
                .map(|value| if *value == Property::Null { Some(None) } else { read(value).map(Some) })
                .collect()
        }
        let real = |value: &Self| match *value {
            Self::Real(number) => Some(number),
            Self::Whole(number) if number.unsigned_abs() < 1 << 53 => Some(number as f64),
            _ => None,
        };
        if let Some(wholes) =
            typed::<_, Int64Array>(values, |value| if let Self::Whole(n) = value { Some(*n) } else { None })
        {
            Arc::new(wholes)
        } else if let Some(reals) = typed::<_, Float64Array>(values, real) {
            Arc::new(reals)
        } else if let Some(flags) =
            typed::<_, BooleanArray>(values, |value| if let Self::Boolean(b) = value { Some(*b) } else { None })
        {
            Arc::new(flags)
        } else {
            Arc::new(values.iter().map(Self::text).collect::<StringArray>())
        }
    }

    fn text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(truth) => truth.to_string(),
            Self::Whole(number) => number.to_string(),
            Self::Real(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        })
    }
}

/// Finds a property by its name, or else by that name in other letter case.
pub fn position_of<S: AsRef<str>>(wanted: &str, names: &[S]) -> Option<usize> {
    let loosely = || names.iter().position(|name| name.as_ref().trim().eq_ignore_ascii_case(wanted));
    names.iter().position(|name| name.as_ref() == wanted).or_else(loosely)
}

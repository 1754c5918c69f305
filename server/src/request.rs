//! The parts of a request's URL, and its headers.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Uri, header};
use quadrat_engine::{Error, Result, refuse};
use quadrat_points::{Grid, Tile};

use crate::error::HttpError;

/// A GET of a route that has `N` variable segments.
pub struct Get<const N: usize> {
    pub segments: [String; N],
    pub uri: Uri,
    pub headers: HeaderMap,
}

impl<S: Send + Sync, const N: usize> FromRequestParts<S> for Get<N> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, HttpError> {
        let segments = Path::<Vec<String>>::from_request_parts(parts, state).await;
        let Path(segments) = segments.map_err(|error| HttpError::new(error.status(), error.body_text()))?;
        let segments = segments.try_into().expect("a handler takes as many segments as its route has");
        Ok(Self { segments, uri: parts.uri.clone(), headers: parts.headers.clone() })
    }
}

/// A query string's pairs, with their names in lower case.
#[derive(Clone)]
pub struct Parameters(pub Vec<(String, String)>);

impl Parameters {
    pub fn of(uri: &Uri) -> Self {
        let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect())
    }

    /// Removes a setting, which may have only one value.
    pub fn take(&mut self, name: &str) -> Result<Option<String>> {
        let values: Vec<_> =
            self.0.extract_if(.., |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect();
        if values.iter().any(|value| *value != values[0]) {
            refuse!("{name} is given more than once");
        }
        Ok(values.into_iter().next())
    }

    pub fn take_number<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        let number = |text: String| {
            let wrong =
                || format!("{name} is a whole number from {} to {}, not \"{text}\"", range.start(), range.end());
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| Error::Request(wrong()))
        };
        self.take(name)?.map(number).transpose()
    }

    pub fn take_float(&mut self, name: &str) -> Result<Option<f64>> {
        let number = |text: String| {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| Error::Request(format!("{name} must be a number, not \"{text}\"")))
        };
        self.take(name)?.map(number).transpose()
    }

    pub fn take_choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(name)?.map(|text| choose(name, &text, choices)).transpose()
    }
}

/// Whether a header lists an item, which may be a weak tag.
pub fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    items.map(|own| own.trim().trim_start_matches("W/")).any(|own| own.eq_ignore_ascii_case(item))
}

/// Whether the server's own cache must be passed by.
pub fn wants_fresh(headers: &HeaderMap) -> bool {
    lists(headers, header::CACHE_CONTROL, "no-cache")
}

/// What a word stands for.
pub fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Error::Request(format!("{what} is one of {}, not \"{word}\"", names.join(", ")))
    })
}

/// The tile and the format that the end of a path names, such as `3`, `4` and `2.png`.
pub fn tile<T: Copy>(grid: Grid, [z, x, file]: [&str; 3], formats: &[(&str, T)]) -> Result<(Tile, T)> {
    let number = |name: &str, text: &str| {
        text.parse().map_err(|_| Error::Request(format!("{name} is a whole number from 0 up, not \"{text}\"")))
    };
    let (y, suffix) = file.split_at(file.find(['.', '@']).unwrap_or(file.len()));
    let tile = Tile::new(grid, number("z", z)?, number("x", x)?, number("y", y)?)?;
    Ok((tile, choose("The format", suffix, formats)?))
}

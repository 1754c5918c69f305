//! The parts of a request's URL.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::http::Uri;
use quadrat_engine::{Error, Result, refuse};
use quadrat_points::{Grid, Tile};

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

    pub fn take_choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(name)?.map(|text| choose(name, &text, choices)).transpose()
    }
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

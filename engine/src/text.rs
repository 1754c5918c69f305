//! Text that people type and save.

use std::borrow::Cow;

use crate::{Error, Result};

/// The text of a file in UTF-8, or in the UTF-16 that its byte-order mark names.
///
/// # Errors
/// If it is in another encoding, which no program can know for certain.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = 1 + text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count();
        return Err(not_utf8(line));
    }
    Ok(text)
}

pub(crate) fn not_utf8(line: usize) -> Error {
    Error::Request(format!("line {line} is not UTF-8 text; save the file as UTF-8"))
}

/// A sentence that suggests the candidate nearest to a mistyped word, or nothing if none is near.
pub fn suggestion<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> String {
    const LONGEST_WORD: usize = 256;
    let word = word.to_lowercase();
    let distances = candidates.into_iter().take_while(|_| word.len() <= LONGEST_WORD).map(|candidate| {
        let name: String = candidate.as_ref().to_lowercase().chars().take(LONGEST_WORD).collect();
        (strsim::damerau_levenshtein(&word, &name), candidate)
    });
    match distances.min_by_key(|(distance, _)| *distance) {
        Some((distance, nearest)) if distance <= (word.len() / 3).clamp(1, 6) => {
            format!(". Did you mean {}?", nearest.as_ref())
        }
        _ => String::new(),
    }
}

//! Coordinates are nearly all of a file's text, and serde is slow to skip them. So it reads the text without them.

use memchr::{memchr_iter, memchr2, memmem};
use serde_json::value::RawValue;

const KEY: &str = "\"coordinates\"";

/// JSON in which every list named `coordinates` that holds no string or object has been emptied, unread.
pub struct Abridged<'a> {
    whole: &'a str,
    pub text: String,
    /// Where each emptied list closes, in the abridged text and in the whole.
    cuts: Vec<(usize, usize)>,
}

impl<'a> Abridged<'a> {
    pub fn new(whole: &'a str) -> Self {
        let (mut text, mut cuts, mut copied) = (String::new(), Vec::new(), 0);
        let (finder, mut searched) = (memmem::Finder::new(KEY), 0);
        // A quote within a string has a backslash before it, so a match that a colon follows ends a member's name.
        while let Some(found) = finder.find(&whole.as_bytes()[searched..]) {
            searched += found + KEY.len();
            let Some(value) = whole[searched..].trim_ascii_start().strip_prefix(':') else { continue };
            let Some(items) = list_items(value.trim_ascii_start()) else { continue };
            let start = offset_in(whole, items);
            text.push_str(&whole[copied..start]);
            (copied, searched) = (start + items.len(), start + items.len());
            cuts.push((text.len(), copied));
        }
        text.push_str(&whole[copied..]);
        Self { whole, text, cuts }
    }

    /// A value that was read from [`Self::text`], as it stands in the whole text.
    pub fn restore(&self, value: &RawValue) -> &'a str {
        let in_whole = |offset: usize| match self.cuts[..self.cuts.partition_point(|cut| cut.0 < offset)].last() {
            Some((abridged, whole)) => offset - abridged + whole,
            None => offset,
        };
        let start = offset_in(&self.text, value.get());
        &self.whole[in_whole(start)..in_whole(start + value.get().len())]
    }
}

/// What is between the brackets of the list that starts a member's value, unless it holds a string or an object.
fn list_items(value: &str) -> Option<&str> {
    let before_next = value[..memchr2(b'"', b'}', value.as_bytes())?].trim_ascii_end();
    let list = before_next.strip_suffix(',').unwrap_or(before_next).trim_ascii_end();
    let items = list.strip_prefix('[')?.strip_suffix(']')?;
    let count = |bracket| memchr_iter(bracket, items.as_bytes()).count();
    (count(b'[') == count(b']')).then_some(items)
}

fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

//! Finds the line of a key in a workload. JSON is YAML too, so one reader serves both.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{NonFiniteFloatPolicy, Options, Spanned};

/// In YAML 1.2, `no`, `on` and `1_000` are text.
pub fn yaml_1_2() -> Options {
    serde_saphyr::options! {
        strict_booleans: true,
        allow_numeric_underscores: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    }
}

/// The line of the last key of `path` that the text has. A key that it lacks is passed over, because a domain may
/// leave out `args`, and `env.KEY` is one key.
pub fn line_of(text: &str, path: &[String]) -> u64 {
    let root: Outline = serde_saphyr::from_str_with_options(text, yaml_1_2()).unwrap_or_default();
    let (mut outline, mut line) = (&root, 1);
    for wanted in path {
        let is_wanted =
            |key: &str| key == wanted || key.strip_prefix("env.") == Some(wanted) || *wanted == format!("input_{key}");
        if let Some((_, own_line, inner)) = outline.0.iter().find(|(key, ..)| is_wanted(key)) {
            (outline, line) = (inner, *own_line);
        }
    }
    line
}

/// Each key or position under a value, with its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl<'a> Deserialize<'a> for Outline {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?))*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'a> Visitor<'a> for Outline {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    scalars! { visit_unit() visit_none() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}

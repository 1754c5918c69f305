//! A layer's table of what its codes mean.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::functions::Lookup;

#[derive(Deserialize, JsonSchema)]
pub struct ValueTable {
    /// What each code means.
    rows: Option<Vec<Row>>,
    /// What other codes mean.
    #[serde(default)]
    default_meaning: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Row {
    /// The code.
    value: f64,
    /// Text, a number or a boolean.
    #[serde(default)]
    meaning: Value,
}

/// What a code stands for. It keeps its JSON type.
#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    Boolean(bool),
    Whole(i64),
    Real(f64),
    Text(String),
}

impl Meaning {
    fn from_json(value: &Value) -> Result<Option<Self>, String> {
        Ok(Some(match value {
            Value::Null => return Ok(None),
            Value::Bool(truth) => Self::Boolean(*truth),
            Value::Number(number) => {
                number.as_i64().map_or(Self::Real(number.as_f64().unwrap_or_default()), Self::Whole)
            }
            Value::String(text) => Self::Text(text.clone()),
            _ => return Err(format!("the meaning {value} is not text, a number or a boolean")),
        }))
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            _ => None,
        }
    }

    /// The truth of a boolean, or of text that spells one.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Boolean(truth) => Some(*truth),
            Self::Text(text) => text.to_ascii_lowercase().parse().ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Meaning {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Boolean(truth) => truth.fmt(formatter),
            Self::Whole(number) => number.fmt(formatter),
            Self::Real(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

/// The distinct meanings of a layer, ranked by their lowest code, with an unlisted default below all.
#[derive(Debug)]
pub struct Meanings {
    layer: String,
    pub ranked: Vec<Meaning>,
    ranks: HashMap<String, usize>,
    listed: BTreeMap<i64, Option<usize>>,
    of_unlisted: Option<usize>,
    of_nodata: Option<usize>,
}

impl Meanings {
    /// A table with no rows is none.
    pub(super) fn new(layer: &str, table: ValueTable, nodata: Option<f64>) -> Result<Option<Self>, String> {
        let mut rows = BTreeMap::new();
        for row in table.rows.unwrap_or_default() {
            if row.value.fract() != 0.0 {
                return Err(format!("the value {} in its raster_table is not an integer", row.value));
            }
            rows.insert(row.value as i64, Meaning::from_json(&row.meaning)?);
        }
        let default =
            Meaning::from_json(&table.default_meaning)?.filter(|meaning| *meaning != Meaning::Text(String::new()));
        let unlisted_default = default.iter().filter(|_| !rows.values().contains(&default));
        let ranked =
            unlisted_default.chain(rows.values().flatten()).unique_by(ToString::to_string).cloned().collect_vec();
        let ranks: HashMap<_, _> = ranked.iter().map(ToString::to_string).zip(0..).collect();
        let rank = |meaning: &Option<Meaning>| meaning.as_ref().map(|meaning| ranks[&meaning.to_string()]);
        // A column holds meanings of several types as text, so 5 and "5" would become one group.
        let is_twin = |meaning: &&Meaning| {
            let first = &ranked[ranks[&meaning.to_string()]];
            matches!(first, Meaning::Text(_)) != matches!(meaning, Meaning::Text(_))
        };
        if let Some(twin) = rows.values().flatten().chain(&default).find(is_twin) {
            return Err(format!("its raster_table has {twin} both as text and not as text"));
        }
        let listed: BTreeMap<_, _> = rows.iter().map(|(code, meaning)| (*code, rank(meaning))).collect();
        let of_unlisted = rank(&default);
        let of_nodata = nodata.filter(|code| code.fract() == 0.0).and_then(|code| listed.get(&(code as i64)).copied());
        let of_nodata = of_nodata.unwrap_or(of_unlisted);
        Ok((!rows.is_empty()).then(|| Self { layer: layer.into(), ranked, ranks, listed, of_unlisted, of_nodata }))
    }

    pub fn are_numbers(&self) -> bool {
        self.ranked.iter().all(|meaning| meaning.number().is_some())
    }

    /// If the meanings are all whole numbers, the bits that the largest takes.
    pub fn whole_bits(&self) -> Option<u32> {
        let bits = |meaning: &Meaning| match meaning {
            Meaning::Whole(number) => Some(u64::BITS - number.unsigned_abs().leading_zeros()),
            _ => None,
        };
        self.ranked.iter().map(bits).fold_options(1, u32::max)
    }

    /// Whether the meanings are of several JSON types, which one Arrow column can hold only as text.
    pub fn are_mixed(&self) -> bool {
        !self.are_numbers() && !self.ranked.iter().map(std::mem::discriminant).all_equal()
    }

    /// The rank of the meaning that is written this way.
    pub fn rank_of(&self, text: &str) -> Option<usize> {
        self.ranks.get(text).copied()
    }

    /// What comparisons see for a code: its number in a table of numbers, and otherwise its rank.
    pub fn key(&self, code: Expr) -> Expr {
        let (are_numbers, are_whole) = (self.are_numbers(), self.whole_bits().is_some());
        let key = |rank: Option<usize>| match rank.map(|rank| &self.ranked[rank]) {
            _ if !are_numbers => ScalarValue::Int64(rank.map(|rank| rank as i64)),
            Some(Meaning::Whole(number)) if are_whole => ScalarValue::Int64(Some(*number)),
            _ if are_whole => ScalarValue::Int64(None),
            meaning => ScalarValue::Float64(meaning.and_then(Meaning::number)),
        };
        let listed = self.listed.iter().map(|(code, rank)| (*code, key(*rank)));
        Lookup::call(format!("{}.key", self.layer), listed, key(self.of_unlisted), key(self.of_nodata), code)
    }

    /// A code's truth: its meaning's if that is a boolean, and otherwise whether it has data and is not 0.
    pub fn truth(&self, code: Expr) -> Expr {
        let truth = |rank: Option<usize>, otherwise: bool| {
            rank.and_then(|rank| self.ranked[rank].truth()).unwrap_or(otherwise).into()
        };
        let mut listed = self.listed.clone();
        listed.entry(0).or_insert(self.of_unlisted);
        let listed = listed.into_iter().map(|(code, rank)| (code, truth(rank, code != 0)));
        Lookup::call(
            format!("{}.truth", self.layer),
            listed,
            truth(self.of_unlisted, true),
            truth(self.of_nodata, false),
            code,
        )
    }

    /// The type of [`Self::value`].
    pub fn value_type(&self) -> DataType {
        if self.ranked.iter().all(|meaning| matches!(meaning, Meaning::Boolean(_))) {
            DataType::Boolean
        } else {
            DataType::Utf8
        }
    }

    /// The meaning of a rank.
    pub fn value(&self, rank: Expr) -> Expr {
        if self.value_type() == DataType::Boolean {
            return self.by_rank("value", rank, |meaning| ScalarValue::Boolean(meaning.and_then(Meaning::truth)));
        }
        self.by_rank("value", rank, |meaning| ScalarValue::Utf8(meaning.map(ToString::to_string)))
    }

    /// 1 or 0 for a rank, if every meaning is a boolean.
    pub fn one_or_zero(&self, rank: Expr) -> Option<Expr> {
        let number = |meaning: Option<&Meaning>| ScalarValue::Int64(meaning.and_then(Meaning::truth).map(i64::from));
        self.ranked.iter().all(|meaning| meaning.truth().is_some()).then(|| self.by_rank("number", rank, number))
    }

    /// A rank's place when results are sorted: booleans and numbers by size, then text by code point.
    pub fn sort_position(&self, rank: Expr) -> Expr {
        let size = |meaning: &Meaning| match meaning {
            Meaning::Boolean(truth) => f64::from(*truth),
            other => other.number().unwrap_or(f64::INFINITY),
        };
        let sorted = self.ranked.iter().map(|meaning| (size(meaning), meaning.to_string()));
        let sorted = sorted.sorted_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        let positions: HashMap<_, _> = sorted.map(|(_, text)| text).zip(0..).collect();
        self.by_rank("order", rank, |meaning| {
            ScalarValue::Int64(meaning.map(|meaning| positions[&meaning.to_string()]))
        })
    }

    fn by_rank(&self, purpose: &str, rank: Expr, result: impl Fn(Option<&Meaning>) -> ScalarValue) -> Expr {
        let listed = (0..).zip(self.ranked.iter().map(Some).map(&result));
        Lookup::call(format!("{}.{purpose}", self.layer), listed, result(None), result(None), rank)
    }

    /// Each meaning by rank, or `None` for one that only the `nodata` code has.
    pub fn of_data(&self, nodata: Option<f64>) -> Vec<Option<String>> {
        let listed = self.listed.iter().filter(|(code, _)| Some(**code as f64) != nodata).map(|(_, rank)| *rank);
        let mut names = vec![None; self.ranked.len()];
        for rank in listed.chain([self.of_unlisted]).flatten() {
            names[rank] = Some(self.ranked[rank].to_string());
        }
        names
    }

    /// The meanings as a short list.
    pub fn summary(&self) -> String {
        match &self.ranked[..] {
            [first, second, _, _, _, _, _, _, .., last] => format!("{first}, {second} ... {last}"),
            all => all.iter().join(", "),
        }
    }
}

//! What a text cell means, and so which type its column has.

use std::ops::BitOr;

use datafusion::arrow::datatypes::DataType;

/// How R, pandas, spreadsheets and databases write that there is no number. Among text, such as countries, they are
/// text.
const MISSING_WORDS: [&str; 7] = ["NA", "N/A", "#N/A", "NaN", "NULL", "None", "\\N"];

const BOOLEAN: u8 = 1;
const WHOLE: u8 = 2;
const DOTTED: u8 = 4;
const WITH_COMMA: u8 = 8;
/// Set beside the last two by a number such as `1.5`, whose mark cannot be one of thousands as that of `1.500` can.
const SURELY_DECIMAL: u8 = 16;
const MISSING: u8 = 32;
const TEXT: u8 = 64;

/// The forms that some cells take. `|` gives those of two sets of cells together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forms(u8);

impl BitOr for Forms {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Forms {
    /// The form of one trimmed cell.
    pub fn of(cell: &str) -> Self {
        let digits = cell.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(cell);
        Self(match digits.as_bytes() {
            _ if cell.is_empty() => 0,
            // A code such as `007`, or an id too long for 64 bits, must keep its digits.
            [b'0', b'0'..=b'9', ..] => TEXT,
            [b'0'..=b'9', ..] if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                whole(cell).map_or(TEXT, |_| WHOLE)
            }
            [b'0'..=b'9' | b'.' | b',', ..] if decimal(cell).is_some_and(f64::is_finite) => {
                let mark = if cell.contains(',') { WITH_COMMA } else { DOTTED };
                mark | if may_have_thousands(digits) { 0 } else { SURELY_DECIMAL }
            }
            _ if boolean(cell).is_some() => BOOLEAN,
            _ if is_missing(cell) => MISSING,
            _ => TEXT,
        })
    }

    /// Whether some cell is plainly no number, so that no other can change the type.
    pub fn is_text(self) -> bool {
        self.0 & TEXT != 0
    }

    /// Whether some cell is a number with a comma in it.
    pub fn has_commas(self) -> bool {
        self.0 & WITH_COMMA != 0
    }

    /// Whether some cell is a number with a point or a comma in it.
    pub fn has_mark(self) -> bool {
        self.0 & (DOTTED | WITH_COMMA) != 0
    }

    /// Whether a file writes decimal commas, if these are the forms of its coordinates.
    pub fn show_decimal_commas(self, delimiter: u8) -> bool {
        self.has_commas() || (delimiter == b';' && self.0 & DOTTED == 0)
    }

    /// The column's type. One whose mark is not the file's decimal one, and may be one of thousands, stays text.
    pub fn data_type(self, has_decimal_commas: bool) -> DataType {
        let usual_mark = if has_decimal_commas { WITH_COMMA } else { DOTTED };
        match self.0 & !(MISSING | SURELY_DECIMAL) {
            0 if self.0 == 0 => DataType::Null,
            BOOLEAN => DataType::Boolean,
            WHOLE => DataType::Int64,
            marks if marks & !WHOLE == usual_mark => DataType::Float64,
            marks if marks & !WHOLE == DOTTED && self.0 & SURELY_DECIMAL != 0 => DataType::Float64,
            _ => DataType::Utf8,
        }
    }
}

/// Whether a cell is a word that stands for no number.
pub fn is_missing(cell: &str) -> bool {
    MISSING_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// `true` or `false`, in any letter case.
pub(super) fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, truth)| word.eq_ignore_ascii_case(cell).then_some(truth))
}

/// A whole number. Data frames write 3 as 3.0 in a column that has gaps.
pub fn whole(cell: &str) -> Option<i64> {
    let is_whole = |real: &f64| real.fract() == 0.0 && real.abs() < 1e15 && !may_have_thousands(cell);
    cell.parse().ok().or_else(|| decimal(cell).filter(is_whole).map(|real| real as i64))
}

/// A number that has no thousands, such as a coordinate, so that its comma can only be a decimal one.
pub fn decimal(text: &str) -> Option<f64> {
    text.parse().or_else(|_| text.replace(',', ".").replace('\u{2212}', "-").parse()).ok()
}

/// The number in a trimmed cell of coordinates, which is NaN if it is missing. Any other text gives nothing.
pub fn coordinate(cell: &str) -> Option<f64> {
    if cell.is_empty() {
        return Some(f64::NAN);
    }
    decimal(cell).or_else(|| is_missing(cell).then_some(f64::NAN))
}

fn may_have_thousands(cell: &str) -> bool {
    let parts = cell.trim_start_matches(['-', '+', '\u{2212}']).split_once([',', '.']);
    parts.is_some_and(|(head, tail)| head.len() <= 3 && head != "0" && tail.len() == 3)
}

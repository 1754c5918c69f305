//! A layer as expressions over the stored codes in the table of pixels.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast, ident, lit, try_cast};
use quadrat_raster::image::pixel_bytes;

use super::calc::{Calc, Decoding, Magnitude};
use super::{Definition, Meanings, Origin, Storage};
use crate::functions::{Compiled, Numpy, finite, wide_type, without_nodata};
use crate::table::PixelColumn;

/// What an expression's values are.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Whole numbers of at most this many bits, the sign aside. Arithmetic on them is exact.
    Whole(u32),
    Real,
    Date,
    /// Ranks that stand for these meanings.
    Label(Arc<Meanings>),
    /// Anything else that SQL can make.
    Other(DataType),
}

/// The type that holds whole numbers of this many bits, if one does.
pub fn whole_type(bits: u32) -> Option<DataType> {
    match bits {
        0..=63 => Some(DataType::Int64),
        64..=126 => Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)),
        _ => None,
    }
}

#[derive(Debug)]
pub struct Layer {
    pub name: String,
    /// What comparisons and groups see: the value, or the rank of a label.
    pub key: Expr,
    pub kind: Kind,
    /// False on the pixels that FROM drops.
    pub has_data: Expr,
    /// What a boolean literal is compared with. It is never NULL.
    pub truth: Expr,
    pub meanings: Option<Arc<Meanings>>,
    /// The literal that stands for NULL.
    pub null_code: Option<f64>,
}

/// A layer's code, which is NULL where it has no data.
struct Code {
    /// The code, or the code per hectare. The tally rule needs the area as a factor of its own.
    factor: Expr,
    data_type: DataType,
    is_per_hectare: bool,
    magnitude: Magnitude,
}

impl Code {
    fn real(factor: Expr, is_per_hectare: bool) -> Self {
        Self { factor, data_type: DataType::Float64, is_per_hectare, magnitude: Magnitude::ANY }
    }

    fn bits(&self) -> Option<u32> {
        (self.magnitude.is_whole && self.magnitude.bound.is_finite())
            .then(|| self.magnitude.bound.max(2.0).log2().ceil() as u32)
    }

    fn value(&self) -> Expr {
        if self.is_per_hectare { self.factor.clone() * PixelColumn::Area.expr() } else { self.factor.clone() }
    }

    fn apply(&self, calc: &Calc, nodata: Option<f64>) -> Self {
        // Whether the product is nodata can be told from the factor only if nodata is 0 or NaN.
        let is_per_hectare =
            calc.is_proportional_to_area(self.is_per_hectare) && nodata.is_none_or(|code| !code.is_normal());
        let (input, area) =
            if is_per_hectare { (self.factor.clone(), lit(1.0)) } else { (self.value(), PixelColumn::Area.expr()) };
        let factor = finite(calc.to_expr(&cast(input, DataType::Float64), &area), nodata);
        match calc.magnitude(self.magnitude) {
            magnitude if magnitude.is_whole && magnitude.bound < i64::MAX as f64 => {
                let data_type = DataType::Int64;
                Self { factor: try_cast(factor, data_type.clone()), data_type, is_per_hectare, magnitude }
            }
            _ => Self::real(factor, is_per_hectare),
        }
    }
}

impl Definition {
    fn code(&self, stored_type: &DataType) -> Code {
        match &self.origin {
            Origin::Stored(storage) => {
                let factor = without_nodata(ident(&self.name), self.nodata);
                if let Some((scale, offset)) = storage.scaling() {
                    return Code::real(cast(factor, DataType::Float64) * lit(scale) + lit(offset), false);
                }
                let bits = 8 * pixel_bytes(stored_type) as i32 - i32::from(stored_type.is_signed_integer());
                let magnitude = if stored_type.is_integer() {
                    Magnitude { bound: 2f64.powi(bits), is_whole: true }
                } else {
                    Magnitude::ANY
                };
                Code { factor, data_type: wide_type(stored_type), is_per_hectare: false, magnitude }
            }
            Origin::Derived(source, calc) => source.code(stored_type).apply(calc, self.nodata),
            Origin::AreaOf(source) => {
                let is_present = cast(source.code(stored_type).factor, DataType::Float64).gt(lit(0.0)).is_true();
                Code::real(cast(is_present, DataType::Float64), true)
            }
        }
    }

    /// The layer's expressions, given the type in which its source's values are stored.
    pub fn layer(&self, stored_type: &DataType) -> Layer {
        let columns = [
            Field::new(&self.stored().0.name, stored_type.clone(), true),
            Field::new(PixelColumn::Area.expr().to_string(), DataType::Float64, true),
        ];
        let call = |part, expr, data_type| Compiled::call(format!("{}.{part}", self.name), expr, data_type, &columns);
        let compiled = |part, code: Code| Code { factor: call(part, code.factor, code.data_type.clone()), ..code };
        let code = compiled("code", self.code(stored_type));
        let is_nonzero = cast(code.factor.clone(), DataType::Float64).not_eq(lit(0.0)).is_true();
        let has_data = match self.origin {
            Origin::AreaOf(_) => is_nonzero.clone(),
            _ => code.factor.clone().is_not_null(),
        };
        let number = |code: &Code| (code.value(), code.bits().map_or(Kind::Real, Kind::Whole));
        let (mut truth, mut meanings, mut null_code) = (is_nonzero, None, None);
        let (key, kind) = match &self.decoding {
            Decoding::None => {
                null_code = self
                    .nodata
                    .filter(|_| !matches!(&self.origin, Origin::Stored(storage) if storage.scaling().is_some()));
                number(&code)
            }
            Decoding::Arithmetic(calc) => number(&compiled("value", code.apply(calc, None))),
            Decoding::Date { first_day } => {
                let day = Numpy::Floor.call(vec![cast(code.value(), DataType::Float64) + lit(f64::from(*first_day))]);
                (call("date", cast(try_cast(day, DataType::Int32), DataType::Date32), DataType::Date32), Kind::Date)
            }
            Decoding::Table(table) => {
                (truth, meanings) = (table.truth(code.value()), Some(Arc::clone(table)));
                let numbers = table
                    .are_numbers()
                    .then(|| table.whole_bits().map_or(Kind::Real, |bits| Kind::Whole(bits.min(63))));
                (table.key(code.value()), numbers.unwrap_or_else(|| Kind::Label(Arc::clone(table))))
            }
        };
        Layer { name: self.name.clone(), key, kind, has_data, truth, meanings, null_code }
    }
}

impl Storage {
    fn scaling(&self) -> Option<(f64, f64)> {
        let Self::Band(file, band) = self else { return None };
        let band = &file.dataset.bands[*band];
        Some((band.scale, band.offset)).filter(|scaling| *scaling != (1.0, 0.0))
    }
}

impl Kind {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Whole(bits) => whole_type(*bits).unwrap_or(DataType::Float64),
            Self::Real => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Label(_) => DataType::Int64,
            Self::Other(data_type) => data_type.clone(),
        }
    }

    /// Zero, for a numeric kind.
    pub fn zero(&self) -> Expr {
        lit(ScalarValue::new_zero(&self.data_type()).unwrap_or(ScalarValue::Null))
    }
}

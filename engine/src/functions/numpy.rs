//! numpy's operations on doubles. SQL's differ on remainders, NaN, division by zero and the result of a comparison.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Each takes and gives `Float64`, and is NULL where any operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Numpy {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
    Floor,
    Ceil,
    Truncate,
    SquareRoot,
    Where,
    /// The second operand.
    Second,
}

impl Numpy {
    pub fn infix(sign: &str) -> Option<Self> {
        Some(match sign {
            "+" => Self::Add,
            "-" => Self::Subtract,
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "//" => Self::FloorDivide,
            "%" => Self::Remainder,
            "**" => Self::Power,
            "<" => Self::Less,
            "<=" => Self::LessEqual,
            ">" => Self::Greater,
            ">=" => Self::GreaterEqual,
            "==" => Self::Equal,
            "!=" => Self::NotEqual,
            "&" => Self::And,
            "|" => Self::Or,
            _ => return None,
        })
    }

    pub fn call(self, operands: Vec<Expr>) -> Expr {
        let (name, signature) = (format!("np.{self:?}").to_lowercase(), Signature::variadic_any(Volatility::Immutable));
        ScalarUDF::from(Function { operation: self, name, signature }).call(operands)
    }
}

pub fn is_operation(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(call) if call.func.inner().is::<Function>())
}

quadrat_raster::vectorised! {
    fn apply(operation: Numpy, operands: &[&[f64]]) -> Vec<f64> {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        match operation {
            Numpy::Add => each(a, b, |a, b| a + b),
            Numpy::Subtract => each(a, b, |a, b| a - b),
            Numpy::Multiply => each(a, b, |a, b| a * b),
            Numpy::Divide => each(a, b, |a, b| a / b),
            Numpy::FloorDivide if are_small_wholes(a, b) => each(a, b, |a, b| (a / b).floor()),
            Numpy::FloorDivide => each(a, b, |a, b| if b == 0.0 { a / b } else { ((a - remainder(a, b)) / b).round() }),
            Numpy::Remainder if are_small_wholes(a, b) => each(a, b, |a, b| a - b * (a / b).floor()),
            Numpy::Remainder => each(a, b, remainder),
            Numpy::Power => each(a, b, f64::powf),
            Numpy::Less => each(a, b, |a, b| (a < b).into()),
            Numpy::LessEqual => each(a, b, |a, b| (a <= b).into()),
            Numpy::Greater => each(a, b, |a, b| (a > b).into()),
            Numpy::GreaterEqual => each(a, b, |a, b| (a >= b).into()),
            Numpy::Equal => each(a, b, |a, b| (a == b).into()),
            Numpy::NotEqual => each(a, b, |a, b| (a != b).into()),
            Numpy::And => each(a, b, |a, b| (a != 0.0 && b != 0.0).into()),
            Numpy::Or => each(a, b, |a, b| (a != 0.0 || b != 0.0).into()),
            Numpy::Floor => each(a, b, |a, _| a.floor()),
            Numpy::Ceil => each(a, b, |a, _| a.ceil()),
            Numpy::Truncate => each(a, b, |a, _| a.trunc()),
            Numpy::SquareRoot => each(a, b, |a, _| a.sqrt()),
            Numpy::Second => b.to_vec(),
            Numpy::Where => itertools::izip!(a, operands[1], b)
                .map(|(&test, &yes, &no)| if test != 0.0 { yes } else { no })
                .collect(),
        }
    }
}

/// A loop of its own, unlike `collect`, is compiled with its caller's vector instructions.
#[inline(always)]
fn each(a: &[f64], b: &[f64], operation: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let mut results = a.to_vec();
    for (a, &b) in results.iter_mut().zip(b) {
        *a = operation(*a, b);
    }
    results
}

/// Whether the floor of each quotient is exact, as it is for codes. That spares `fmod`, which is many times slower.
#[inline(always)]
fn are_small_wholes(dividends: &[f64], divisors: &[f64]) -> bool {
    let is_small_whole = |value: f64| (value == value.floor()) & (value.abs() < 1e15);
    let mut all = true;
    for (&a, &b) in dividends.iter().zip(divisors) {
        all &= is_small_whole(a) & is_small_whole(b) & (b > 0.0);
    }
    all
}

/// The remainder that takes the divisor's sign.
fn remainder(a: f64, b: f64) -> f64 {
    let truncated = a % b;
    if truncated != 0.0 && (truncated < 0.0) != (b < 0.0) { truncated + b } else { truncated.copysign(b) }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    operation: Numpy,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|operand| operand.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let valid = arrays.iter().fold(None, |valid, array| NullBuffer::union(valid.as_ref(), array.nulls()));
        let operands: Vec<&[f64]> =
            arrays.iter().map(|array| &array.as_primitive::<Float64Type>().values()[..]).collect();
        Ok(ColumnarValue::Array(Arc::new(Float64Array::new(apply(self.operation, &operands).into(), valid))))
    }
}

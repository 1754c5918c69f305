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
    /// The operand, with NaN in place of an infinity.
    Finite,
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

    fn apply(self, operands: &[&[f64]]) -> Vec<f64> {
        fn each(a: &[f64], b: &[f64], operation: impl Fn(f64, f64) -> f64) -> Vec<f64> {
            a.iter().zip(b).map(|(&a, &b)| operation(a, b)).collect()
        }
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        match self {
            Self::Add => each(a, b, |a, b| a + b),
            Self::Subtract => each(a, b, |a, b| a - b),
            Self::Multiply => each(a, b, |a, b| a * b),
            Self::Divide => each(a, b, |a, b| a / b),
            Self::FloorDivide => each(a, b, |a, b| if b == 0.0 { a / b } else { ((a - remainder(a, b)) / b).round() }),
            Self::Remainder => each(a, b, remainder),
            Self::Power => each(a, b, f64::powf),
            Self::Less => each(a, b, |a, b| (a < b).into()),
            Self::LessEqual => each(a, b, |a, b| (a <= b).into()),
            Self::Greater => each(a, b, |a, b| (a > b).into()),
            Self::GreaterEqual => each(a, b, |a, b| (a >= b).into()),
            Self::Equal => each(a, b, |a, b| (a == b).into()),
            Self::NotEqual => each(a, b, |a, b| (a != b).into()),
            Self::And => each(a, b, |a, b| (a != 0.0 && b != 0.0).into()),
            Self::Or => each(a, b, |a, b| (a != 0.0 || b != 0.0).into()),
            Self::Floor => each(a, b, |a, _| a.floor()),
            Self::Ceil => each(a, b, |a, _| a.ceil()),
            Self::Truncate => each(a, b, |a, _| a.trunc()),
            Self::SquareRoot => each(a, b, |a, _| a.sqrt()),
            Self::Finite => each(a, b, |a, _| if a.is_finite() { a } else { f64::NAN }),
            Self::Second => b.to_vec(),
            Self::Where => itertools::izip!(a, operands[1], b)
                .map(|(&test, &yes, &no)| if test != 0.0 { yes } else { no })
                .collect(),
        }
    }
}

/// The remainder that takes the divisor's sign.
fn remainder(a: f64, b: f64) -> f64 {
    // Codes are small integers, for which this is several times faster than `fmod`.
    let truncated = match (a as i32, b as i32) {
        (x, y @ 1..) if (f64::from(x), f64::from(y)) == (a, b) => f64::from(x % y),
        _ => a % b,
    };
    if truncated != 0.0 && (truncated < 0.0) != (b < 0.0) { truncated + b } else { truncated }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Function {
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
        Ok(ColumnarValue::Array(Arc::new(Float64Array::new(self.operation.apply(&operands).into(), valid))))
    }
}

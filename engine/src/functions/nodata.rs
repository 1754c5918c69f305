//! `without_nodata(x, code)`: `x` in a wide type, or NULL where it is `code` or NaN. `finite(x, code)` drops infinity too.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use quadrat_raster::kernel::{are_finite, has_data};

use crate::catalog::whole_type;

/// A number in a wide type, or NULL where it is `nodata` or NaN.
pub fn without_nodata(value: Expr, nodata: Option<f64>) -> Expr {
    static FUNCTION: LazyLock<ScalarUDF> = LazyLock::new(|| WithoutNodata::udf(false));
    FUNCTION.call(vec![value, lit(nodata.unwrap_or(f64::NAN))])
}

/// A computed double, or NULL where it is `nodata`, NaN or infinite.
pub fn finite(value: Expr, nodata: Option<f64>) -> Expr {
    static FUNCTION: LazyLock<ScalarUDF> = LazyLock::new(|| WithoutNodata::udf(true));
    FUNCTION.call(vec![value, lit(nodata.unwrap_or(f64::NAN))])
}

/// The `x` of `finite(x, None)`.
pub fn inside_finite(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match (call.func.inner().downcast_ref::<WithoutNodata>()?, &call.args[..]) {
        (WithoutNodata { drops_infinity: true, .. }, [value, Expr::Literal(ScalarValue::Float64(Some(code)), _)]) => {
            code.is_nan().then_some(value)
        }
        _ => None,
    }
}

/// The type that [`without_nodata`] gives for numbers of this one.
pub fn wide_type(numbers: &DataType) -> DataType {
    let bits = if *numbers == DataType::UInt64 { 64 } else { 63 };
    whole_type(bits).filter(|_| numbers.is_integer()).unwrap_or(DataType::Float64)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct WithoutNodata {
    signature: Signature,
    drops_infinity: bool,
}

impl WithoutNodata {
    fn udf(drops_infinity: bool) -> ScalarUDF {
        Self { signature: Signature::any(2, Volatility::Immutable), drops_infinity }.into()
    }
}

impl ScalarUDFImpl for WithoutNodata {
    fn name(&self) -> &str {
        if self.drops_infinity { "finite" } else { "without_nodata" }
    }

    /// As with a cast, a column without an alias is named for what is inside.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(wide_type(&arguments[0]))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let nodata = match &call.args[1] {
            ColumnarValue::Scalar(ScalarValue::Float64(Some(code))) => *code,
            _ => f64::NAN,
        };
        let values = call.args[0].to_array(call.number_rows)?;
        let present = match values.as_primitive_opt::<Float64Type>().filter(|_| self.drops_infinity) {
            Some(doubles) if nodata.is_nan() => are_finite(doubles.values()),
            Some(doubles) => &are_finite(doubles.values()) & &has_data(&values, nodata),
            None => has_data(&values, nodata),
        };
        let valid = NullBuffer::union(values.nulls(), Some(&NullBuffer::new(present)));
        let valid = valid.filter(|valid| valid.null_count() > 0);
        // Adding zero turns -0 into 0, which Arrow would otherwise sort and group apart from it.
        let wide: ArrayRef = match values.data_type() {
            DataType::Float32 => {
                let wide = values.as_primitive::<Float32Type>().values().iter().map(|&value| f64::from(value) + 0.0);
                Arc::new(Float64Array::new(wide.collect::<Vec<_>>().into(), valid))
            }
            DataType::Float64 => {
                let wide = values.as_primitive::<Float64Type>().values().iter().map(|&value| value + 0.0);
                Arc::new(Float64Array::new(wide.collect::<Vec<_>>().into(), valid))
            }
            _ => make_array(cast(&values, call.return_type())?.into_data().into_builder().nulls(valid).build()?),
        };
        Ok(ColumnarValue::Array(wide))
    }
}

//! A limit on the functions that multiply the length of text. DataFusion's memory pool does not see what they allocate.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

/// The text that one call may make, for a batch of rows.
const MAX_MIB: usize = 128;

/// The function, with the limit if it needs one.
pub fn bounded(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    match function.name() {
        "repeat" | "lpad" | "rpad" | "replace" | "regexp_replace" => Arc::new(Bounded(function).into()),
        _ => function,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The mean and the greatest of an argument: of its numbers, or of the lengths of its texts.
        let sizes = |argument: usize| {
            let values = match &call.args[argument] {
                ColumnarValue::Array(values) => Arc::clone(values),
                ColumnarValue::Scalar(value) => value.to_array()?,
            };
            let sizes = cast(&length(&values).unwrap_or(values), &DataType::Float64)?;
            let each = || sizes.as_primitive::<Float64Type>().iter().flatten();
            Result::<_>::Ok((each().sum::<f64>() / sizes.len().max(1) as f64, each().fold(0.0, f64::max)))
        };
        let bytes_a_row = match self.name() {
            "repeat" => sizes(0)?.0 * sizes(1)?.1,
            "lpad" | "rpad" => 4.0 * sizes(1)?.1,
            _ => (sizes(0)?.0 + 1.0) * sizes(2)?.1,
        };
        if bytes_a_row * call.number_rows.max(1) as f64 > (MAX_MIB << 20) as f64 {
            return plan_err!("{} would need more memory than its limit of {MAX_MIB} MiB", self.name());
        }
        self.0.invoke_with_args(call)
    }
}

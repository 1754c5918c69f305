//! `h3(latitude, longitude, resolution)`: the H3 cell of a point, as lower-case hex.

mod locator;

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Builder, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use h3o::{CellIndex, Resolution};

use self::locator::Locator;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct H3 {
    signature: Signature,
    is_text: bool,
}

impl H3 {
    pub fn udf() -> ScalarUDF {
        let types = vec![DataType::Float64, DataType::Float64, DataType::Int64];
        Self { signature: Signature::exact(types, Volatility::Immutable), is_text: true }.into()
    }
}

/// The H3 cell of a latitude and a longitude at a resolution, as lower-case hex.
pub fn h3(arguments: Vec<Expr>) -> Expr {
    H3::udf().call(arguments)
}

fn resolution(number: i64) -> Result<Resolution> {
    let resolution = u8::try_from(number).ok().and_then(|number| Resolution::try_from(number).ok());
    resolution.ok_or_else(|| plan_datafusion_err!("The resolution of h3 is from 0 to 15, not {number}"))
}

/// If this is a call of `h3`, the same cell as a number, which is a cheaper key than its text.
pub fn h3_number(expr: &Expr) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let function = call.func.inner().downcast_ref::<H3>().filter(|function| function.is_text)?;
    Some(ScalarUDF::from(H3 { signature: function.signature.clone(), is_text: false }).call(call.args.clone()))
}

impl ScalarUDFImpl for H3 {
    fn name(&self) -> &str {
        if self.is_text { "h3" } else { "h3_number" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.is_text { DataType::Utf8 } else { DataType::Int64 })
    }

    /// Refuses a wrong resolution before any pixel is read.
    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if let Some(Expr::Literal(ScalarValue::Int64(Some(number)), _)) = arguments.last() {
            resolution(*number)?;
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let length = arrays[0].len();
        if !self.is_text {
            let mut numbers = Int64Builder::with_capacity(length);
            for_each_cell(&arrays, |cell| numbers.append_option(cell.map(|cell| u64::from(cell).cast_signed())))?;
            return Ok(ColumnarValue::Array(Arc::new(numbers.finish())));
        }
        let (mut cells, mut last, mut text) = (StringBuilder::with_capacity(length, 15 * length), None, String::new());
        for_each_cell(&arrays, |cell| {
            if let Some(cell) = cell.filter(|_| cell != last) {
                text.clear();
                let _ = write!(text, "{cell}");
            }
            last = cell;
            cells.append_option(cell.map(|_| &text));
        })?;
        Ok(ColumnarValue::Array(Arc::new(cells.finish())))
    }
}

fn for_each_cell(arguments: &[ArrayRef], mut visit: impl FnMut(Option<CellIndex>)) -> Result<()> {
    let (mut locator, degrees) = (Locator::default(), |index: usize| arguments[index].as_primitive::<Float64Type>());
    for row in itertools::izip!(degrees(0), degrees(1), arguments[2].as_primitive::<Int64Type>()) {
        visit(match row {
            (Some(latitude), Some(longitude), Some(number)) => locator.cell(latitude, longitude, resolution(number)?),
            _ => None,
        });
    }
    Ok(())
}

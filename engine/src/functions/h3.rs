//! `h3(latitude, longitude, resolution)`: the H3 cell of a point, as lower-case hex.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use h3o::{LatLng, Resolution};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct H3(Signature);

impl H3 {
    pub fn udf() -> ScalarUDF {
        Self(Signature::exact(vec![DataType::Float64, DataType::Float64, DataType::Int64], Volatility::Immutable))
            .into()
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

impl ScalarUDFImpl for H3 {
    fn name(&self) -> &str {
        "h3"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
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
        let (latitudes, longitudes) =
            (arrays[0].as_primitive::<Float64Type>(), arrays[1].as_primitive::<Float64Type>());
        let mut cells = StringBuilder::with_capacity(latitudes.len(), 15 * latitudes.len());
        let (mut last, mut text) = (None, String::new());
        for (latitude, longitude, number) in
            itertools::izip!(latitudes, longitudes, arrays[2].as_primitive::<Int64Type>())
        {
            let on_earth = latitude.filter(|latitude| latitude.abs() <= 90.0).zip(longitude);
            let point = on_earth.and_then(|(latitude, longitude)| LatLng::new(latitude, longitude).ok());
            let cell =
                point.zip(number.map(resolution).transpose()?).map(|(point, resolution)| point.to_cell(resolution));
            if let Some(cell) = cell.filter(|_| cell != last) {
                text.clear();
                write!(text, "{cell}")?;
            }
            last = cell;
            cells.append_option(cell.map(|_| &text));
        }
        Ok(ColumnarValue::Array(Arc::new(cells.finish())))
    }
}

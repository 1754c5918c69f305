//! The scalar functions of SQL over points.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_datafusion_err, resources_err};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use h3o::{CellIndex, LatLng};
use quadrat_engine::SCALARS;

/// These make an array of any size from a number, and have no use on points.
const LEFT_OUT: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

/// Raster SQL's functions, those on lists, and those on H3 cells. No call makes more than `max_bytes` of text.
pub fn scalars(max_bytes: usize) -> Vec<Arc<ScalarUDF>> {
    let of_cells = [
        of_cell("h3_latitude", |cell| LatLng::from(cell).lat()),
        of_cell("h3_longitude", |cell| LatLng::from(cell).lng()),
        of_cell("h3_area_km2", CellIndex::area_km2),
    ];
    let all = SCALARS.iter().cloned().chain(all_default_nested_functions()).chain(of_cells);
    let bounded = |function: Arc<ScalarUDF>| match function.name() {
        "repeat" | "lpad" | "rpad" | "replace" | "regexp_replace" => Arc::new(Bounded { function, max_bytes }.into()),
        _ => function,
    };
    all.filter(|function| !LEFT_OUT.contains(&function.name())).map(bounded).collect()
}

fn of_cell(name: &str, measure: fn(CellIndex) -> f64) -> Arc<ScalarUDF> {
    let call = move |arguments: &[ColumnarValue]| {
        let of_text =
            |text: &str| text.parse().map(measure).map_err(|_| exec_datafusion_err!("{text} is not an H3 cell"));
        let cells = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        let measures = cells.as_string::<i32>().iter().map(|cell| cell.map(of_text).transpose());
        Ok(ColumnarValue::Array(Arc::new(measures.collect::<Result<Float64Array>>()?)))
    };
    Arc::new(create_udf(name, vec![DataType::Utf8], DataType::Float64, Volatility::Immutable, Arc::new(call)))
}

/// A function that can multiply the length of text. DataFusion's memory pool does not see what functions allocate.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    function: Arc<ScalarUDF>,
    max_bytes: usize,
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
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
        if bytes_a_row * call.number_rows.max(1) as f64 > self.max_bytes as f64 {
            return resources_err!("{} would need more memory than the limit", self.name());
        }
        self.function.invoke_with_args(call)
    }
}

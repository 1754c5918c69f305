//! The scalar functions of SQL over points.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use h3o::{CellIndex, LatLng};
use quadrat_engine::SCALARS;

/// These make an array of any size from a number, and have no use on points.
const LEFT_OUT: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

/// Raster SQL's functions, those on lists, and those on H3 cells.
pub fn scalars() -> Vec<Arc<ScalarUDF>> {
    let of_cells = [
        of_cell("h3_latitude", |cell| LatLng::from(cell).lat()),
        of_cell("h3_longitude", |cell| LatLng::from(cell).lng()),
        of_cell("h3_area_km2", CellIndex::area_km2),
    ];
    let all = SCALARS.iter().cloned().chain(all_default_nested_functions()).chain(of_cells);
    all.filter(|function| !LEFT_OUT.contains(&function.name())).collect()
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

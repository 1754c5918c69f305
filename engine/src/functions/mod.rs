//! The SQL functions that DataFusion lacks, and the way to those that it has.

mod bounded;
mod checked;
mod compiled;
mod h3;
mod histogram;
mod lookup;
mod nodata;
mod numpy;
mod pooled;

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};

pub use self::checked::checked;
pub(crate) use self::compiled::Compiled;
pub use self::h3::h3;
pub(crate) use self::h3::h3_number;
pub(crate) use self::histogram::HistogramStatistic;
pub(crate) use self::lookup::Lookup;
pub use self::nodata::without_nodata;
pub(crate) use self::nodata::{finite, inside_finite, wide_type};
pub(crate) use self::numpy::Numpy;
pub(crate) use self::pooled::pooled_deviations;
use crate::text;

// Building DataFusion's functions takes longer than a small query, so each list waits until a query needs it.
/// The scalar functions of Raster SQL: `h3`, and DataFusion's less those on arrays.
pub static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let standard = datafusion::functions::all_default_functions().into_iter().map(bounded::bounded);
    standard.chain([Arc::new(h3::H3::udf())]).collect()
});
pub(crate) static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(|| [HistogramStatistic::all(), SessionStateDefaults::default_aggregate_functions()].concat());
pub(crate) static WINDOWS: LazyLock<Vec<Arc<WindowUDF>>> =
    LazyLock::new(SessionStateDefaults::default_window_functions);

/// What plans SQL's special syntax, such as `EXTRACT`. Array functions are left out, to keep the Lambda small.
pub static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
    vec![
        Arc::new(checked::CheckedArithmetic),
        Arc::new(datafusion::functions::core::planner::CoreFunctionPlanner::default()),
        Arc::new(datafusion::functions::datetime::planner::DatetimeFunctionPlanner),
        Arc::new(datafusion::functions::unicode::planner::UnicodeFunctionPlanner),
        Arc::new(datafusion::functions_aggregate::planner::AggregateFunctionPlanner),
        Arc::new(datafusion::functions_window::planner::WindowFunctionPlanner),
    ]
});

pub(crate) fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    SCALARS.iter().find(|function| answers_to(name, function.name(), function.aliases())).cloned()
}

pub(crate) fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let name = match name {
        "variance" => "var_samp",
        "stdev" => "stddev",
        other => other,
    };
    AGGREGATES.iter().find(|function| answers_to(name, function.name(), function.aliases())).cloned()
}

pub(crate) fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOWS.iter().find(|function| answers_to(name, function.name(), function.aliases())).cloned()
}

/// If no function has this name, a suggestion of one that is near, which may be empty.
pub(crate) fn unknown(name: &str) -> Option<String> {
    let names = AGGREGATES.iter().map(|function| function.name()).chain(SCALARS.iter().map(|function| function.name()));
    (scalar(name).is_none() && aggregate(name).is_none() && window(name).is_none())
        .then(|| text::suggestion(name, names.chain(["isoweek"])))
}

/// Whether this node calls a function other than those that layers are made of. Some of DataFusion's, such as
/// `coalesce`, run only once they are simplified.
pub(crate) fn needs_simplifying(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    let function = call.func.inner();
    let is_a_layer = function.is::<Compiled>() || function.is::<Lookup>();
    !(is_a_layer || function.is::<nodata::WithoutNodata>() || numpy::is_operation(expr))
}

fn answers_to(wanted: &str, name: &str, aliases: &[String]) -> bool {
    name == wanted || aliases.iter().any(|alias| alias == wanted)
}

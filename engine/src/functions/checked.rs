//! Integer arithmetic in outer queries. DataFusion's wraps around on overflow, which would be a wrong number.

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::without_nodata;

/// Makes overflow an error. A zero divisor gives NULL, so that one empty zone does not stop a list.
#[derive(Debug)]
pub struct CheckedIntegers;

impl ExprPlanner for CheckedIntegers {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let name = match expr.op {
            BinaryOperator::Plus => "add",
            BinaryOperator::Minus => "subtract",
            BinaryOperator::Multiply => "multiply",
            BinaryOperator::Divide => "divide",
            BinaryOperator::Modulo => "remainder",
            _ => return Ok(PlannerResult::Original(expr)),
        };
        if ![&expr.left, &expr.right].iter().all(|side| side.get_type(schema).is_ok_and(|kind| kind.is_integer())) {
            return Ok(PlannerResult::Original(expr));
        }
        let mut right = cast(expr.right, DataType::Int64);
        if matches!(expr.op, BinaryOperator::Divide | BinaryOperator::Modulo) {
            right = without_nodata(right, Some(0.0));
        }
        let function = ScalarUDF::from(Checked { name, signature: Signature::any(2, Volatility::Immutable) });
        Ok(PlannerResult::Planned(function.call(vec![cast(expr.left, DataType::Int64), right])))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.name {
            "add" => numeric::add,
            "subtract" => numeric::sub,
            "multiply" => numeric::mul,
            "divide" => numeric::div,
            _ => numeric::rem,
        };
        let sides = ColumnarValue::values_to_arrays(&call.args)?;
        Ok(ColumnarValue::Array(kernel(&sides[0], &sides[1])?))
    }
}

//! Arithmetic in outer queries. DataFusion's integers wrap around on overflow, which would be a wrong number, and its
//! 0.0 / 0.0 is a NaN that compares as less than any number.

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr, cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::{finite, without_nodata};

/// Makes integer overflow an error. A zero divisor gives NULL, so that one empty zone does not stop a list.
#[derive(Debug)]
pub struct CheckedArithmetic;

impl ExprPlanner for CheckedArithmetic {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match expr.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let types = [&expr.left, &expr.right].map(|side| side.get_type(schema).unwrap_or(DataType::Null));
        if matches!(operator, Operator::Divide | Operator::Modulo)
            && types.iter().all(DataType::is_numeric)
            && types.iter().any(DataType::is_floating)
        {
            let quotient = binary_expr(expr.left, operator, expr.right).cast_to(&DataType::Float64, schema)?;
            return Ok(PlannerResult::Planned(finite(quotient, None)));
        }
        if !types.iter().all(DataType::is_integer) {
            return Ok(PlannerResult::Original(expr));
        }
        Ok(PlannerResult::Planned(checked(
            cast(expr.left, DataType::Int64),
            operator,
            cast(expr.right, DataType::Int64),
        )))
    }
}

/// Arithmetic on two 64-bit integers, in which overflow is an error and a zero divisor gives NULL.
pub fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    let (name, right) = match operator {
        Operator::Plus => ("add", right),
        Operator::Minus => ("subtract", right),
        Operator::Multiply => ("multiply", right),
        Operator::Divide => ("divide", without_nodata(right, Some(0.0))),
        _ => ("remainder", without_nodata(right, Some(0.0))),
    };
    ScalarUDF::from(Checked { name, signature: Signature::any(2, Volatility::Immutable) }).call(vec![left, right])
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

//! A function given as a table from integers to values.

use std::hash::{Hash, Hasher};

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug)]
pub struct Lookup {
    /// It names one table within a query, so it stands for the table when expressions are compared.
    name: String,
    /// In order.
    codes: Vec<f64>,
    /// For each code, then for any other, then for NULL.
    results: ArrayRef,
    signature: Signature,
}

impl Lookup {
    /// Looks `code` up among `listed`, which is in order. All the results must be of one type.
    pub fn call(
        name: String,
        listed: impl Iterator<Item = (i64, ScalarValue)>,
        of_unlisted: ScalarValue,
        of_null: ScalarValue,
        code: Expr,
    ) -> Expr {
        let (codes, results): (Vec<_>, Vec<_>) = listed.map(|(code, result)| (code as f64, result)).unzip();
        let results = ScalarValue::iter_to_array(results.into_iter().chain([of_unlisted, of_null]))
            .expect("results share a type");
        ScalarUDF::from(Self { name, codes, results, signature: Signature::any(1, Volatility::Immutable) })
            .call(vec![code])
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.results.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let codes = cast(&call.args[0].to_array(call.number_rows)?, &DataType::Float64)?;
        let entry = |code: Option<f64>| match code {
            Some(code) => {
                self.codes.binary_search_by(|listed| listed.total_cmp(&code)).unwrap_or(self.codes.len()) as u32
            }
            None => self.codes.len() as u32 + 1,
        };
        let entries = UInt32Array::from_iter_values(codes.as_primitive::<Float64Type>().iter().map(entry));
        Ok(ColumnarValue::Array(take(&self.results, &entries, None)?))
    }
}

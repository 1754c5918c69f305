//! `pooled_deviations(count, mean, deviations)`: the squared deviations of several samples taken as one.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use quadrat_raster::kernel::Moments;

pub fn pooled_deviations() -> AggregateUDF {
    let moments = vec![DataType::Float64; 3];
    let accumulator =
        Arc::new(|_: datafusion::logical_expr::function::AccumulatorArgs| Ok(Box::new(Pool::default()) as _));
    create_udaf(
        "pooled_deviations",
        moments.clone(),
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        accumulator,
        Arc::new(moments),
    )
}

#[derive(Debug, Default)]
struct Pool(Moments);

impl Accumulator for Pool {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let [counts, means, deviations] = [0, 1, 2].map(|index| columns[index].as_primitive::<Float64Type>());
        for sample in itertools::izip!(counts, means, deviations) {
            if let (Some(count @ 1.0..), Some(mean), Some(deviations)) = sample {
                self.0.pool(Moments { count, mean, deviations });
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.deviations.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.0.count, self.0.mean, self.0.deviations].map(ScalarValue::from).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }
}

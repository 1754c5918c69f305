//! MEDIAN, PERCENTILE_CONT, PERCENTILE_DISC and MODE, computed from values and their counts.
//!
//! DataFusion has no mode or discrete percentile. Its median and continuous percentile hold every value in memory,
//! take no counts, and the second rounds its interpolation to a millionth.

mod interpolated;
mod picked;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;
use itertools::Itertools;

use self::interpolated::Interpolated;
use self::picked::Picked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Statistic {
    Median,
    Continuous,
    Discrete,
    Mode,
}

/// Its arguments are the value, the fraction of a percentile, and, in the counted form, each value's count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HistogramStatistic {
    statistic: Statistic,
    is_counted: bool,
    aliases: Vec<String>,
    signature: Signature,
}

impl HistogramStatistic {
    pub fn all() -> Vec<Arc<AggregateUDF>> {
        let statistics = [
            (Statistic::Median, &[][..]),
            (Statistic::Continuous, &["quantile_cont", "percentile"]),
            (Statistic::Discrete, &["quantile_disc"]),
            (Statistic::Mode, &[]),
        ];
        let function = |(statistic, aliases): (_, &[&str])| {
            let aliases = aliases.iter().map(ToString::to_string).collect();
            Arc::new(
                Self {
                    statistic,
                    is_counted: false,
                    aliases,
                    signature: Signature::user_defined(Volatility::Immutable),
                }
                .into(),
            )
        };
        statistics.map(function).into()
    }

    /// The same statistic with a last argument of counts.
    pub fn counted(&self) -> Arc<AggregateUDF> {
        Arc::new(Self { is_counted: true, ..self.clone() }.into())
    }

    /// Whether the result is one of the values, rather than a number between them.
    pub fn picks_a_value(&self) -> bool {
        matches!(self.statistic, Statistic::Discrete | Statistic::Mode)
    }

    fn takes_fraction(&self) -> bool {
        matches!(self.statistic, Statistic::Continuous | Statistic::Discrete)
    }
}

impl AggregateUDFImpl for HistogramStatistic {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Median => "median",
            Statistic::Continuous => "percentile_cont",
            Statistic::Discrete => "percentile_disc",
            Statistic::Mode => "mode",
        }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let value = match arguments.first() {
            Some(value) if self.picks_a_value() => value.clone(),
            Some(value) if value.is_numeric() => DataType::Float64,
            _ => return plan_err!("{} takes numbers", self.name()),
        };
        let rest = [self.takes_fraction().then_some(DataType::Float64), self.is_counted.then_some(DataType::Int64)];
        let wanted = [value].into_iter().chain(rest.into_iter().flatten()).collect_vec();
        if wanted.len() == arguments.len() {
            Ok(wanted)
        } else {
            plan_err!("{} takes {} arguments", self.name(), wanted.len())
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn supports_within_group_clause(&self) -> bool {
        self.statistic != Statistic::Median
    }

    /// It sorts for itself, but DataFusion tells an insensitive aggregate nothing of `ORDER BY ... DESC`.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, state: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |name, item| {
            Arc::new(Field::new_list(format!("{}[{name}]", state.name), Field::new_list_field(item, true), true))
        };
        Ok(vec![list("values", state.return_type().clone()), list("counts", DataType::Int64)])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return not_impl_err!("{} does not take DISTINCT", self.name());
        }
        let fraction =
            match call.exprs.get(1).and_then(|fraction| fraction.downcast_ref::<Literal>()).map(Literal::value) {
                _ if !self.takes_fraction() => 0.5,
                Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => *fraction,
                _ => return plan_err!("The fraction of {} must be a number from 0 to 1", self.name()),
            };
        let is_descending = call.order_bys.first().is_some_and(|order| order.options.descending);
        let counts = self.is_counted.then_some(1 + usize::from(self.takes_fraction()));
        Ok(if self.picks_a_value() {
            let fraction = self.takes_fraction().then_some(fraction);
            Box::new(Accumulating(Picked::new(call.return_type(), fraction, is_descending), counts))
        } else {
            Box::new(Accumulating(Interpolated::new(fraction, is_descending), counts))
        })
    }
}

/// Fewer values than this are not worth merging with their equals.
const LEAST_WORTH_MERGING: usize = 1 << 14;

/// Values with their counts, and a statistic of them.
trait Histogram: Debug + Send + Sync + 'static {
    fn add(&mut self, values: &ArrayRef, counts: &[i64]) -> Result<()>;
    fn statistic(&mut self) -> Result<ScalarValue>;
    fn entries(&mut self) -> Result<(ArrayRef, Vec<i64>)>;
    fn entry_count(&self) -> usize;
}

/// A histogram, and which argument holds the counts.
#[derive(Debug)]
struct Accumulating<H>(H, Option<usize>);

impl<H: Histogram> Accumulator for Accumulating<H> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        match self.1 {
            Some(counts) => self.0.add(&arguments[0], arguments[counts].as_primitive::<Int64Type>().values()),
            None => self.0.add(&arguments[0], &vec![1; arguments[0].len()]),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.statistic()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + 16 * self.0.entry_count()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (values, counts) = self.0.entries()?;
        let lists = [values, Arc::new(Int64Array::from(counts))];
        Ok(lists.map(|list| SingleRowListArrayBuilder::new(list).build_list_scalar()).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = |index: usize| states[index].as_list::<i32>().iter().flatten();
        lists(0)
            .zip(lists(1))
            .try_for_each(|(values, counts)| self.0.add(&values, counts.as_primitive::<Int64Type>().values()))
    }
}

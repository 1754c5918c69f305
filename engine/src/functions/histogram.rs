//! MEDIAN, PERCENTILE_CONT, PERCENTILE_DISC and MODE, computed from values and their counts.
//!
//! DataFusion has no mode or discrete percentile. Its median and continuous percentile hold every value in memory,
//! take no counts, and the second rounds its interpolation to a millionth.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{concat, partition, sort_to_indices, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;
use itertools::Itertools;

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
        Ok(Box::new(Histogram {
            statistic: self.statistic,
            is_counted: self.is_counted,
            fraction,
            is_descending: call.order_bys.first().is_some_and(|order| order.options.descending),
            values: vec![new_empty_array(call.return_type())],
            counts: Vec::new(),
        }))
    }
}

#[derive(Debug)]
struct Histogram {
    statistic: Statistic,
    is_counted: bool,
    fraction: f64,
    is_descending: bool,
    /// The first array is sorted and distinct. The others wait to be merged into it.
    values: Vec<ArrayRef>,
    counts: Vec<i64>,
}

impl Histogram {
    fn add(&mut self, values: &ArrayRef, counts: Option<&ArrayRef>) -> Result<()> {
        const LEAST_WORTH_MERGING: usize = 1 << 14;
        match counts {
            Some(counts) => self.counts.extend(counts.as_primitive::<Int64Type>().values()),
            None => self.counts.resize(self.counts.len() + values.len(), 1),
        }
        self.values.push(Arc::clone(values));
        if self.counts.len() > LEAST_WORTH_MERGING.max(4 * self.values[0].len()) { self.merge() } else { Ok(()) }
    }

    fn merge(&mut self) -> Result<()> {
        let values = concat(&self.values.iter().map(AsRef::as_ref).collect_vec())?;
        let order = sort_to_indices(&values, None, None)?;
        let sorted = take(&values, &order, None)?;
        let count = |run: std::ops::Range<usize>| {
            (run.start as u32, order.values()[run].iter().map(|&row| self.counts[row as usize]).sum::<i64>())
        };
        let runs = partition(&[Arc::clone(&sorted)])?.ranges().into_iter().map(count);
        let (firsts, counts): (Vec<_>, _) =
            runs.filter(|&(first, count)| count > 0 && sorted.is_valid(first as usize)).unzip();
        (self.values, self.counts) = (vec![take(&sorted, &UInt32Array::from(firsts), None)?], counts);
        Ok(())
    }

    /// Which distinct value stands at a position in the sorted list of all `total` of them.
    fn index_at(&self, position: i64, total: i64) -> usize {
        let mut remaining = if self.is_descending { total - 1 - position } else { position };
        let passed = self.counts.iter().take_while(|&&count| {
            remaining -= count;
            remaining >= 0
        });
        passed.count().min(self.counts.len() - 1)
    }
}

impl Accumulator for Histogram {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let counts = 1 + usize::from(matches!(self.statistic, Statistic::Continuous | Statistic::Discrete));
        self.add(&arguments[0], arguments.get(counts).filter(|_| self.is_counted))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.merge()?;
        let (values, total) = (&self.values[0], self.counts.iter().sum::<i64>());
        let index = match self.statistic {
            _ if total == 0 => return ScalarValue::try_from(values.data_type()),
            Statistic::Mode if self.is_descending => self.counts.iter().position_max().unwrap_or(0),
            Statistic::Mode => self.counts.iter().position_min_by_key(|&&count| -count).unwrap_or(0),
            Statistic::Discrete => {
                // In doubles 0.07 * 100 is a little over 7, and must not be rounded up to 8.
                let reached = (self.fraction * total as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil() as i64;
                self.index_at((reached - 1).max(0), total)
            }
            Statistic::Median | Statistic::Continuous => {
                let position = self.fraction * (total - 1) as f64;
                let value =
                    |position: f64| values.as_primitive::<Float64Type>().value(self.index_at(position as i64, total));
                let (low, high) = (value(position), value(position.ceil()));
                return Ok((if low == high { low } else { low + (high - low) * position.fract() }).into());
            }
        };
        ScalarValue::try_from_array(values, index)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + 16 * self.counts.len()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.merge()?;
        let lists: [ArrayRef; 2] = [Arc::clone(&self.values[0]), Arc::new(Int64Array::from(self.counts.clone()))];
        Ok(lists.map(|list| SingleRowListArrayBuilder::new(list).build_list_scalar()).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = |index: usize| states[index].as_list::<i32>().iter().flatten();
        lists(0).zip(lists(1)).try_for_each(|(values, counts)| self.add(&values, Some(&counts)))
    }
}

//! For each aggregate, what the scan must tally and how tallies merge into its result.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions::math::expr_fn::sqrt;
use datafusion::functions::string::expr_fn::to_hex;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast, ident, lit, when};
use itertools::Itertools;
use quadrat_raster::kernel::Operation;

use crate::functions::{HistogramStatistic, finite, h3_number, inside_finite, pooled_deviations};
use crate::table::{MeasureSpec, PixelColumn, TallySpec};
use crate::{RasterTable, position_or_push};

pub struct Splitter<'a> {
    table: &'a RasterTable,
    schema: DFSchema,
    spec: TallySpec,
    /// The aggregates over tallies.
    merges: Vec<Expr>,
    /// The small layers that some aggregate needs each value of.
    histogram_layers: HashSet<Column>,
}

impl<'a> Splitter<'a> {
    pub fn new(table: &'a RasterTable, filters: Vec<Expr>, aggregates: &[Expr]) -> Result<Self> {
        let spec = TallySpec { filters, ..TallySpec::default() };
        let by_value = aggregates.iter().filter_map(|aggregate| match aggregate {
            Expr::AggregateFunction(call) if needs_each_value(call) => call.params.args.first(),
            _ => None,
        });
        let histogram_layers = by_value.filter(|value| reads_only_codes(table, value)).flat_map(Expr::column_refs);
        let histogram_layers = histogram_layers.cloned().collect();
        Ok(Self { table, schema: DFSchema::try_from(table.schema())?, spec, merges: Vec::new(), histogram_layers })
    }

    pub fn finish(self) -> (TallySpec, Vec<Expr>) {
        let merges = self.merges.into_iter().enumerate().map(|(index, merge)| merge.alias(format!("#merge{index}")));
        (self.spec, merges.collect())
    }

    /// Makes tallies differ wherever an expression does, and returns it as an expression over them.
    ///
    /// One that reads only small layers is tallied by their codes and evaluated afterwards, on far fewer rows.
    pub fn key(&mut self, expr: Expr) -> Result<Option<Expr>> {
        if let Some(number) = h3_number(&expr) {
            return Ok(self.key(number)?.map(to_hex));
        }
        if reads_only_codes(self.table, &expr) {
            return Ok(Some(self.of_codes(expr)));
        }
        if expr.get_type(&self.schema)?.is_nested() {
            return Ok(None);
        }
        let known = self.spec.keys.iter().find(|(_, key)| *key == expr).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| format!("#value{}", self.spec.keys.len()));
        position_or_push(&mut self.spec.keys, (name.clone(), expr));
        Ok(Some(ident(name)))
    }

    fn of_codes(&mut self, expr: Expr) -> Expr {
        let names = expr.column_refs().into_iter().map(|column| column.name.clone());
        for name in names.filter(|name| name != PixelColumn::ZONE).sorted() {
            position_or_push(&mut self.spec.keys, (name.clone(), ident(name)));
        }
        position_or_push(&mut self.spec.of_codes, expr.clone());
        expr
    }

    /// An aggregate's result as an expression over the merges, if it can be tallied.
    pub fn aggregate(&mut self, call: AggregateFunction) -> Result<Option<Expr>> {
        let AggregateFunctionParams { args, distinct, filter, order_by, .. } = &call.params;
        let (Some(value), filter) = (args.first(), filter.as_deref()) else { return Ok(None) };
        let is_plain = args.len() == 1 && !distinct && order_by.is_empty();
        let data_type = value.get_type(&self.schema)?;
        let is_real = is_plain && data_type == DataType::Float64;
        Ok(Some(match call.func.name() {
            "count" if is_plain => {
                let counts = self.count(value, filter);
                let total = self.merge(sum(counts));
                when(total.clone().is_null(), lit(0i64)).otherwise(total)?
            }
            "sum" if is_plain => {
                let Some(sums) = self.sum(value, filter)? else { return Ok(None) };
                self.merge(sum(sums))
            }
            "avg" if is_real => {
                let (Some(sums), counts) = (self.sum(value, filter)?, self.count(value, filter)) else {
                    return Ok(None);
                };
                self.merge(sum(sums)) / cast(self.merge(sum(counts)), DataType::Float64)
            }
            name @ ("min" | "max")
                if is_real || (is_plain && matches!(data_type, DataType::Int64 | DataType::Date32)) =>
            {
                let operation = if name == "min" { Operation::Min } else { Operation::Max };
                let number =
                    if data_type == DataType::Date32 { cast(value.clone(), DataType::Int64) } else { value.clone() };
                let extremes = self.measure(plain(operation, Some(number), filter))?;
                self.merge(call.func.call(vec![extremes]))
            }
            name @ ("var" | "var_pop" | "stddev" | "stddev_pop") if is_real => {
                let Some(variance) = self.variance(value, filter, name.ends_with("_pop"))? else { return Ok(None) };
                if name.starts_with("stddev") { sqrt(variance) } else { variance }
            }
            _ => return self.by_value(&call, value, filter),
        }))
    }

    /// Aggregates that need each distinct value: it joins the key.
    fn by_value(&mut self, call: &AggregateFunction, value: &Expr, filter: Option<&Expr>) -> Result<Option<Expr>> {
        let AggregateFunctionParams { args, distinct, order_by, .. } = &call.params;
        let histogram = call.func.inner().downcast_ref::<HistogramStatistic>();
        let is_extreme = matches!(call.func.name(), "min" | "max");
        if !(needs_each_value(call) || is_extreme) || args[1..].iter().any(Expr::any_column_refs) {
            return Ok(None);
        }
        let Some(key) = self.key(value.clone())? else { return Ok(None) };
        let counts = self.column(plain(Operation::Count, None, filter));
        let order_by = order_by.iter().take(1).map(|order| order.with_expr(key.clone())).collect();
        let mut args = [&[key], &args[1..]].concat();
        let (function, filter) = match histogram {
            Some(histogram) => {
                args.push(counts);
                (histogram.counted(), None)
            }
            None => (Arc::clone(&call.func), filter.map(|_| Box::new(counts.gt(lit(0i64))))),
        };
        Ok(Some(self.merge(Expr::AggregateFunction(AggregateFunction::new_udf(
            function, args, *distinct, filter, order_by, None,
        )))))
    }

    fn variance(&mut self, value: &Expr, filter: Option<&Expr>, is_population: bool) -> Result<Option<Expr>> {
        let (Some(sums), counts) = (self.sum(value, filter)?, self.count(value, filter)) else { return Ok(None) };
        let deviations = self.measure(plain(Operation::Deviations, Some(value.clone()), filter))?;
        let count = cast(counts.clone(), DataType::Float64);
        let pooled = self.merge(pooled_deviations().call(vec![count.clone(), sums / count, deviations]));
        let freedom = self.merge(sum(counts)) - lit(i64::from(!is_population));
        when(freedom.clone().gt(lit(0i64)), pooled / cast(freedom, DataType::Float64)).end().map(Some)
    }

    /// The column that counts the pixels where `value` is not NULL.
    fn count(&mut self, value: &Expr, filter: Option<&Expr>) -> Expr {
        let mut factor = weighted(value, &mut plain(Operation::Count, None, None));
        // What is evaluated for a sum need not be again, except where a test of codes is quicker still.
        let is_costly = factor.as_ref().is_some_and(|factor| self.table.small_layer(factor).is_none());
        if is_costly && self.spec.measures.iter().any(|(_, known)| known.value == factor) {
            return self.column(plain(Operation::Count, factor, filter));
        }
        while let Some(Expr::Cast(widened)) = factor {
            factor = Some(*widened.expr);
        }
        let is_present = factor
            .filter(|factor| !matches!(factor, Expr::Literal(value, _) if !value.is_null()))
            .map(Expr::is_not_null);
        let conditions =
            is_present.filter(|condition| !self.spec.filters.contains(condition)).into_iter().chain(filter.cloned());
        self.column(plain(Operation::Count, None, conjunction(conditions).as_ref()))
    }

    fn sum(&mut self, value: &Expr, filter: Option<&Expr>) -> Result<Option<Expr>> {
        let mut measure = plain(Operation::Sum, None, filter);
        measure.value = match (value.get_type(&self.schema)?, value) {
            (DataType::Float64, _) => weighted(value, &mut measure),
            (DataType::Int64, _) => Some(value.clone()),
            (DataType::Decimal128(_, 0), Expr::Cast(widened))
                if widened.expr.get_type(&self.schema)? == DataType::Int64 =>
            {
                Some(*widened.expr.clone())
            }
            _ => return Ok(None),
        };
        self.measure(measure).map(Some)
    }

    /// A measure of a value that is the same throughout each tally, from that value and the tally's size.
    fn of_one_value(&mut self, value: Expr, measure: MeasureSpec) -> Result<Expr> {
        let data_type = measure.operation.data_type(value.get_type(&self.schema)? == DataType::Int64);
        let value = cast(self.of_codes(value), data_type.clone());
        if measure.by_area || measure.by_coverage {
            return Ok(value * self.column(measure));
        }
        let count = self.column(plain(Operation::Count, None, measure.filter.as_ref()));
        let result = match measure.operation {
            Operation::Sum => value * cast(count.clone(), data_type),
            Operation::Deviations => lit(0.0),
            _ => value,
        };
        if measure.filter.is_some() { when(count.gt(lit(0i64)), result).end() } else { Ok(result) }
    }

    /// A measure as an expression over tallies. Beside a median, the mean and the spread cost the scan nothing.
    fn measure(&mut self, mut measure: MeasureSpec) -> Result<Expr> {
        let is_known = |value: &mut Expr| value.column_refs().iter().all(|layer| self.histogram_layers.contains(layer));
        match measure.value.take_if(is_known) {
            Some(value) => self.of_one_value(value, measure),
            None => Ok(self.column(measure)),
        }
    }

    fn column(&mut self, measure: MeasureSpec) -> Expr {
        let known = self.spec.measures.iter().position(|(_, known)| *known == measure);
        let name = format!("#measure{}", known.unwrap_or(self.spec.measures.len()));
        position_or_push(&mut self.spec.measures, (name.clone(), measure));
        ident(name)
    }

    fn merge(&mut self, aggregate: Expr) -> Expr {
        ident(format!("#merge{}", position_or_push(&mut self.merges, aggregate)))
    }
}

fn needs_each_value(call: &AggregateFunction) -> bool {
    call.func.inner().is::<HistogramStatistic>()
        || (call.params.distinct && matches!(call.func.name(), "count" | "sum" | "avg"))
}

/// Whether an expression reads small layers and the zone, and nothing else.
fn reads_only_codes(table: &RasterTable, expr: &Expr) -> bool {
    table.columns_of(expr).into_iter().all(|column| column == PixelColumn::Zone || table.is_small(column))
}

fn plain(operation: Operation, value: Option<Expr>, filter: Option<&Expr>) -> MeasureSpec {
    MeasureSpec { operation, value, by_area: false, by_coverage: false, filter: filter.cloned() }
}

/// Moves the area and the coverage out of a product and into the measure's weights, and returns what is left. They
/// are the same along a span, and the rest is then often a function of one layer.
fn weighted(product: &Expr, measure: &mut MeasureSpec) -> Option<Expr> {
    match product {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
            [left, right].into_iter().filter_map(|factor| weighted(factor, measure)).reduce(|left, right| left * right)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) => {
            Some(weighted(left, measure).unwrap_or(lit(1.0)) / *right.clone())
        }
        tested if let Some(product) = inside_finite(tested) => {
            weighted(product, measure).map(|rest| finite(rest, None))
        }
        area if *area == PixelColumn::Area.expr() && !std::mem::replace(&mut measure.by_area, true) => None,
        coverage if *coverage == PixelColumn::Coverage.expr() && !std::mem::replace(&mut measure.by_coverage, true) => {
            None
        }
        other => Some(other.clone()),
    }
}

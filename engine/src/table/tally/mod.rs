//! Tallies: what the scan's workers add up for each zone and key, in place of pixel rows.

mod classes;
mod counter;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use quadrat_raster::image::pixel_bytes;
use quadrat_raster::kernel::Operation;

use self::classes::Classes;
pub use self::counter::Counter;
use self::counter::DIRECT_BITS;
use super::exec::{Output, RasterScanExec};
use super::formula::Formula;
use super::{PixelColumn, RasterTable};

/// One column of the tallies: an operation on `value`, times the weights, over the pixels that pass `filter`.
#[derive(Clone, Debug, PartialEq)]
pub struct MeasureSpec {
    pub operation: Operation,
    /// `Int64` or `Float64`. Without one, each pixel is 1. Pixels where it is NULL are left out.
    pub value: Option<Expr>,
    pub by_area: bool,
    pub by_coverage: bool,
    pub filter: Option<Expr>,
}

/// What to tally. The expressions are over the table of pixels.
#[derive(Debug, Default)]
pub struct TallySpec {
    pub filters: Vec<Expr>,
    /// With the name of each one's column.
    pub keys: Vec<(String, Expr)>,
    pub measures: Vec<(String, MeasureSpec)>,
    /// The expressions that the merge evaluates on the keys that are codes of small layers.
    pub of_codes: Vec<Expr>,
}

/// The tallies of a table of pixels: the zone, the keys and the measures. A key may have several rows.
#[derive(Debug)]
pub struct TallyTable {
    table: RasterTable,
    spec: TallySpec,
    schema: SchemaRef,
}

impl TallyTable {
    pub fn new(table: RasterTable, spec: TallySpec) -> Result<Self> {
        let pixels = DFSchema::try_from(table.schema())?;
        let mut fields = vec![Field::new(PixelColumn::ZONE, DataType::UInt32, false)];
        for (name, key) in &spec.keys {
            fields.push(Field::new(name, key.get_type(&pixels)?, true));
        }
        for (name, measure) in &spec.measures {
            let is_integer =
                measure.value.as_ref().map(|value| value.get_type(&pixels)).transpose()? == Some(DataType::Int64);
            fields.push(Field::new(name, measure.operation.data_type(is_integer), true));
        }
        Ok(Self { table, spec, schema: Arc::new(Schema::new(fields)) })
    }

    pub fn is_list(&self) -> bool {
        self.table.is_list()
    }
}

#[async_trait]
impl TableProvider for TallyTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let output = Output::Tallies(Tally::new(self, session)?);
        let scan =
            Arc::new(RasterScanExec::new(&self.table, session, &self.spec.filters, output, self.schema(), None)?);
        let Some(projection) = projection else { return Ok(scan) };
        let column = |&index: &usize| {
            let name = self.schema.field(index).name();
            (Arc::new(Column::new(name, index)) as _, name.clone())
        };
        Ok(Arc::new(ProjectionExec::try_new(projection.iter().map(column).collect_vec(), scan)?))
    }
}

/// A [`TallySpec`], ready to run.
#[derive(Debug)]
pub struct Tally {
    /// Each distinct expression, so that measures which share one evaluate it once.
    formulas: Vec<Formula>,
    keys: Vec<usize>,
    /// If the keys are codes, and too wide to index the tallies.
    classes: Option<Classes>,
    measures: Vec<Measured>,
    schema: SchemaRef,
    is_graticule: bool,
    pub description: String,
}

#[derive(Debug)]
struct Measured {
    spec: MeasureSpec,
    value: Option<usize>,
    filter: Option<usize>,
    is_integer: bool,
}

impl Tally {
    fn new(TallyTable { table, spec, schema }: &TallyTable, session: &dyn Session) -> Result<Self> {
        let measured = spec.measures.iter().flat_map(|(_, measure)| measure.value.iter().chain(&measure.filter));
        let exprs = spec.keys.iter().map(|(_, key)| key).chain(measured).unique().collect_vec();
        let index = |expr: &Expr| exprs.iter().position(|known| *known == expr);
        let measure_fields = &schema.fields()[1 + spec.keys.len()..];
        let measures = spec.measures.iter().zip(measure_fields).map(|((_, spec), field)| Measured {
            value: spec.value.as_ref().and_then(index),
            filter: spec.filter.as_ref().and_then(index),
            is_integer: *field.data_type() != DataType::Float64,
            spec: spec.clone(),
        });
        let operations = spec.measures.iter().map(|(_, measure)| format!("{:?}", measure.operation));
        let formula = |expr| Formula::new(table, session, expr);
        let formulas: Vec<_> = exprs.iter().copied().map(formula).try_collect()?;
        let keys = spec.keys.iter().filter_map(|(_, key)| index(key)).collect_vec();
        let small_layer = |&key: &usize| formulas[key].only_layer().filter(|_| !formulas[key].parts().is_empty());
        let key_bits = || schema.fields()[1..][..keys.len()].iter().map(|key| 8 * pixel_bytes(key.data_type()) as u32);
        let classes = match keys.iter().map(small_layer).collect() {
            Some(layers) if key_bits().sum::<u32>() > DIRECT_BITS => {
                Some(Classes::new(layers, spec.of_codes.iter().map(formula).try_collect()?))
            }
            _ => None,
        };
        Ok(Self {
            formulas,
            keys,
            classes,
            measures: measures.collect(),
            schema: Arc::clone(schema),
            is_graticule: table.0.frame.is_graticule(),
            description: format!(
                "keys=[{}], measures=[{}]",
                spec.keys.iter().map(|(name, _)| name).join(", "),
                operations.format(", ")
            ),
        })
    }

    pub fn columns(&self) -> Vec<PixelColumn> {
        let area = self.measures.iter().any(|measure| measure.spec.by_area).then_some(PixelColumn::Area);
        self.formulas.iter().flat_map(|formula| formula.columns.clone()).chain(area).collect()
    }

    /// Whether a formula's values are added up as they are, and used for nothing else.
    fn only_sums(&self, formula: usize) -> bool {
        let sums = |spec: &MeasureSpec| spec.operation == Operation::Sum && (self.is_graticule || !spec.by_area);
        let mut uses = self.measures.iter().filter(|measure| measure.value == Some(formula)).peekable();
        !self.keys.contains(&formula) && uses.peek().is_some() && uses.all(|measure| sums(&measure.spec))
    }
}

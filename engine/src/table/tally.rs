//! Tallies: what the scan's workers add up for each zone and key, in place of pixel rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::{cmp, numeric};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use quadrat_raster::kernel::{Codes, Mask, Measure, Operation, Segment, Tallies, is_small};

use super::exec::{Output, RasterScanExec};
use super::formula::Formula;
use super::rows::Rows;
use super::{PixelColumn, RasterTable};

/// Keys of up to this many bits in all index the tallies directly.
const DIRECT_BITS: u32 = 16;
/// Fewer runs than this say nothing about how often keys repeat.
const NOISY_RUNS: usize = 1 << 13;

/// One column of the tallies: an operation on `value`, times the weights, over the pixels that pass `filter`.
#[derive(Clone, Debug, PartialEq)]
pub struct MeasureSpec {
    pub operation: Operation,
    /// `Int64` or `Float64`. Without one, each pixel is 1.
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
            (Arc::new(datafusion::physical_expr::expressions::Column::new(name, index)) as _, name.clone())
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
        Ok(Self {
            formulas: exprs.iter().map(|expr| Formula::new(table, session, expr)).try_collect()?,
            keys: spec.keys.iter().filter_map(|(_, key)| index(key)).collect(),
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

    pub fn start(&self) -> Counter<'_> {
        let measures = self.measures.iter().map(|measured| Measure::new(measured.spec.operation, measured.is_integer));
        let keys = vec![Vec::new(); self.keys.len()];
        Counter {
            tally: self,
            tallies: Tallies::default(),
            keys,
            measures: measures.collect(),
            hashed: None,
            was_direct: true,
            is_noisy: false,
        }
    }
}

/// The tallies of one task, as they grow.
pub struct Counter<'a> {
    tally: &'a Tally,
    tallies: Tallies,
    /// For each key, its value in each tally, batch by batch.
    keys: Vec<Vec<ArrayRef>>,
    measures: Vec<Measure>,
    hashed: Option<Box<dyn GroupValues>>,
    was_direct: bool,
    /// Whether keys have hardly ever come twice, as in the median of a float layer. Hashing them then gains nothing.
    is_noisy: bool,
}

impl Counter<'_> {
    pub fn add(&mut self, rows: &Rows) -> Result<()> {
        let (tally, segments) = (self.tally, rows.selection.segments());
        let evaluate = |(index, formula): (usize, &Formula)| {
            if tally.only_sums(index) { formula.summands(rows) } else { formula.evaluate(rows) }
        };
        let results: Vec<_> = tally.formulas.iter().enumerate().map(evaluate).try_collect()?;
        let keys = tally.keys.iter().map(|&key| Arc::clone(&results[key])).collect_vec();
        let inputs: Vec<_> =
            tally.measures.iter().map(|measure| measure.input(&results, rows, tally.is_graticule)).try_collect()?;

        let mut run_ends = Mask::none(rows.len());
        segments.iter().for_each(|segment| run_ends.insert(segment.end as usize - 1..segment.end as usize));
        inputs.iter().for_each(|(_, valid)| run_ends.insert_null_changes(valid.as_ref()));
        for key in &keys {
            if key.data_type().primitive_width().is_some_and(|width| width <= 8) {
                run_ends.insert_changes(key);
            } else {
                let changes = cmp::distinct(&key.slice(0, key.len() - 1), &key.slice(1, key.len() - 1))?;
                run_ends.unite(&Mask::from_bits(changes.values()));
            }
        }
        let lasts = UInt32Array::from(run_ends.positions());
        let cells = self.cells(&keys, &lasts)?;
        let (runs, examples) = self.tallies.assign(segments, lasts.values(), &cells);

        let examples = UInt32Array::from(examples);
        for (values, key) in self.keys.iter_mut().zip(&keys).filter(|_| !examples.is_empty()) {
            values.push(take(key, &examples, None)?);
        }
        for (measure, Measured { spec, .. }, (values, valid)) in
            itertools::izip!(&mut self.measures, &tally.measures, &inputs)
        {
            let weight = |segment: &Segment| {
                let area = if spec.by_area && tally.is_graticule { rows.area_ha(segment) } else { 1.0 };
                area * f64::from(segment.repeat) * if spec.by_coverage { segment.coverage } else { 1.0 }
            };
            let weights = segments.iter().take_while(|_| spec.operation == Operation::Sum).map(weight).collect_vec();
            measure.add(self.tallies.len(), (&runs, segments), values.as_ref(), valid.as_ref(), &weights);
        }
        Ok(())
    }

    /// A small number for the key of each run, which is the same wherever the key is.
    fn cells(&mut self, keys: &[ArrayRef], lasts: &UInt32Array) -> Result<Vec<usize>> {
        let codes = |key: &ArrayRef| (is_small(key.data_type()) && key.null_count() == 0).then(|| Codes::new(key));
        let direct = keys.iter().map(codes).collect::<Option<Vec<_>>>();
        let direct = direct.filter(|codes| codes.iter().map(Codes::bits).sum::<u32>() <= DIRECT_BITS);
        if std::mem::replace(&mut self.was_direct, direct.is_some()) != direct.is_some() {
            self.tallies.close();
        }
        let mut cells = Vec::new();
        if let Some(codes) = direct {
            cells.resize(lasts.len(), 0);
            codes.iter().for_each(|codes| codes.append_to(&mut cells, lasts.values()));
            return Ok(cells);
        }
        if self.is_noisy {
            self.tallies.close();
            return Ok((0..lasts.len()).collect());
        }
        let hashed = match &mut self.hashed {
            Some(hashed) => hashed,
            unmade => {
                let schema = self.tally.schema.project(&(1..=keys.len()).collect_vec())?;
                unmade.insert(new_group_values(Arc::new(schema), &GroupClustering::None)?)
            }
        };
        let known = hashed.len();
        hashed.intern(&keys.iter().map(|key| take(key, lasts, None)).try_collect::<_, Vec<_>, _>()?, &mut cells)?;
        self.is_noisy = cells.len() >= NOISY_RUNS && 32 * (hashed.len() - known) > 31 * cells.len();
        Ok(cells)
    }

    pub fn finish(self) -> Result<Option<RecordBatch>> {
        if self.tallies.is_empty() {
            return Ok(None);
        }
        let mut columns: Vec<ArrayRef> = vec![Arc::new(UInt32Array::from(self.tallies.into_zones()))];
        for values in &self.keys {
            columns.push(concat(&values.iter().map(AsRef::as_ref).collect_vec())?);
        }
        columns.extend(self.measures.into_iter().map(Measure::finish));
        Ok(Some(RecordBatch::try_new(Arc::clone(&self.tally.schema), columns)?))
    }
}

impl Measured {
    /// The values to measure, and the rows that count.
    fn input(
        &self,
        results: &[ArrayRef],
        rows: &Rows,
        is_graticule: bool,
    ) -> Result<(Option<ArrayRef>, Option<NullBuffer>)> {
        let mut values = self.value.map(|index| Arc::clone(&results[index]));
        if self.spec.by_area && !is_graticule {
            let areas = rows.column(PixelColumn::Area)?;
            values = Some(values.map_or(Ok(Arc::clone(&areas)), |values| numeric::mul(&values, &areas))?);
        }
        let passed = self.filter.map(|index| NullBuffer::new(super::formula::true_bits(&results[index])));
        let valid = NullBuffer::union(values.as_ref().and_then(|values| values.nulls()), passed.as_ref());
        Ok((values, valid))
    }
}

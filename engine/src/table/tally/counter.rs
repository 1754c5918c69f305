//! Adds batches of pixel rows to a task's tallies.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::{cmp, numeric};
use datafusion::arrow::compute::{concat, take};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use itertools::Itertools;
use quadrat_raster::kernel::{Codes, Mask, Measure, Operation, Runs, Segment, Tallies, is_small};

use super::{Measured, Tally};
use crate::table::PixelColumn;
use crate::table::formula::{Formula, true_bits};
use crate::table::rows::Rows;

/// Keys of up to this many bits in all index the tallies directly.
const DIRECT_BITS: u32 = 16;
/// Fewer runs than this say nothing about how often keys repeat.
const NOISY_RUNS: usize = 1 << 13;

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

impl<'a> Counter<'a> {
    pub fn new(tally: &'a Tally) -> Self {
        let measures = tally.measures.iter().map(|measured| Measure::new(measured.spec.operation, measured.is_integer));
        Self {
            tally,
            tallies: Tallies::default(),
            keys: vec![Vec::new(); tally.keys.len()],
            measures: measures.collect(),
            hashed: None,
            was_direct: true,
            is_noisy: false,
        }
    }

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
        let mut cells = self.cells(&keys, &lasts)?;
        let examples = UInt32Array::from(self.tallies.assign(segments, lasts.values(), &mut cells));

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
            let valid = valid.as_ref().filter(|valid| valid.null_count() > 0);
            let runs = Runs { segments, lasts: lasts.values(), tallies: &cells, valid };
            measure.add(self.tallies.len(), runs, values.as_ref(), &weights);
        }
        Ok(())
    }

    /// A small number for the key of each run, which is the same wherever the key is.
    fn cells(&mut self, keys: &[ArrayRef], lasts: &UInt32Array) -> Result<Vec<u32>> {
        let codes = |key: &ArrayRef| (is_small(key.data_type()) && key.null_count() == 0).then(|| Codes::new(key));
        let direct = keys.iter().map(codes).collect::<Option<Vec<_>>>();
        let direct = direct.filter(|codes| codes.iter().map(Codes::bits).sum::<u32>() <= DIRECT_BITS);
        if std::mem::replace(&mut self.was_direct, direct.is_some()) != direct.is_some() {
            self.tallies.close();
        }
        if let Some(codes) = direct {
            let mut cells = vec![0; lasts.len()];
            codes.iter().for_each(|codes| codes.append_to(&mut cells, lasts.values()));
            return Ok(cells);
        }
        if self.is_noisy {
            self.tallies.close();
            return Ok((0..lasts.len() as u32).collect());
        }
        let hashed = match &mut self.hashed {
            Some(hashed) => hashed,
            unmade => {
                let schema = self.tally.schema.project(&(1..=keys.len()).collect_vec())?;
                unmade.insert(new_group_values(Arc::new(schema), &GroupClustering::None)?)
            }
        };
        let (known, mut cells) = (hashed.len(), Vec::new());
        hashed.intern(&keys.iter().map(|key| take(key, lasts, None)).try_collect::<_, Vec<_>, _>()?, &mut cells)?;
        self.is_noisy = cells.len() >= NOISY_RUNS && 32 * (hashed.len() - known) > 31 * cells.len();
        Ok(cells.into_iter().map(|cell| cell as u32).collect())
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
        let passed = self.filter.map(|index| NullBuffer::new(true_bits(&results[index])));
        let valid = NullBuffer::union(values.as_ref().and_then(|values| values.nulls()), passed.as_ref());
        Ok((values, valid))
    }
}

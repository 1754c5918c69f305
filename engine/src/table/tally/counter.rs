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
pub const DIRECT_BITS: u32 = 16;
/// So do the numbers of wider keys' classes, while they fit in this many.
const CLASS_BITS: u32 = 20;
/// Hashing the key of a run this long is quicker than finding the class of each of its rows.
const LONG_RUN_ROWS: usize = 16;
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

        let mut breaks = Mask::none(rows.len());
        segments.iter().for_each(|segment| breaks.insert(segment.end as usize - 1..segment.end as usize));
        inputs.iter().for_each(|(_, valid)| breaks.insert_null_changes(valid.as_ref()));
        let (lasts, direct) = self.runs(&keys, &breaks, rows.len())?;
        if std::mem::replace(&mut self.was_direct, direct.is_some()) != direct.is_some() {
            self.tallies.close();
        }
        let mut cells = direct.map_or_else(|| self.hashed_cells(&keys, &lasts), Ok)?;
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

    /// The last row of each run. With it comes its cell, a small number that is the same wherever its key is, if the
    /// key's bits make one.
    fn runs(&self, keys: &[ArrayRef], breaks: &Mask, rows: usize) -> Result<(UInt32Array, Option<Vec<u32>>)> {
        let ends = run_ends(keys, breaks)?;
        let bits =
            |key: &ArrayRef| (is_small(key.data_type()) && key.null_count() == 0).then(|| Codes::new(key).bits());
        let cells = |numbers: &[ArrayRef], bits: &[u32], lasts: &[u32]| {
            let mut cells = vec![0; lasts.len()];
            numbers
                .iter()
                .zip(bits)
                .for_each(|(numbers, &bits)| Codes::new(numbers).append_to(&mut cells, lasts, bits));
            cells
        };
        let (lasts, cells) = match keys.iter().map(bits).collect::<Option<Vec<_>>>() {
            Some(bits) if bits.iter().sum::<u32>() <= DIRECT_BITS => {
                let lasts = ends.positions();
                let cells = cells(keys, &bits, &lasts);
                (lasts, Some(cells))
            }
            Some(_)
                if ends.count() * LONG_RUN_ROWS > rows
                    && let Some((numbers, bits)) = self.tally.classes.as_ref().and_then(|classes| classes.of(keys)) =>
            {
                let lasts = run_ends(&numbers, breaks)?.positions();
                let cells = cells(&numbers, &bits, &lasts);
                let are_small = cells.iter().fold(0, |bits, cell| bits | cell) >> CLASS_BITS == 0;
                (lasts, are_small.then_some(cells))
            }
            _ => (ends.positions(), None),
        };
        Ok((lasts.into(), cells))
    }

    /// The cell of each run, for keys of any type.
    fn hashed_cells(&mut self, keys: &[ArrayRef], lasts: &UInt32Array) -> Result<Vec<u32>> {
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

/// The `breaks`, and each row whose keys differ from the next one's.
fn run_ends(keys: &[ArrayRef], breaks: &Mask) -> Result<Mask> {
    let mut ends = breaks.clone();
    for key in keys {
        if key.data_type().primitive_width().is_some_and(|width| width <= 8) {
            ends.insert_changes(key);
        } else {
            let changes = cmp::distinct(&key.slice(0, key.len() - 1), &key.slice(1, key.len() - 1))?;
            ends.unite(&Mask::from_bits(changes.values()));
        }
    }
    Ok(ends)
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

//! From a window to batches of the rows that pass the query's filters.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;
use quadrat_raster::TileError;
use quadrat_raster::kernel::Selection;
use quadrat_raster::scan::{Input, Scan, Window};

use super::formula::Formula;
use super::predicate::{Kept, Predicate};
use super::rows::{Decoded, Rows};
use super::{PixelColumn, RasterTable};

/// Rows to a batch: enough to spread DataFusion's cost per call, and few enough to stay in a core's cache.
pub const BATCH_ROWS: usize = 1 << 14;

#[derive(Debug)]
pub struct Reader {
    pub table: RasterTable,
    on_window: Predicate,
    /// The other filters, which see only the rows that passed so far.
    on_rows: Vec<Formula>,
    /// The table's layers that are read, in order.
    layers: Vec<usize>,
    /// Whether a span of constant pixels may be one row that is counted many times.
    repeats_rows: bool,
}

impl Reader {
    /// `wanted` are the columns that the caller will ask rows for.
    pub fn new(
        table: &RasterTable,
        session: &dyn Session,
        filters: &[Expr],
        wanted: Vec<PixelColumn>,
        tallies: bool,
    ) -> Result<Self> {
        let (small, others): (Vec<_>, Vec<_>) =
            filters.iter().flat_map(split_conjunction).partition(|filter| Predicate::takes(table, filter));
        let columns = filters.iter().flat_map(|filter| table.columns_of(filter)).chain(wanted).collect_vec();
        let layers = columns
            .iter()
            .filter_map(|column| if let PixelColumn::Layer(layer) = column { Some(*layer) } else { None });
        let varies_along_row = |column: &PixelColumn| match column {
            PixelColumn::Longitude | PixelColumn::Ordinal => true,
            PixelColumn::Area | PixelColumn::Latitude => !table.0.frame.is_graticule(),
            PixelColumn::Layer(_) | PixelColumn::Coverage | PixelColumn::Zone => false,
        };
        Ok(Self {
            table: table.clone(),
            on_window: Predicate::new(table, session, &small, Operator::And)?,
            on_rows: others.into_iter().map(|filter| Formula::new(table, session, filter)).try_collect()?,
            layers: layers.sorted().dedup().collect(),
            repeats_rows: tallies && !columns.iter().any(varies_along_row),
        })
    }

    pub fn scan(&self) -> Scan {
        let pixels = &self.table.0;
        let input = |&layer: &usize| {
            let source = pixels.sources[layer].clone();
            let mut own_filters =
                self.on_window.necessary().chain(&self.on_rows).filter(|filter| filter.only_layer() == Some(layer));
            Input {
                is_required: own_filters.any(|filter| matches!(filter.holds_for(source.source.absent()), Ok(false))),
                source,
            }
        };
        let mut frame = Arc::clone(&pixels.frame);
        if let Some(bounds) = pixels.bounds.and_then(|bounds| bounds.intersection(frame.grid.extent)) {
            Arc::make_mut(&mut frame).grid.extent = bounds;
        }
        Scan {
            frame,
            windows: pixels.windows,
            zones: Arc::clone(&pixels.zones),
            membership: pixels.membership,
            inputs: self.layers.iter().map(input).collect(),
            summarises: self.repeats_rows,
            head_start: pixels.head_start.clone(),
        }
    }

    /// Hands each batch of the window's surviving rows to `sink`. In a list, an unreadable tile fails the window's
    /// zones instead of the query.
    pub fn read(&self, window: &Window, sink: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
        match self.read_batches(&Decoded::new(&self.table, window, &self.layers), sink) {
            Err(DataFusionError::External(error))
                if error.is::<TileError>()
                    && let Some(mut failures) = self.table.failures() =>
            {
                for piece in &window.pieces {
                    // Of several causes, the least is kept, whichever worker is first.
                    let (cause, known) =
                        (error.to_string(), failures.entry(piece.zone).or_insert_with(|| error.to_string()));
                    *known = cause.min(std::mem::take(known));
                }
                Ok(())
            }
            result => result,
        }
    }

    fn read_batches(&self, decoded: &Decoded, mut sink: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
        let mask = match self.on_window.narrow(decoded, Kept::All)? {
            Kept::None => return Ok(()),
            Kept::All if self.repeats_rows && decoded.is_constant()? => None,
            kept => Some(decoded.mask(kept)),
        };
        let mut emit = |selection| {
            let mut rows = Rows::new(decoded, selection);
            for filter in &self.on_rows {
                if rows.len() > 0
                    && let passed = filter.holds(&rows)?
                    && passed.count_set_bits() < passed.len()
                {
                    rows = Rows::new(decoded, rows.selection.filter(&passed));
                }
            }
            if rows.len() > 0 { sink(&rows) } else { Ok(()) }
        };
        let mut selection = Selection::default();
        for piece in &decoded.window.pieces {
            let mut spans = &piece.spans[..];
            while let [span, rest @ ..] = spans {
                spans = match &mask {
                    Some(mask) => selection.extend(piece.zone, spans, decoded.window.rect, mask, BATCH_ROWS),
                    None => {
                        selection.push_repeated(piece.zone, span);
                        rest
                    }
                };
                if selection.len() >= BATCH_ROWS {
                    emit(std::mem::take(&mut selection))?;
                }
            }
        }
        emit(selection)
    }
}

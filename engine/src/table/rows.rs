//! A window's layers and the columns of its surviving pixels, each made only when something asks for it.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, UInt32Array};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use itertools::Itertools;
use quadrat_raster::image::Pixels;
use quadrat_raster::kernel::{Mask, Segment, Selection};
use quadrat_raster::scan::Window;

use super::predicate::Kept;
use super::{PixelColumn, RasterTable};

pub struct Decoded<'a> {
    table: &'a RasterTable,
    pub window: &'a Window,
    /// The table's layers that the scan reads, in the order of its inputs.
    layers: &'a [usize],
    pixels: Vec<OnceCell<Pixels>>,
    areas_ha: OnceCell<Vec<f64>>,
    positions: OnceCell<Vec<[f64; 2]>>,
    column_longitudes: OnceCell<Vec<f64>>,
}

impl<'a> Decoded<'a> {
    pub fn new(table: &'a RasterTable, window: &'a Window, layers: &'a [usize]) -> Self {
        let pixels = vec![OnceCell::new(); layers.len()];
        Self {
            table,
            window,
            layers,
            pixels,
            areas_ha: OnceCell::new(),
            positions: OnceCell::new(),
            column_longitudes: OnceCell::new(),
        }
    }

    pub fn pixels(&self, layer: usize) -> Result<&Pixels> {
        let input =
            self.layers.binary_search(&layer).map_err(|_| internal_datafusion_err!("layer {layer} is not scanned"))?;
        if let Some(pixels) = self.pixels[input].get() {
            return Ok(pixels);
        }
        let pixels = self.window.decode(input).map_err(|error| DataFusionError::External(Box::new(error)))?;
        Ok(self.pixels[input].get_or_init(|| pixels))
    }

    pub fn stored_bytes(&self, layer: usize) -> usize {
        self.layers.binary_search(&layer).map_or(0, |input| self.window.stored_bytes(input))
    }

    /// Whether every layer is constant. It decodes no further than the first that is not, and tries the cheapest first.
    pub fn is_constant(&self) -> Result<bool> {
        for &layer in self.layers.iter().sorted_by_key(|&&layer| self.stored_bytes(layer)) {
            if matches!(self.pixels(layer)?, Pixels::Varied(_)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The kept pixels as a mask.
    pub fn mask(&self, kept: Kept) -> Mask {
        let Window { rect, pieces, .. } = self.window;
        let spans = match kept {
            Kept::Some(mask) => return mask,
            Kept::All => &pieces[..],
            Kept::None => &[],
        };
        let mut mask = Mask::none(rect.width() * rect.height());
        for span in spans.iter().flat_map(|piece| &piece.spans) {
            mask.insert(rect.offset(span.row, span.start)..rect.offset(span.row, span.end));
        }
        mask
    }
}

/// Some pixels of a window, as rows.
pub struct Rows<'a> {
    decoded: &'a Decoded<'a>,
    pub selection: Selection,
    columns: RefCell<Vec<(PixelColumn, ArrayRef)>>,
}

impl<'a> Rows<'a> {
    pub fn new(decoded: &'a Decoded<'a>, selection: Selection) -> Self {
        Self { decoded, selection, columns: RefCell::default() }
    }

    pub fn len(&self) -> usize {
        self.selection.len()
    }

    pub fn column(&self, column: PixelColumn) -> Result<ArrayRef> {
        if let Some((_, array)) = self.columns.borrow().iter().find(|(made, _)| *made == column) {
            return Ok(Arc::clone(array));
        }
        let array = self.make(column)?;
        self.columns.borrow_mut().push((column, Arc::clone(&array)));
        Ok(array)
    }

    /// On a graticule, the area of each pixel of a segment.
    pub fn area_ha(&self, segment: &Segment) -> f64 {
        self.decoded.window.row_area_ha(&self.decoded.table.0.frame, segment.row)
    }

    fn make(&self, column: PixelColumn) -> Result<ArrayRef> {
        let (Decoded { table, window, .. }, selection) = (self.decoded, &self.selection);
        let (frame, rect) = (&table.0.frame, window.rect);
        let position = |axis: usize| {
            let positions = self.decoded.positions.get_or_init(|| frame.longitudes_latitudes(rect));
            selection.by_pixel(|offset| positions[offset][axis])
        };
        let doubles = match (column, frame.is_graticule()) {
            (PixelColumn::Layer(layer), _) => return Ok(selection.take(self.decoded.pixels(layer)?)),
            (PixelColumn::Zone, _) => {
                return Ok(Arc::new(UInt32Array::from(selection.by_segment(|segment| segment.zone))));
            }
            (PixelColumn::Ordinal, _) => {
                let first = table.0.windows.first_ordinal(frame.grid.extent, rect);
                return Ok(Arc::new(Int64Array::from(selection.by_pixel(|offset| first + offset as i64))));
            }
            (PixelColumn::Coverage, _) => selection.by_segment(|segment| segment.coverage),
            (PixelColumn::Area, true) => selection.by_segment(|segment| self.area_ha(segment)),
            (PixelColumn::Area, false) => {
                let areas_ha = self.decoded.areas_ha.get_or_init(|| frame.areas_ha(rect));
                selection.by_pixel(|offset| areas_ha[offset])
            }
            (PixelColumn::Latitude, true) => selection.by_segment(|segment| frame.grid.y.centre(segment.row)),
            (PixelColumn::Latitude, false) => position(1),
            (PixelColumn::Longitude, true) => {
                let longitudes = || rect.columns().map(|column| frame.column_longitude(column)).collect();
                selection.by_column(self.decoded.column_longitudes.get_or_init(longitudes))
            }
            (PixelColumn::Longitude, false) => position(0),
        };
        Ok(Arc::new(Float64Array::from(doubles)))
    }
}

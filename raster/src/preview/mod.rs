//! A layer's codes at a lattice of longitudes and latitudes, for a picture of it.
//!
//! A scan reads every pixel under its zones, which for a map of a continent would take minutes. A sample reads the
//! files' overviews where they have them, and otherwise thins its lattice until the blocks under it fit a budget.

mod picks;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use geo_types::Coord;
use itertools::{Itertools, iproduct};

use self::picks::Picks;
use crate::TileError;
use crate::crs::{Crs, CrsError, Projector, Transform, is_finite, longitude_near};
use crate::geodesy::Frame;
use crate::grid::{Rect, index_at};
use crate::lake::TileSet;
use crate::source::Source;

/// West, south, east and north, in degrees. Across the antimeridian, east is above 180.
pub type Bounds = [f64; 4];

const WORLD: Bounds = [-180.0, -90.0, 180.0, 90.0];
/// Opening a file is charged as this many compressed bytes.
const FILE_COST: usize = 128 << 10;

/// A column and a row of the layer.
type Pixel = (i32, i32);

/// Reads pictures of one layer.
#[derive(Debug)]
pub struct Sampler {
    files: Files,
    frame: Frame,
    from_wgs84: Option<Arc<dyn Transform>>,
    /// Holds all of the layer's files.
    pub bounds: Bounds,
}

#[derive(Debug)]
enum Files {
    Open(Arc<Source>),
    /// With the layer's name, and the tiles that exist if their store can list them.
    Tiles(String, TileSet, Option<BTreeSet<(i32, i32)>>),
}

enum Reading {
    Codes(ArrayRef),
    /// With what it would cost.
    OverBudget(usize),
}

/// The codes at a lattice, row by row.
#[derive(Debug)]
pub struct Sample {
    /// One for each square of `stride` points a side: the code at its middle, or NULL where no file has one.
    pub codes: ArrayRef,
    /// The area of each code's own pixel. In a projected layer, it is that of the layer's middle pixel.
    pub areas_ha: Vec<f64>,
    /// It is 1 unless the lattice was thinned.
    pub stride: usize,
}

impl Sampler {
    /// For one band of a file.
    ///
    /// # Errors
    /// If the frame is tied to no place on Earth.
    pub fn of_file(source: Source, frame: Frame, projector: &dyn Projector) -> Result<Self, CrsError> {
        let nowhere = || CrsError(format!("Layer {} has no CRS, so it has no place on a map", source.name));
        let from_wgs84 = projector.transform(&Crs::Wgs84, frame.crs.as_ref().ok_or_else(nowhere)?)?;
        let mut sampler = Self { files: Files::Open(Arc::new(source)), frame, from_wgs84, bounds: WORLD };
        sampler.bounds = sampler.bounds_of(sampler.frame.grid.extent);
        Ok(sampler)
    }

    /// For a set of tiles, whose folder is listed once.
    ///
    /// # Errors
    /// If the folder does not exist, or cannot be listed.
    pub async fn of_tiles(layer: &str, tiles: &TileSet, frame: Frame) -> Result<Self, TileError> {
        let (places, side) = (tiles.list(layer).await?, tiles.grid.tile_side());
        let rect = |&(x, y): &(i32, i32)| Rect::new(x * side..(x + 1) * side, y * side..(y + 1) * side);
        let extent = places.iter().flatten().map(rect).reduce(Rect::union).unwrap_or(frame.grid.extent);
        let files = Files::Tiles(layer.into(), tiles.clone(), places);
        let sampler = Self { files, frame, from_wgs84: None, bounds: WORLD };
        Ok(Self { bounds: sampler.bounds_of(extent), ..sampler })
    }

    /// The codes at each pair of a latitude and a longitude, for about the work of decoding `budget_bytes`.
    ///
    /// # Errors
    /// If a file under the lattice cannot be read.
    pub async fn sample(
        &self,
        longitudes: &[f64],
        latitudes: &[f64],
        budget_bytes: usize,
    ) -> Result<Sample, TileError> {
        let mut stride = 1;
        loop {
            let thinned = |axis: &[f64]| axis.chunks(stride).map(|run| run[run.len() / 2]).collect_vec();
            let (columns, rows) = (thinned(longitudes), thinned(latitudes));
            let pixels = self.pixels_at(iproduct!(&rows, &columns).map(|(&y, &x)| Coord { x, y }).collect());
            let budget_bytes = if pixels.len() > 1 { budget_bytes } else { usize::MAX };
            match self.read(&pixels, spacing(&pixels, columns.len()), budget_bytes).await? {
                Reading::Codes(codes) => return Ok(Sample { codes, areas_ha: self.areas_ha(&pixels), stride }),
                Reading::OverBudget(cost) => {
                    stride = (stride as f64 * (cost as f64 / budget_bytes as f64).sqrt()) as usize + 1
                }
            }
        }
    }

    async fn read(&self, pixels: &[Option<Pixel>], spacing: f64, budget_bytes: usize) -> Result<Reading, TileError> {
        let source = match &self.files {
            Files::Open(source) => Arc::clone(source),
            Files::Tiles(layer, tiles, existing) => {
                let side = tiles.grid.tile_side();
                let place = |&(x, y): &Pixel| (x.div_euclid(side), y.div_euclid(side));
                let exists = |pixel: &&Pixel| existing.as_ref().is_none_or(|places| places.contains(&place(pixel)));
                let firsts = pixels.iter().flatten().dedup_by(|a, b| place(a) == place(b)).unique_by(|it| place(it));
                let wanted = firsts.filter(exists).map(|&(x, y)| Rect::new(x..x + 1, y..y + 1)).collect_vec();
                match wanted.len() * FILE_COST {
                    0 => return Ok(Reading::Codes(new_null_array(&DataType::UInt8, pixels.len()))),
                    cost if cost > budget_bytes => return Ok(Reading::OverBudget(cost)),
                    _ => Arc::new(tiles.open(layer, wanted, false, None).await?),
                }
            }
        };
        let picks = Picks::new(&source, pixels, spacing).await?;
        let mask = match &source.mask {
            Some(mask) => Some(Picks::new(mask, pixels, spacing).await?),
            None => None,
        };
        let mut cost = 0;
        for picks in mask.iter().chain([&picks]) {
            cost += picks.cost().await?;
        }
        Ok(if cost > budget_bytes {
            Reading::OverBudget(cost)
        } else {
            Reading::Codes(picks.read_through(mask).await?)
        })
    }

    fn pixels_at(&self, mut points: Vec<Coord>) -> Vec<Option<Pixel>> {
        let ([west, south, east, north], grid) = (self.bounds, &self.frame.grid);
        // Far from its area of use, a projection may carry a point to anywhere.
        let is_near = |point: &Coord| {
            (west..=east).contains(&longitude_near(point.x, west.midpoint(east))) && (south..=north).contains(&point.y)
        };
        let are_near = points.iter().map(is_near).collect_vec();
        if let Some(transform) = self.from_wgs84.as_ref().filter(|_| are_near.contains(&true)) {
            transform.apply(&mut points);
        }
        let middle = self.frame.wraps().then(|| grid.middle().x);
        let pixel = |point: Coord| {
            let at =
                grid.position(Coord { x: middle.map_or(point.x, |middle| longitude_near(point.x, middle)), ..point });
            Some((index_at(at.x), index_at(at.y)))
                .filter(|(x, y)| grid.extent.columns().contains(x) && grid.extent.rows().contains(y))
        };
        points.into_iter().zip(are_near).map(|(point, is_near)| pixel(point).filter(|_| is_near)).collect()
    }

    fn areas_ha(&self, pixels: &[Option<Pixel>]) -> Vec<f64> {
        let frame = &self.frame;
        if !frame.is_graticule() {
            return vec![frame.area_and_latitude(frame.grid.position(frame.grid.middle())).0; pixels.len()];
        }
        let runs = pixels.iter().map(|pixel| pixel.map(|(_, row)| row)).dedup_with_count();
        runs.flat_map(|(count, row)| std::iter::repeat_n(row.map_or(0.0, |row| frame.row_area_ha(row)), count))
            .collect()
    }

    /// It is called while `bounds` are still the world's.
    fn bounds_of(&self, extent: Rect) -> Bounds {
        const STEPS: u32 = 64;
        let points = self.frame.to_earth(extent.samples(STEPS)).into_iter().filter(|at| is_finite(*at)).collect_vec();
        let Some(middle) = points.get(points.len() / 2).map(|point| point.x) else { return WORLD };
        let is_exact = self.frame.is_graticule();
        let span = |values: Vec<f64>| {
            let (low, high) = values.into_iter().minmax().into_option().unwrap_or_default();
            // A curved edge bulges between the samples.
            let margin = if is_exact { 0.0 } else { (high - low) / 16.0 };
            (low - margin, high + margin)
        };
        let longitude = |point: &Coord| if is_exact { point.x } else { longitude_near(point.x, middle) };
        let (west, east) = span(points.iter().map(longitude).collect());
        let (south, north) = span(points.iter().map(|point| point.y).collect());
        let poles = self.pixels_at(vec![Coord { x: 0.0, y: -90.0 }, Coord { x: 0.0, y: 90.0 }]);
        let [has_south, has_north] = [0, 1].map(|pole| !is_exact && poles[pole].is_some());
        let (west, east) = match longitude_near(west, 0.0) {
            _ if has_south || has_north || east - west >= 360.0 => (-180.0, 180.0),
            wrapped => (wrapped, east + (wrapped - west)),
        };
        [west, if has_south { -90.0 } else { south.max(-90.0) }, east, if has_north { 90.0 } else { north.min(90.0) }]
    }
}

/// The usual distance in the layer's pixels between neighbours in a row of the lattice.
fn spacing(pixels: &[Option<Pixel>], row_length: usize) -> f64 {
    let distance = |pair: &[Option<Pixel>]| pair[0].zip(pair[1]).map(|(a, b)| a.0.abs_diff(b.0).max(a.1.abs_diff(b.1)));
    let mut distances = pixels.chunks(row_length).flat_map(|row| row.windows(2).filter_map(distance)).collect_vec();
    match distances.len() {
        0 => f64::INFINITY,
        count => f64::from(*distances.select_nth_unstable(count / 2).1),
    }
}

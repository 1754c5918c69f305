//! Where pixels lie in a coordinate reference system.

use std::ops::Range;

use geo_types::Coord;

/// No pixel index is larger in size, so that the difference of any two fits an `i32`.
pub const MAX_INDEX: i32 = (1 << 30) - 1;

/// A rectangle of pixels. `right` and `bottom` lie just outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the four sides")]
pub struct Rect {
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
}

impl Rect {
    /// The rectangle of these columns and rows.
    pub fn new(columns: Range<i32>, rows: Range<i32>) -> Self {
        Self { left: columns.start, top: rows.start, right: columns.end, bottom: rows.end }
    }

    /// The smallest rectangle that holds the pixels at these fractional positions.
    pub fn around(positions: impl IntoIterator<Item = Coord>) -> Option<Self> {
        let pixel = |at: Coord| (index_at(at.x), index_at(at.y));
        positions.into_iter().map(pixel).map(|(x, y)| Self::new(x..x + 1, y..y + 1)).reduce(Self::union)
    }

    /// Its columns.
    pub fn columns(&self) -> Range<i32> {
        self.left..self.right
    }

    /// Its rows.
    pub fn rows(&self) -> Range<i32> {
        self.top..self.bottom
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.columns().len()
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.rows().len()
    }

    /// Where a pixel is in an array that holds these, row by row.
    #[inline]
    pub fn offset(&self, row: i32, column: i32) -> usize {
        (row - self.top) as usize * (self.right - self.left) as usize + (column - self.left) as usize
    }

    /// The pixels in both, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let columns = self.left.max(other.left)..self.right.min(other.right);
        let rows = self.top.max(other.top)..self.bottom.min(other.bottom);
        (!columns.is_empty() && !rows.is_empty()).then(|| Self::new(columns, rows))
    }

    /// The smallest rectangle that holds both.
    pub fn union(self, other: Self) -> Self {
        Self::new(
            self.left.min(other.left)..self.right.max(other.right),
            self.top.min(other.top)..self.bottom.max(other.bottom),
        )
    }

    /// With a margin of this many pixels.
    pub fn grown(self, by: i32) -> Self {
        let (low, high) = (|side: i32| (side - by).max(-MAX_INDEX), |side: i32| (side + by).min(MAX_INDEX));
        Self::new(low(self.left)..high(self.right), low(self.top)..high(self.bottom))
    }

    /// The numbers of the tiles that it touches, for tiles of this width and height that are laid from 0, 0.
    pub fn tiles(self, (width, height): (i32, i32)) -> Self {
        let numbers = |pixels: Range<i32>, size| pixels.start.div_euclid(size)..(pixels.end - 1).div_euclid(size) + 1;
        Self::new(numbers(self.columns(), width), numbers(self.rows(), height))
    }

    /// A lattice of fractional positions, `steps + 1` each way, from corner to corner.
    pub fn samples(self, steps: u32) -> impl Iterator<Item = Coord> {
        let along = move |from: i32, to: i32| {
            (0..=steps).map(move |step| f64::from(from) + f64::from(to - from) * f64::from(step) / f64::from(steps))
        };
        along(self.top, self.bottom).flat_map(move |y| along(self.left, self.right).map(move |x| Coord { x, y }))
    }
}

/// The index of the pixel at a fractional position. NaN lies outside every grid.
pub fn index_at(position: f64) -> i32 {
    let bounded = position.max(f64::from(-MAX_INDEX)).min(f64::from(MAX_INDEX - 1));
    let towards_zero = bounded as i32;
    towards_zero - i32::from(f64::from(towards_zero) > bounded)
}

/// Evenly spaced pixels along one coordinate: `pixels` of them to each `length`.
///
/// The step is kept as a ratio so that the centres of a grid such as 10/40000 are correctly rounded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    origin: f64,
    length: f64,
    pixels: f64,
}

impl Axis {
    const UNIT: Self = Self { origin: 0.0, length: 1.0, pixels: 1.0 };

    /// The coordinate at a fractional position.
    pub fn coordinate(&self, position: f64) -> f64 {
        self.origin + position * self.length / self.pixels
    }

    /// The coordinate of a pixel's centre.
    pub fn centre(&self, index: i32) -> f64 {
        self.coordinate(f64::from(index) + 0.5)
    }

    /// The fractional position of a coordinate.
    pub fn position(&self, coordinate: f64) -> f64 {
        (coordinate - self.origin) * self.pixels / self.length
    }

    /// As [`Self::position`], but a coordinate that misses a pixel's edge only by rounding lands on it.
    pub fn snapped_position(&self, coordinate: f64) -> f64 {
        let position = self.position(coordinate);
        let edge = f64::from(index_at(position + 0.5));
        let rounding = 4.0 * f64::EPSILON * (coordinate.abs() + self.origin.abs()) / self.step().abs();
        if (position - edge).abs() <= rounding { edge } else { position }
    }

    /// The position at which a coordinate reads a value. A file's step is itself rounded, so it is snapped there:
    /// otherwise a grid half a pixel askew to this one would read either neighbour at random.
    pub fn reading_position(&self, coordinate: f64) -> f64 {
        if self.pixels == 1.0 { self.snapped_position(coordinate) } else { self.position(coordinate) }
    }

    /// The signed size of a pixel.
    pub fn step(&self) -> f64 {
        self.length / self.pixels
    }

    /// The index that parts the centres on one side of `coordinate` from those on the other.
    fn cut(&self, coordinate: f64, is_above: impl Fn(f64) -> bool) -> i32 {
        let nearest = index_at(self.position(coordinate));
        nearest + i32::from(is_above(self.centre(nearest)) != (self.length > 0.0))
    }
}

/// The pixels of a raster, as an affine map to its CRS.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    /// The columns. On a rotated grid it counts pixels.
    pub x: Axis,
    /// The rows. On a rotated grid it counts pixels.
    pub y: Axis,
    /// GDAL's geotransform, if the grid is rotated or sheared.
    rotation: Option<[f64; 6]>,
    /// The pixels that exist.
    pub extent: Rect,
}

impl Grid {
    /// The world in pixels of `degrees / pixels`, counted east and south from 0°, 0°.
    pub fn world(degrees: u32, pixels: u32) -> Self {
        let x = Axis { origin: 0.0, length: degrees.into(), pixels: pixels.into() };
        let y = Axis { length: -x.length, ..x };
        let mut grid = Self { x, y, rotation: None, extent: Rect::new(0..0, 0..0) };
        grid.extent =
            Rect::new(grid.cut_columns(-180.0)..grid.cut_columns(180.0), grid.cut_rows(90.0)..grid.cut_rows(-90.0));
        grid
    }

    /// The grid of a file with this geotransform, or `None` if its pixels have no area.
    pub fn from_geotransform(transform: [f64; 6], width: i32, height: i32) -> Option<Self> {
        let [west, step_x, skew_x, north, skew_y, step_y] = transform;
        if !(step_x * step_y - skew_x * skew_y).is_normal() || !(west + north).is_finite() {
            return None;
        }
        let extent = Rect::new(0..width, 0..height);
        if skew_x != 0.0 || skew_y != 0.0 {
            return Some(Self { x: Axis::UNIT, y: Axis::UNIT, rotation: Some(transform), extent });
        }
        let axis = |origin, length| Axis { origin, length, pixels: 1.0 };
        Some(Self { x: axis(west, step_x), y: axis(north, step_y), rotation: None, extent })
    }

    /// GDAL's geotransform.
    pub fn geotransform(&self) -> [f64; 6] {
        self.rotation.unwrap_or([self.x.origin, self.x.step(), 0.0, self.y.origin, 0.0, self.y.step()])
    }

    /// Whether rows and columns run askew to the CRS's axes.
    pub fn is_rotated(&self) -> bool {
        self.rotation.is_some()
    }

    /// The area of a pixel in the CRS's own units.
    pub fn pixel_area(&self) -> f64 {
        self.rotation.map_or(self.x.step() * self.y.step(), |t| t[1] * t[5] - t[2] * t[4]).abs()
    }

    /// The point at a fractional position.
    pub fn point(&self, position: Coord) -> Coord {
        let Coord { x, y } = position;
        match self.rotation {
            None => Coord { x: self.x.coordinate(x), y: self.y.coordinate(y) },
            Some(t) => Coord { x: t[0] + x * t[1] + y * t[2], y: t[3] + x * t[4] + y * t[5] },
        }
    }

    /// A point in the coordinates of [`Self::x`] and [`Self::y`]: itself, unless the grid is rotated.
    pub fn upright(&self, point: Coord) -> Coord {
        let Some(t) = self.rotation else { return point };
        let (x, y, determinant) = (point.x - t[0], point.y - t[3], t[1] * t[5] - t[2] * t[4]);
        Coord { x: (x * t[5] - y * t[2]) / determinant, y: (y * t[1] - x * t[4]) / determinant }
    }

    /// The fractional position of a point.
    pub fn position(&self, point: Coord) -> Coord {
        let Coord { x, y } = self.upright(point);
        Coord { x: self.x.position(x), y: self.y.position(y) }
    }

    /// The point in the middle of the extent.
    pub fn middle(&self) -> Coord {
        let Rect { left, top, right, bottom } = self.extent;
        self.point(Coord { x: f64::from(left + right) / 2.0, y: f64::from(top + bottom) / 2.0 })
    }

    /// The column that parts centres at or east of `x` from those west of it.
    pub fn cut_columns(&self, x: f64) -> i32 {
        self.x.cut(x, |centre| centre >= x)
    }

    /// The row that parts centres north of `y` from those at or south of it.
    pub fn cut_rows(&self, y: f64) -> i32 {
        self.y.cut(y, |centre| centre > y)
    }

    /// If every pixel of this grid is a pixel of `other`, what to add to a column and a row to get there.
    pub fn shift_to(&self, other: &Self) -> Option<(i32, i32)> {
        let shift = |position: Coord| other.position(self.point(position)) - position;
        let first = shift(Coord::zero());
        let whole = Coord { x: first.x.round(), y: first.y.round() };
        // While no corner drifts by half a pixel, each centre stays in the pixel that the shift names.
        let holds =
            self.extent.samples(1).map(shift).all(|s| (s.x - whole.x).abs() < 0.25 && (s.y - whole.y).abs() < 0.25);
        let fits = whole.x.abs().max(whole.y.abs()) < f64::from(MAX_INDEX);
        (holds && fits).then_some((whole.x as i32, whole.y as i32))
    }
}

/// One axis cut into tiles of `tile` pixels, and each tile from its start into blocks of `block` pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Pixels to a tile.
    pub tile: i32,
    /// Pixels to a block. The last block of a tile may be cut short.
    pub block: i32,
}

impl Tiling {
    /// The pixels of the tile that holds `index`.
    pub fn tile_at(self, index: i32) -> Range<i32> {
        let start = index - index.rem_euclid(self.tile);
        start..start + self.tile
    }

    /// The number of the block that holds `index`, counted across tiles.
    pub fn block_number(self, index: i32) -> i64 {
        let blocks_per_tile = (self.tile - 1) / self.block + 1;
        i64::from(index.div_euclid(self.tile)) * i64::from(blocks_per_tile)
            + i64::from(index.rem_euclid(self.tile) / self.block)
    }

    /// The first pixel of the block with this number.
    pub fn block_start(self, number: i32) -> i32 {
        let blocks_per_tile = (self.tile - 1) / self.block + 1;
        number.div_euclid(blocks_per_tile) * self.tile + number.rem_euclid(blocks_per_tile) * self.block
    }

    /// The pixels of the block that holds `index`.
    pub fn block_at(self, index: i32) -> Range<i32> {
        let tile = self.tile_at(index);
        let start = index - (index - tile.start) % self.block;
        start..tile.end.min(start.saturating_add(self.block))
    }
}

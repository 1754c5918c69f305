//! Mapbox Vector Tiles, version 2.1, with the one layer that every map here has.

use std::collections::HashMap;

use prost::Message;
use quadrat_points::{CellIndex, Pixels};

pub const LAYER: &str = "occurrence";
/// The width of a tile of polygons, in its own units.
pub const EXTENT: u32 = 4096;

#[derive(Message)]
struct TileMessage {
    /// Repeated in the standard, which encodes one the same way.
    #[prost(bytes = "vec", tag = "3")]
    layer: Vec<u8>,
}

/// Encoded messages merge when they are joined, so a layer is written in parts and never held as a tree.
#[derive(Message)]
struct LayerPart {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(message, optional, tag = "2")]
    feature: Option<Feature>,
    #[prost(string, repeated, tag = "3")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    values: Vec<Value>,
    #[prost(uint32, optional, tag = "5")]
    extent: Option<u32>,
    #[prost(uint32, optional, tag = "15")]
    version: Option<u32>,
}

#[derive(Message)]
struct Feature {
    #[prost(uint32, repeated, tag = "2")]
    tags: Vec<u32>,
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(uint32, repeated, tag = "4")]
    geometry: Vec<u32>,
}

#[derive(Message)]
struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "4")]
    whole: Option<i64>,
}

const POINT: i32 = 1;
const POLYGON: i32 = 3;
const MOVE_TO: u32 = 1;
const LINE_TO: u32 = 2;
const CLOSE_PATH: u32 = 7;

/// A layer in the writing.
#[derive(Default)]
pub struct Layer {
    features: Vec<u8>,
    values: Vec<Value>,
    /// Where each total is in `values`.
    totals: HashMap<u64, u32>,
    has_cells: bool,
    /// The feature in the writing, and where its pen is.
    feature: Feature,
    pen: [i32; 2],
}

/// A tile with a point for each pixel.
pub fn of_pixels(pixels: &Pixels, size_px: u32) -> Vec<u8> {
    let mut layer = Layer::default();
    for pixel in pixels.iter() {
        layer.draw(MOVE_TO, &[[pixel.x, pixel.y]]);
        layer.end_feature(POINT, pixel.total, None);
    }
    layer.finish(size_px)
}

impl Layer {
    /// Adds a feature of one or more rings, whose corners are in tile widths.
    pub fn add_polygon(&mut self, rings: &[Vec<[f64; 2]>], total: u64, cell: Option<CellIndex>) {
        for ring in rings {
            let mut corners: Vec<_> =
                ring.iter().map(|corner| corner.map(|at| (at * f64::from(EXTENT)).round() as i32)).collect();
            corners.dedup();
            if corners.len() > 1 && corners.first() == corners.last() {
                corners.pop();
            }
            let next = corners.iter().cycle().skip(1);
            let area: i64 = corners
                .iter()
                .zip(next)
                .map(|(a, b)| i64::from(a[0]) * i64::from(b[1]) - i64::from(b[0]) * i64::from(a[1]))
                .sum();
            // A ring must run clockwise and have an area. One that rounding has flattened becomes the least square.
            match (area, corners[0]) {
                (..0, _) => corners.reverse(),
                (0, [x, y]) => corners = vec![[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1]],
                _ => {}
            }
            self.draw(MOVE_TO, &corners[..1]);
            self.draw(LINE_TO, &corners[1..]);
            self.feature.geometry.push(1 << 3 | CLOSE_PATH);
        }
        self.end_feature(POLYGON, total, cell);
    }

    fn draw(&mut self, command: u32, points: &[[i32; 2]]) {
        self.feature.geometry.push((points.len() as u32) << 3 | command);
        for point in points {
            let from = std::mem::replace(&mut self.pen, *point);
            self.feature
                .geometry
                .extend([0, 1].map(|axis| point[axis] - from[axis]).map(|step| (step << 1 ^ step >> 31) as u32));
        }
    }

    fn end_feature(&mut self, kind: i32, total: u64, cell: Option<CellIndex>) {
        let mut add = |value| {
            self.values.push(value);
            self.values.len() as u32 - 1
        };
        let total = *self.totals.entry(total).or_insert_with(|| add(Value { text: None, whole: Some(total as i64) }));
        let cell = cell.map(|cell| [1, add(Value { text: Some(cell.to_string()), whole: None })]);
        self.feature.tags.extend([0, total].into_iter().chain(cell.into_iter().flatten()));
        (self.feature.kind, self.pen, self.has_cells) = (kind, [0, 0], cell.is_some());
        let part = LayerPart { feature: Some(std::mem::take(&mut self.feature)), ..LayerPart::default() };
        // A vector always has room.
        let _ = part.encode(&mut self.features);
        self.feature = part.feature.unwrap_or_default();
        self.feature.clear();
    }

    /// The tile, which is no bytes at all if it has no features.
    pub fn finish(self, extent: u32) -> Vec<u8> {
        if self.features.is_empty() {
            return Vec::new();
        }
        let keys = ["total"].into_iter().chain(self.has_cells.then_some("h3")).map(String::from).collect();
        let head = LayerPart {
            name: Some(LAYER.into()),
            feature: None,
            keys,
            values: self.values,
            extent: Some(extent),
            version: Some(2),
        };
        TileMessage { layer: [head.encode_to_vec(), self.features].concat() }.encode_to_vec()
    }
}

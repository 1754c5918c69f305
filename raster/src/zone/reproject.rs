//! Carries zones into a raster's CRS.
//!
//! An edge is straight in the zone's own CRS, so it is halved until its image is straight too. Before that, the
//! zone is clipped to the raster's neighbourhood, because a projection folds or fails far from where it is meant for.

use std::sync::Arc;

use geo_types::{Coord, LineString, Polygon};
use itertools::Itertools;

use super::{Zone, ZoneError, rings};
use crate::crs::{Crs, CrsError, Projector, Transform, is_finite, longitude_near};
use crate::grid::Grid;

/// An edge's image may stray this many pixels from a straight line.
const STRAIGHT_PIXELS: f64 = 1e-4;
/// An S-shaped image has its middle on the chord, and a longitude does not say which way round the world
/// an edge goes. So edges longer than this many degrees are halved regardless.
const MAX_EDGE_DEGREES: f64 = 1.0;
/// Zones are kept this far, a tenth of a millimetre, from a seam of the map.
const CLEARANCE_DEGREES: f64 = 1e-9;
const TURNS: [Coord; 3] = [Coord { x: 0.0, y: 0.0 }, Coord { x: -360.0, y: 0.0 }, Coord { x: 360.0, y: 0.0 }];
const MAX_HALVINGS: usize = 20;
const SAMPLE_STEPS: u32 = 32;

type Bounds = geo_types::Rect;

/// The way from one CRS to another.
#[derive(Debug)]
pub struct Reprojection {
    forward: Arc<dyn Transform>,
    from_degrees: bool,
    to_degrees: bool,
    /// In the target's units.
    tolerance: f64,
    /// Where zones are kept, in their own CRS. With no bounds, everywhere.
    neighbourhood: Vec<Bounds>,
}

impl Reprojection {
    /// The way from `from` to `grid`, which is in `to`, or `None` if the two are the same.
    ///
    /// # Errors
    /// If no transform joins them.
    pub fn new(from: &Crs, to: &Crs, grid: &Grid, projector: &dyn Projector) -> Result<Option<Self>, CrsError> {
        let Some(forward) = projector.transform(from, to)? else { return Ok(None) };
        let (from_degrees, to_degrees) = (from.is_geographic(), to.is_geographic());
        let tolerance = STRAIGHT_PIXELS * grid.pixel_area().sqrt();
        let mut way = Self { forward, from_degrees, to_degrees, tolerance, neighbourhood: Vec::new() };
        if !to_degrees && let Some(backward) = projector.transform(to, from)? {
            let mut samples = grid.extent.samples(SAMPLE_STEPS).map(|position| grid.point(position)).collect_vec();
            backward.apply(&mut samples);
            way.neighbourhood = match (from_degrees, samples.iter().copied().all(is_finite)) {
                (true, true) => way.cut_at_seam(way.degrees_around(&samples, grid)),
                (true, false) => way.cut_at_seam(Bounds::new((-180.0, -90.0), (180.0, 90.0))),
                (false, true) => vec![around(&samples)],
                (false, false) => Vec::new(),
            };
        }
        Ok(Some(way))
    }

    fn image(&self, point: Coord) -> Coord {
        let mut points = [point];
        self.forward.apply(&mut points);
        points[0]
    }

    fn degrees_around(&self, samples: &[Coord], grid: &Grid) -> Bounds {
        let middle = samples[samples.len() / 2].x;
        let bounds = around(&samples.iter().map(|at| Coord { x: longitude_near(at.x, middle), ..*at }).collect_vec());
        let (mut west, mut east) = (bounds.min().x.max(middle - 180.0), bounds.max().x.min(middle + 180.0));
        let latitudes = samples.iter().map(|at| at.y);
        let extremes = [latitudes.clone().fold(90.0, f64::min), latitudes.fold(-90.0, f64::max)];
        let [south, north] = [(-90.0, extremes[0], bounds.min().y), (90.0, extremes[1], bounds.max().y)].map(
            |(pole, extreme, with_margin): (f64, f64, f64)| {
                let position = grid.position(self.image(Coord { x: middle, y: pole }));
                let near = grid.extent.grown((grid.extent.width().max(grid.extent.height()) / 16) as i32 + 1);
                if is_finite(position)
                    && crate::grid::Rect::around([position]).and_then(|at| at.intersection(near)).is_some()
                {
                    (west, east) = (middle - 180.0, middle + 180.0);
                    return pole;
                }
                // The margin stops short of a pole that the projection may not reach.
                let halfway = (pole + extreme) / 2.0;
                if pole < 0.0 { with_margin.max(halfway) } else { with_margin.min(halfway) }
            },
        );
        Bounds::new((west, south), (east, north))
    }

    /// Splits bounds at the meridian where the projection jumps from one side of the map to the other, if it does.
    fn cut_at_seam(&self, bounds: Bounds) -> Vec<Bounds> {
        // The seam is often at both ends, where it could be taken for either side of the map.
        let clearance = Coord { x: CLEARANCE_DEGREES, y: 0.0 };
        let (min, max) = (bounds.min() + clearance, bounds.max() - clearance);
        let bounds = Bounds::new(min, max);
        let gap = |(west, east): (f64, f64)| {
            let [a, b] = [west, east].map(|x| self.image(Coord { x, y: bounds.center().y }));
            Some((a.x - b.x).hypot(a.y - b.y)).filter(|gap| gap.is_finite()).unwrap_or(0.0)
        };
        let wider = |a, b| if gap(a) >= gap(b) { a } else { b };
        let meridians =
            (0..=SAMPLE_STEPS).map(|step| min.x + bounds.width() * f64::from(step) / f64::from(SAMPLE_STEPS));
        let widest = meridians.tuple_windows().reduce(wider).unwrap_or_default();
        let mut seam = widest;
        while seam.1 - seam.0 > CLEARANCE_DEGREES {
            let middle = (seam.0 + seam.1) / 2.0;
            seam = wider((seam.0, middle), (middle, seam.1));
        }
        if gap(seam) <= gap(widest) / 2.0 {
            return vec![bounds];
        }
        vec![Bounds::new(min, Coord { x: seam.0, ..max }), Bounds::new(Coord { x: seam.1, ..min }, max)]
    }

    /// The zone in the target CRS. What is far from the raster may be left out.
    ///
    /// # Errors
    /// If a part that is kept has no image.
    pub fn apply(&self, zone: &Zone) -> Result<Zone, ZoneError> {
        match zone {
            Zone::Everywhere => Ok(Zone::Everywhere),
            Zone::Points(points) => {
                let is_near = |point: &&Coord| {
                    let is_in = |(&bounds, &shift): (&Bounds, &Coord)| holds(bounds, **point + shift);
                    self.neighbourhood.is_empty() || self.placings().any(is_in)
                };
                let mut points = points.iter().filter(is_near).copied().collect_vec();
                self.forward.apply(&mut points);
                points.retain(|&point| is_finite(point));
                Ok(Zone::Points(points))
            }
            Zone::Area(polygons) => {
                let parts = polygons.iter().flat_map(|polygon| self.clip(polygon));
                Ok(Zone::Area(parts.filter_map(|rings| self.polygon(rings).transpose()).try_collect()?))
            }
        }
    }

    /// Each part of the neighbourhood, with each shift of longitude that may bring a zone into it.
    fn placings(&self) -> impl Iterator<Item = (&Bounds, &Coord)> {
        self.neighbourhood.iter().cartesian_product(&TURNS[..if self.from_degrees { 3 } else { 1 }])
    }

    fn clip(&self, polygon: &Polygon) -> Vec<Vec<Vec<Coord>>> {
        if self.neighbourhood.is_empty() {
            return vec![rings(polygon).map(|ring| ring.0.clone()).collect()];
        }
        let clipped = |(&bounds, &shift): (&Bounds, &Coord)| {
            let shifted = rings(polygon).map(|ring| ring.coords().map(|&vertex| vertex + shift).collect());
            shifted.map(|ring| clip_ring(ring, bounds)).filter(|ring| ring.len() > 3).collect()
        };
        self.placings().map(clipped).collect()
    }

    fn polygon(&self, rings: Vec<Vec<Coord>>) -> Result<Option<Polygon>, ZoneError> {
        let mut images: Vec<_> = rings.into_iter().map(|ring| self.ring(ring)).try_collect()?;
        if images.is_empty() {
            return Ok(None);
        }
        let exterior = images.remove(0);
        if self.to_degrees {
            // Each ring was unwrapped by itself, so a hole is laid wherever it falls within the shell's longitudes.
            let sides = match exterior.0[..] {
                [.., a, b] if a.y.abs() == 90.0 && (a.x - b.x).abs() > 180.0 => [a.x, b.x],
                _ => [f64::min, f64::max].map(|pick| exterior.coords().map(|at| at.x).fold(exterior[0].x, pick)),
            };
            let within = Bounds::new((sides[0], -90.0), (sides[1], 90.0));
            let copies = images.into_iter().cartesian_product(TURNS).map(|(mut hole, turn)| {
                hole.close();
                let middle = around(&hole.0).center().x;
                let shift = turn + Coord { x: longitude_near(middle, within.center().x) - middle, y: 0.0 };
                clip_ring(hole.coords().map(|&vertex| vertex + shift).collect(), within)
            });
            images = copies.filter(|hole| hole.len() > 3).map(LineString).collect();
        }
        Ok(Some(Polygon::new(exterior, images)))
    }

    fn ring(&self, ring: Vec<Coord>) -> Result<LineString, ZoneError> {
        struct Vertex {
            source: Coord,
            image: Coord,
            /// Whether the edge that starts here is done.
            is_straight: bool,
        }
        let images = |sources: &[Coord]| {
            let mut images = sources.to_vec();
            self.forward.apply(&mut images);
            if images.iter().copied().all(is_finite) { Ok(images) } else { Err(ZoneError::Unprojectable) }
        };
        let near = |point: Coord, other: Coord| Coord {
            x: if self.to_degrees { longitude_near(point.x, other.x) } else { point.x },
            ..point
        };
        let vertex = |(source, image)| Vertex { source, image, is_straight: false };
        let mut vertices = ring.iter().copied().zip(images(&ring)?).map(vertex).collect_vec();
        for _ in 0..MAX_HALVINGS {
            let bent = vertices.array_windows().filter(|[from, _]| !from.is_straight);
            let middles = bent.map(|[from, to]| (from.source + to.source) / 2.0).collect_vec();
            if middles.is_empty() {
                break;
            }
            let mut middles = middles.iter().copied().zip(images(&middles)?).map(vertex);
            let mut rest = std::mem::take(&mut vertices).into_iter().peekable();
            while let Some(mut from) = rest.next() {
                let halved = rest.peek().filter(|_| !from.is_straight).and_then(|to| Some((to, middles.next()?)));
                let middle = halved.filter(|(to, middle)| {
                    let (chord, out) =
                        (near(to.image, from.image) - from.image, near(middle.image, from.image) - from.image);
                    let (side, is_long) =
                        (to.source - from.source, |step: Coord| step.x.hypot(step.y) > MAX_EDGE_DEGREES);
                    (chord.x * out.y - chord.y * out.x).abs() > self.tolerance * chord.x.hypot(chord.y)
                        || (self.from_degrees && is_long(side))
                        || (self.to_degrees && (is_long(chord) || is_long(out)))
                });
                from.is_straight = middle.is_none();
                vertices.push(from);
                vertices.extend(middle.map(|(_, middle)| middle));
            }
        }

        let mut line = vertices.iter().map(|vertex| vertex.image).collect_vec();
        for index in 1..line.len() {
            line[index] = near(line[index], line[index - 1]);
        }
        if let [first, .., last] = line[..]
            && self.to_degrees
            && (last.x - first.x).abs() > 180.0
        {
            // The ring went once around the world, so it holds a pole.
            let y = 90f64.copysign(first.y);
            line.extend([Coord { y, ..last }, Coord { y, ..first }]);
        }
        Ok(LineString(line))
    }
}

/// The bounds of points, with a margin for what lies between them.
fn around(points: &[Coord]) -> Bounds {
    let extreme = |pick: fn(f64, f64) -> f64| {
        points.iter().copied().reduce(|a, b| Coord { x: pick(a.x, b.x), y: pick(a.y, b.y) }).unwrap_or_default()
    };
    let (min, max) = (extreme(f64::min), extreme(f64::max));
    Bounds::new(min - (max - min) / 16.0, max + (max - min) / 16.0)
}

fn holds(bounds: Bounds, point: Coord) -> bool {
    (bounds.min().x - CLEARANCE_DEGREES..=bounds.max().x + CLEARANCE_DEGREES).contains(&point.x)
        && (bounds.min().y..=bounds.max().y).contains(&point.y)
}

/// Sutherland and Hodgman's clipping. It may leave doubled edges along the bounds, which the even-odd rule ignores.
fn clip_ring(ring: Vec<Coord>, bounds: Bounds) -> Vec<Coord> {
    let (min, max) = (bounds.min(), bounds.max());
    let depths: [&dyn Fn(Coord) -> f64; 4] =
        [&|at| at.x - min.x, &|at| max.x - at.x, &|at| at.y - min.y, &|at| max.y - at.y];
    depths.iter().fold(ring, |ring, depth| {
        let mut kept = Vec::new();
        for &[from, to] in ring.array_windows() {
            let (start, end) = (depth(from), depth(to));
            if start >= 0.0 {
                kept.push(from);
            }
            if (start >= 0.0) != (end >= 0.0) {
                kept.push(from + (to - from) * (start / (start - end)));
            }
        }
        kept.extend(kept.first().copied());
        kept
    })
}

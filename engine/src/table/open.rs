//! Fixes a query's grid, carries its zones there, and opens the tiles under them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use futures::future::try_join_all;
use geo_types::Coord;
use itertools::Itertools;
use quadrat_raster::crs::{Crs, Projector, longitude_near};
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::{Grid, Rect};
use quadrat_raster::lake::TileGrid;
use quadrat_raster::scan::{AlignedSource, Alignment, HeadStart, Windows};
use quadrat_raster::source::Source;
use quadrat_raster::zone::{Membership, Zone};

use super::scope::{Scope, footprints};
use super::{PixelColumn, Progress, RasterTable, Shared};
use crate::catalog::{Definition, Storage};
use crate::error::refuse;
use crate::{Catalog, Result, Zones};

/// A projection is trusted this far beyond the raster that uses it.
const PROJECTED_REACH_M: f64 = 1e6;

/// A stored layer, on its own grid.
pub(crate) struct StoredLayer<'a> {
    definition: &'a Definition,
    storage: &'a Storage,
    pub frame: Frame,
}

impl RasterTable {
    /// The table of the layers among `names`, on the finest of their grids. The name `coverage` brings in every
    /// pixel that a zone touches. It waits only for headers.
    ///
    /// # Errors
    /// If a layer is badly defined or its folder does not exist, or the zones cannot be placed on the grid.
    pub async fn open(catalog: &Catalog, names: &[String], zones: &Zones, progress: Option<Progress>) -> Result<Self> {
        Self::open_within(catalog, names, zones, progress, Scope::default()).await
    }

    pub(crate) async fn open_within(
        catalog: &Catalog,
        names: &[String],
        zones: &Zones,
        progress: Option<Progress>,
        scope: Scope<'_>,
    ) -> Result<Self> {
        let is_reserved = |name: &str| {
            PixelColumn::named(name).is_some_and(|column| column != PixelColumn::Coverage || !catalog.is_defined(name))
        };
        let is_named = |column| names.iter().any(|name| is_reserved(name) && PixelColumn::named(name) == Some(column));
        let definition = |name: &str| catalog.definition(name).transpose();
        let mut definitions: Vec<_> =
            names.iter().filter(|name| !is_reserved(name)).filter_map(|name| definition(name)).try_collect()?;
        if definitions.is_empty() {
            definitions = catalog.only_files().filter_map(definition).try_collect()?;
        }
        let projector = &*catalog.projector;
        let stored = definitions.iter().map(Definition::stored).unique_by(|(definition, _)| &definition.name);
        let stored: Vec<_> = stored
            .map(|(definition, storage)| StoredLayer::new(definition, storage, zones, projector))
            .try_collect()?;
        if zones.is_extent() && !stored.iter().any(|layer| matches!(layer.storage, Storage::Band(..))) {
            refuse!("A zone is needed: give --geometry, --features or --bbox");
        }

        let finest = finest(&stored);
        let frame = match finest {
            Some(finest) => covering(&stored[finest].frame, &stored, zones, projector)?,
            None => Frame::new(TileGrid::default().grid(), Some(Crs::Wgs84), projector)?,
        };
        if frame.crs.is_none()
            && [PixelColumn::Area, PixelColumn::Latitude, PixelColumn::Longitude].into_iter().any(is_named)
        {
            refuse!("The raster has no CRS, so its pixels have no area or position; give a zone and --zone-crs");
        }
        let (placed, failures) = zones.on_frame(&frame, projector)?;
        let needs_tiles = stored.iter().any(|layer| matches!(layer.storage, Storage::Tiles(_)));
        let footprints = footprints(if needs_tiles || !zones.is_list() { &placed } else { &[] }, &frame, scope.bounds);
        let footprint = footprints.into_iter().map(|(_, rect)| rect).collect_vec();
        let open = async |(index, layer): (usize, &StoredLayer)| {
            let known_type = scope.layout.map(|layout| layout.stored_type(index)).transpose()?.flatten();
            layer.open(&frame, &footprint, known_type, projector).await
        };
        let sources = try_join_all(stored.iter().enumerate().map(open)).await?;
        let whole = footprint.iter().copied().reduce(Rect::union).filter(|_| scope.layout.is_none());
        let head_start = whole.map(|whole| HeadStart::new(&sources, &frame, whole)).unwrap_or_default();
        let windows = match (scope.layout, finest) {
            (Some(layout), _) => layout.windows(),
            (None, Some(finest)) => Windows::along(&sources[finest].source),
            (None, None) => Windows::in_tiles(TileGrid::default().tile_side()),
        };

        let membership = if is_named(PixelColumn::Coverage) { Membership::Coverage } else { Membership::Centre };
        let codes = sources.iter().enumerate().map(|(index, AlignedSource { source, .. })| {
            (PixelColumn::Layer(index), Field::new(&source.name, source.data_type.clone(), true))
        });
        let computed = PixelColumn::COMPUTED
            .into_iter()
            .filter(|(column, ..)| *column != PixelColumn::Coverage || is_named(*column));
        let (columns, fields): (Vec<_>, Vec<_>) =
            codes.chain(computed.map(|(column, name, kind)| (column, Field::new(name, kind, false)))).unzip();
        let schema = Arc::new(Schema::new(fields));
        let mut layers = HashMap::new();
        for definition in &definitions {
            let stored_type = schema.field_with_name(&definition.stored().0.name)?.data_type();
            layers.insert(definition.name.clone(), Arc::new(definition.layer(stored_type)));
        }
        let failures = zones.is_list().then_some(failures);
        Ok(Self(Arc::new(Shared {
            schema,
            columns,
            frame: Arc::new(frame),
            windows,
            zones: placed,
            membership,
            sources,
            head_start,
            layers,
            known_names: catalog.names().collect(),
            failures: failures.map(Mutex::new),
            progress,
            bounds: scope.bounds,
            replay: Mutex::default(),
        })))
    }
}

impl<'a> StoredLayer<'a> {
    pub fn new(
        definition: &'a Definition,
        storage: &'a Storage,
        zones: &Zones,
        projector: &dyn Projector,
    ) -> Result<Self> {
        let (grid, crs) = match storage {
            Storage::Tiles(tiles) => (tiles.grid.grid(), Some(Crs::Wgs84)),
            Storage::Band(file, _) if !file.dataset.is_placed && zones.crs.is_geographic() => {
                if !zones.is_extent() {
                    refuse!(
                        "{} has no geotransform, so no zone in degrees can be placed on it; bring its world file, or \
                         warp it if it has control points",
                        file.shown
                    );
                }
                (file.dataset.grid.clone(), None)
            }
            Storage::Band(file, _) => {
                // A file with no CRS shares the zone's, unless that is degrees and the file's coordinates cannot be.
                let grid = file.dataset.grid.clone();
                let fits =
                    |crs: &Crs| !crs.is_geographic() || Zone::Points(corners(&grid).collect()).check_degrees().is_ok();
                let crs = file.dataset.crs.clone().or_else(|| Some(zones.crs.clone()).filter(fits));
                (grid, crs)
            }
        };
        // A local grid, as of a building site, is tied to no place on Earth.
        let frame = Frame::new(grid.clone(), crs, projector).or_else(|_| Frame::new(grid, None, projector))?;
        Ok(Self { definition, storage, frame })
    }

    async fn open(
        &self,
        frame: &Frame,
        footprint: &[Rect],
        known_type: Option<DataType>,
        projector: &dyn Projector,
    ) -> Result<AlignedSource> {
        let (alignment, name) = (Alignment::new(frame, &self.frame, projector)?, &self.definition.name);
        let source = match self.storage {
            Storage::Band(file, band) => Source::of_band(name, &file.shown, &file.dataset, &file.dataset.bands[*band]),
            Storage::Tiles(tiles) => {
                let whole = footprint.iter().copied().reduce(Rect::union);
                let rects = if alignment.is_warped() { whole.as_slice() } else { footprint };
                let wanted = rects.iter().flat_map(|&rect| alignment.footprint(frame, rect)).collect_vec();
                tiles.open(name, wanted, self.definition.nodata.is_none(), known_type).await?
            }
        };
        Ok(AlignedSource { source: Arc::new(source), alignment })
    }
}

fn corners(grid: &Grid) -> impl Iterator<Item = Coord> {
    grid.extent.samples(1).map(|position| grid.point(position))
}

/// The layer with the smallest pixels on the ground. Of equals, the first.
fn finest(stored: &[StoredLayer]) -> Option<usize> {
    let is_projected = |frame: &Frame| frame.crs.as_ref().is_some_and(|crs| !crs.is_geographic());
    let at_middle = |frame: &Frame| frame.area_and_latitude(frame.grid.position(frame.grid.middle()));
    // Shared in degrees narrow towards the poles, so they are measured where the first projected layer is.
    let latitude =
        stored.iter().map(|layer| &layer.frame).find(|frame| is_projected(frame)).map(|frame| at_middle(frame).1);
    let size = |frame: &Frame| match latitude {
        None => frame.grid.pixel_area(),
        Some(_) if is_projected(frame) => at_middle(frame).0,
        Some(latitude) => {
            let side = frame.grid.pixel_area().sqrt();
            quadrat_raster::geodesy::cell_area_ha(latitude, side, side)
        }
    };
    let sizes = stored.iter().map(|layer| size(&layer.frame)).collect_vec();
    let least = sizes.iter().copied().reduce(f64::min)?;
    Some(sizes.iter().position(|&size| size <= least * (1.0 + 1e-6)).unwrap_or(0))
}

/// The finest layer's grid, continued over the other layers.
fn covering(finest: &Frame, stored: &[StoredLayer], zones: &Zones, projector: &dyn Projector) -> Result<Frame> {
    let (grid, own) = (&finest.grid, finest.grid.extent);
    let (mut extent, mut frame) = (own, finest.clone());
    let wanted = stored.iter().filter(|layer| !zones.is_extent() || matches!(layer.storage, Storage::Band(..)));
    for (index, other) in wanted.map(|layer| &layer.frame).enumerate() {
        let mut points = other.grid.extent.samples(16).map(|position| other.grid.point(position)).collect_vec();
        let transform = other.crs.as_ref().zip(finest.crs.as_ref()).filter(|(from, to)| from != to);
        let transform = transform.map(|(from, to)| projector.transform(from, to)).transpose()?.flatten();
        if let Some(transform) = &transform {
            transform.apply(&mut points);
        }
        let middle = points[points.len() / 2].x;
        let shift = if finest.wraps() { longitude_near(middle, grid.middle().x) - middle } else { 0.0 };
        let edge = |point: Coord| grid.position(point + Coord { x: shift, y: 0.0 }) + Coord { x: 0.5, y: 0.5 };
        let Some(edges) = Rect::around(points.into_iter().map(edge).filter(|at| (at.x + at.y).is_finite())) else {
            continue;
        };
        let mut bounds = Rect { right: edges.right - 1, bottom: edges.bottom - 1, ..edges };
        if transform.is_some() && !finest.wraps() {
            bounds = bounds
                .intersection(own.grown((PROJECTED_REACH_M / finest.pixel_side_m).min(1e8) as i32))
                .unwrap_or(own);
        }
        extent = if index == 0 && zones.is_extent() { bounds } else { extent.union(bounds) };
    }
    // A grid that goes more than once around the world would show a zone the same place twice.
    let turn = (360.0 / grid.x.step().abs() - 1e-6).ceil();
    if finest.wraps() && extent.width() as f64 > turn && !(zones.is_extent() && extent == own) {
        extent.left = extent.left.max(own.left.min(own.right - turn as i32));
        extent.right = extent.left + turn as i32;
    }
    frame.grid.extent = extent;
    Ok(frame)
}

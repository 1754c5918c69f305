//! Where a query looks: one zone, a list of features, or the rasters' extent.

mod delimited;
mod file;
pub(crate) mod geojson;
mod geoparquet;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use itertools::Itertools;
use quadrat_raster::crs::{Crs, Projector, Wgs84Only};
use quadrat_raster::features::Features;
use quadrat_raster::geodesy::Frame;
use quadrat_raster::lake::TileGrid;
use quadrat_raster::zone::{Reprojection, Zone};
use rayon::prelude::*;

pub use self::file::VectorFile;
use crate::error::refuse;
use crate::output::Cells;
use crate::{Error, Result, text};

/// What the first column of a list's result is called when features are told apart by position.
pub(crate) const POSITION: &str = "feature";

/// By position in the list, why each feature that has failed did so.
pub(crate) type Failures = BTreeMap<u32, String>;

/// The zones of a query, in their own CRS.
#[derive(Clone, Debug)]
pub struct Zones {
    /// A feature that has failed is an empty area.
    pub(crate) shapes: Arc<[Zone]>,
    pub(crate) crs: Crs,
    list: Option<List>,
}

#[derive(Clone, Debug)]
struct List {
    /// Each feature's id, and then the properties that the result keeps.
    labels: RecordBatch,
    failures: Failures,
}

/// A feature of a list that has no rows, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Its position in the list, from 0.
    pub feature: u32,
    /// Its id as text, if it has one.
    pub id: Option<String>,
    /// The cause.
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "feature {}", self.feature)?;
        if let Some(id) = self.id.as_ref().filter(|id| **id != self.feature.to_string()) {
            write!(formatter, " ({id:?})")?;
        }
        write!(formatter, ": {}", self.detail)
    }
}

fn features_in_wgs84(document: &str, columns: &[String]) -> Result<Features> {
    let (features, crs) = geojson::read(document, Some(columns))?;
    crs.map(|definition| Wgs84Only.parse(&definition)).transpose()?;
    Ok(features)
}

impl Zones {
    /// Every pixel of the raster files that the query reads.
    pub fn extent() -> Self {
        Self::one(Zone::Everywhere, Crs::Wgs84)
    }

    /// One zone.
    pub fn one(zone: Zone, crs: Crs) -> Self {
        Self { shapes: [zone].into(), crs, list: None }
    }

    /// A box. In degrees, one whose west is east of its east crosses the antimeridian.
    ///
    /// # Errors
    /// If it has no area.
    pub fn bbox([west, south, mut east, north]: [f64; 4], crs: Crs) -> Result<Self> {
        if crs.is_geographic() && west > east && west > 0.0 && east < 0.0 {
            east += 360.0;
        }
        if !(west < east && south < north) {
            refuse!("A bbox is west, south, east, north, with west below east and south below north");
        }
        Ok(Self::one(geo_types::Geometry::from(geo_types::Rect::new((west, south), (east, north))).try_into()?, crs))
    }

    /// All the features of a file as one zone.
    ///
    /// # Errors
    /// If the file cannot be read, or holds anything but areas or anything but points.
    pub async fn union_of(file: &VectorFile<'_>) -> Result<Self> {
        let features = file.read(Some(&[])).await?;
        let zone = Zone::union(features.zones).map_err(|error| file.error(error))?;
        Ok(Self::one(zone, features.crs.unwrap_or_default()))
    }

    /// Each feature of a file as a zone of its own, named by `id_field` or else by its position. The result keeps
    /// the properties in `keep`.
    ///
    /// # Errors
    /// If the file cannot be read, is empty, or lacks one of the properties altogether.
    pub async fn list_of(file: &VectorFile<'_>, id_field: Option<&str>, keep: &[String]) -> Result<Self> {
        let wanted = id_field.into_iter().map(String::from).chain(keep.iter().cloned()).unique().collect_vec();
        Self::list(file.read(Some(&wanted)).await?, &wanted, id_field.is_some()).map_err(|error| file.error(error))
    }

    /// Each feature of a GeoJSON document as a zone of its own, in WGS84.
    ///
    /// # Errors
    /// As [`Self::list_of`].
    pub fn list_of_geojson(document: &str, id_field: &str) -> Result<Self> {
        let wanted = [id_field.into()];
        Self::list(features_in_wgs84(document, &wanted)?, &wanted, true)
    }

    /// All the features of a GeoJSON document as one zone, in WGS84.
    ///
    /// # Errors
    /// As [`Self::union_of`].
    pub fn union_of_geojson(document: &str) -> Result<Self> {
        Ok(Self::one(Zone::union(features_in_wgs84(document, &[])?.zones)?, Crs::Wgs84))
    }

    /// A list in WGS84 that was checked before it was stored.
    pub(crate) fn stored_list(shapes: Arc<[Zone]>, labels: RecordBatch, failures: Failures) -> Self {
        Self { shapes, crs: Crs::Wgs84, list: Some(List { labels, failures }) }
    }

    /// Fails the features of a list for which `cause` gives a reason.
    pub fn fail_where(&mut self, cause: impl Fn(usize, &Zone) -> Option<String>) {
        let Some(list) = &mut self.list else { return };
        for (index, zone) in Arc::make_mut(&mut self.shapes).iter_mut().enumerate() {
            if let Some(detail) = cause(index, zone) {
                list.failures.insert(index as u32, detail);
                *zone = Zone::Area(Vec::new());
            }
        }
    }

    /// The way from the zones' CRS to WGS84, if they are in another.
    pub(crate) fn to_wgs84(&self, projector: &dyn Projector) -> Result<Option<Reprojection>> {
        // An edge is bent to within a small part of a pixel of this grid, which is some millimetres.
        Ok(Reprojection::new(&self.crs, &Crs::Wgs84, &TileGrid::default().grid(), projector)?)
    }

    fn list(Features { zones, columns, names, crs }: Features, wanted: &[String], has_ids: bool) -> Result<Self> {
        if zones.is_empty() {
            refuse!("it has no features");
        }
        let positions =
            (!has_ids).then(|| (POSITION, Arc::new(Int64Array::from_iter_values(0..zones.len() as i64)) as ArrayRef));
        let mut labels = Vec::from_iter(positions);
        for (name, column) in wanted.iter().zip(columns) {
            let known = if names.is_empty() { "none".into() } else { names.iter().take(20).join(", ") };
            let missing = || {
                Error::Request(format!(
                    "no feature has the property {name} (they have {known}){}",
                    text::suggestion(name, &names)
                ))
            };
            labels.push((name, column.ok_or_else(missing)?));
        }
        let labels = RecordBatch::try_from_iter(labels)?;
        let (ids, id_field) = (labels.column(0), labels.schema_ref().field(0).name());
        let is_blank = |index| {
            ids.is_null(index) || ids.as_string_opt::<i32>().is_some_and(|ids| ids.value(index).trim().is_empty())
        };
        let mut failures = BTreeMap::new();
        let shapes = zones.into_iter().enumerate().map(|(index, zone)| {
            let zone = if is_blank(index) {
                Err(format!("it has no {id_field}"))
            } else {
                zone.map_err(|error| error.to_string())
            };
            zone.unwrap_or_else(|detail| {
                failures.insert(index as u32, detail);
                Zone::Area(Vec::new())
            })
        });
        Ok(Self { shapes: shapes.collect(), crs: crs.unwrap_or_default(), list: Some(List { labels, failures }) })
    }

    pub(crate) fn is_extent(&self) -> bool {
        matches!(self.shapes[..], [Zone::Everywhere])
    }

    pub(crate) fn is_list(&self) -> bool {
        self.list.is_some()
    }

    pub(crate) fn labels(&self) -> Option<&RecordBatch> {
        self.list.as_ref().map(|list| &list.labels)
    }

    /// The failures of a list's features, with their ids.
    pub(crate) fn named(&self, failures: &Failures) -> Result<Vec<Failure>> {
        let Some(ids) = self.labels().map(|labels| Cells::new(labels.column(0), None)).transpose()? else {
            return Ok(Vec::new());
        };
        let name = |(&feature, detail): (&u32, &String)| Failure {
            feature,
            id: ids.get(feature as usize).to_text(),
            detail: detail.clone(),
        };
        Ok(failures.iter().map(name).collect())
    }

    /// The zones in a frame's CRS, and the features of a list that have failed so far.
    pub(crate) fn on_frame(&self, frame: &Frame, projector: &dyn Projector) -> Result<(Arc<[Zone]>, Failures)> {
        let mut failures = self.list.as_ref().map(|list| list.failures.clone()).unwrap_or_default();
        let Some(crs) = frame.crs.as_ref().filter(|_| !self.is_extent()) else {
            return Ok((Arc::clone(&self.shapes), failures));
        };
        let checked = if self.crs.is_geographic() { &self.shapes[..] } else { &[] };
        let stray = checked.par_iter().with_min_len(1024).find_map_first(|zone| zone.check_degrees().err());
        // Coordinates that are out of range everywhere are in another CRS. One such feature is only a bad feature.
        let is_sound = |zone: &Zone| zone.vertices().next().is_some() && zone.check_degrees().is_ok();
        if let Some(error) = stray.as_ref().filter(|_| !checked.iter().any(is_sound)) {
            refuse!("{error}. If they are in another CRS, name it with --zone-crs");
        }
        let reprojection =
            if self.crs == *crs { None } else { Reprojection::new(&self.crs, crs, &frame.grid, projector)? };
        if stray.is_none() && reprojection.is_none() {
            return Ok((Arc::clone(&self.shapes), failures));
        }
        let place = |zone: &Zone| {
            if stray.is_some() {
                zone.check_degrees()?;
            }
            reprojection.as_ref().map_or_else(|| Ok(zone.clone()), |reprojection| reprojection.apply(zone))
        };
        let mut placed = Vec::with_capacity(self.shapes.len());
        for (zone, index) in
            self.shapes.par_iter().with_min_len(256).map(place).collect::<Vec<_>>().into_iter().zip(0..)
        {
            placed.push(match zone {
                Ok(zone) => zone,
                Err(error) if self.is_list() => {
                    failures.insert(index, error.to_string());
                    Zone::Area(Vec::new())
                }
                Err(error) => return Err(error.into()),
            });
        }
        Ok((placed.into(), failures))
    }
}

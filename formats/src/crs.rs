//! Coordinate reference systems, through PROJ.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gdal::errors::GdalError;
use gdal::spatial_ref::{AxisMappingStrategy, CoordTransform, SpatialRef};
use geo_types::Coord;
use quadrat_raster::crs::{Crs, CrsError, Projector, Transform, names_wgs84};

use crate::Gdal;
use crate::library::{self, reason};

const MAX_TRANSFORMS_PER_THREAD: usize = 64;

thread_local! {
    /// A transform cannot be shared between threads, so each makes its own.
    static TRANSFORMS: RefCell<HashMap<u64, CoordTransform>> = RefCell::default();
}

/// A system that has no place on Earth, such as a building site's, is none.
pub fn crs_of(reference: &SpatialRef) -> Option<Crs> {
    if !(reference.is_geographic() || reference.is_projected())
        || reference.name().is_some_and(|name| name.starts_with("Undefined"))
    {
        return None;
    }
    if reference.to_proj4().is_ok_and(|proj| proj.trim() == "+proj=longlat +datum=WGS84 +no_defs") {
        return Some(Crs::Wgs84);
    }
    let is_in_degrees = (reference.angular_units() / 1f64.to_radians() - 1.0).abs() < 1e-9;
    Some(Crs::Other { wkt: reference.to_wkt().ok()?.into(), geographic: reference.is_geographic() && is_in_degrees })
}

pub fn reference_of(crs: &Crs) -> Result<SpatialRef, GdalError> {
    library::start();
    let mut reference = match crs {
        Crs::Wgs84 => SpatialRef::from_epsg(4326)?,
        Crs::Other { wkt, .. } => SpatialRef::from_wkt(wkt)?,
    };
    reference.set_axis_mapping_strategy(AxisMappingStrategy::TraditionalGisOrder);
    Ok(reference)
}

impl Projector for Gdal {
    fn parse(&self, definition: &str) -> Result<Crs, CrsError> {
        let definition = match definition.trim() {
            code if code.parse::<u32>().is_ok() => format!("EPSG:{code}"),
            other => other.into(),
        };
        if names_wgs84(&definition) {
            return Ok(Crs::Wgs84);
        }
        library::start();
        // GDAL would fetch a URL or read a file, and a definition may come from inside someone else's file.
        let is_text = definition.starts_with(['{', '+'])
            || definition.ends_with(']')
            || !definition.contains('/')
            || definition.starts_with("http://www.opengis.net/def/crs/");
        let reference = is_text.then(|| SpatialRef::from_definition(&definition).ok()).flatten();
        reference
            .as_ref()
            .and_then(crs_of)
            .ok_or_else(|| CrsError(format!("{definition} is not a known CRS; give one such as EPSG:32633")))
    }

    fn transform(&self, from: &Crs, to: &Crs) -> Result<Option<Arc<dyn Transform>>, CrsError> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let unknown = |error| CrsError(format!("coordinates cannot be reprojected: {}", reason(&error)));
        if from == to || reference_of(from).map_err(unknown)? == reference_of(to).map_err(unknown)? {
            return Ok(None);
        }
        let transform = ProjTransform { id: MADE.fetch_add(1, Ordering::Relaxed), from: from.clone(), to: to.clone() };
        transform.with_handle(|_| Ok(())).map_err(unknown)?;
        Ok(Some(Arc::new(transform)))
    }
}

#[derive(Debug)]
struct ProjTransform {
    id: u64,
    from: Crs,
    to: Crs,
}

impl ProjTransform {
    fn with_handle(&self, call: impl FnOnce(&CoordTransform) -> Result<(), GdalError>) -> Result<(), GdalError> {
        TRANSFORMS.with_borrow_mut(|transforms| {
            if transforms.len() >= MAX_TRANSFORMS_PER_THREAD {
                transforms.clear();
            }
            call(match transforms.entry(self.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(CoordTransform::new(&reference_of(&self.from)?, &reference_of(&self.to)?)?)
                }
            })
        })
    }
}

impl Transform for ProjTransform {
    fn apply(&self, points: &mut [Coord]) {
        let (mut xs, mut ys): (Vec<_>, Vec<_>) = points.iter().map(Coord::x_y).unzip();
        let result = self.with_handle(|handle| handle.transform_coords(&mut xs, &mut ys, &mut []));
        // GDAL marks each point that fails with infinity. An error with no such mark means that none was transformed.
        if result.is_err() && xs.iter().all(|x| x.is_finite()) {
            xs.fill(f64::NAN);
        }
        for (point, image) in points.iter_mut().zip(xs.into_iter().zip(ys)) {
            *point = image.into();
        }
    }
}

//! The geometry of each row of a result, in WGS84: its pixel's centre in a point pull, and otherwise its zone.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use geo_types::{Geometry, Point};
use quadrat_raster::zone::Reprojection;

use crate::Result;
use crate::error::refuse;
use crate::query::{About, Rows};

pub struct Geometries {
    to_wgs84: Option<Reprojection>,
}

impl Geometries {
    pub fn new(about: &About) -> Result<Self> {
        if about.zones.is_extent() && about.point_columns.is_none() {
            refuse!("The result has no geometry: give a zone, or select latitude and longitude");
        }
        Ok(Self { to_wgs84: about.zones.to_wgs84(&*about.catalog.projector)? })
    }

    /// Calls `visit` with each row and its geometry, which is encoded once for each run of rows that share it.
    pub fn for_each(
        &self,
        about: &About,
        rows: &Rows,
        encode: impl Fn(&Geometry, &mut Vec<u8>) -> Result<()>,
        mut visit: impl FnMut(usize, Option<&[u8]>),
    ) -> Result<()> {
        let column = |name: &String| rows.batch.column_by_name(name)?.as_primitive_opt::<Float64Type>();
        let centres =
            about.point_columns.as_ref().and_then(|[latitude, longitude]| column(latitude).zip(column(longitude)));
        let (mut encoded, mut last_zone) = (Vec::new(), None);
        for row in 0..rows.batch.num_rows() {
            let zone = rows.zones.as_ref().map_or(0, |zones| zones.value(row) as usize);
            if centres.is_some() || last_zone.replace(zone) != Some(zone) {
                let geometry = match (centres, &self.to_wgs84) {
                    (Some((latitudes, longitudes)), _) => Some(Point::new(longitudes.value(row), latitudes.value(row)))
                        .filter(|centre| (centre.x() + centre.y()).is_finite())
                        .map(Geometry::from),
                    (None, Some(to_wgs84)) => to_wgs84.apply(&about.zones.shapes[zone])?.to_geometry(),
                    (None, None) => about.zones.shapes[zone].to_geometry(),
                };
                encoded.clear();
                geometry.map_or(Ok(()), |geometry| encode(&geometry, &mut encoded))?;
            }
            visit(row, Some(&encoded[..]).filter(|encoded| !encoded.is_empty()));
        }
        Ok(())
    }
}

//! Any vector file that GDAL opens.

use gdal::errors::GdalError;
use gdal::vector::{Feature, FieldValue, Layer, LayerAccess};
use gdal::{Dataset, GdalOpenFlags};
use itertools::Itertools;
use quadrat_raster::ReadError;
use quadrat_raster::features::{FeatureFormats, Features, Property, position_of};
use quadrat_raster::store::without_secrets;
use quadrat_raster::zone::{Zone, ZoneError};

use crate::Gdal;
use crate::crs::crs_of;
use crate::library::{self, reason};

impl FeatureFormats for Gdal {
    fn read_features(
        &self,
        address: &str,
        layer: Option<&str>,
        columns: Option<&[String]>,
    ) -> Result<Features, ReadError> {
        let file = open(address)?;
        let layers = layers(&file, layer)?;
        let all = layers.iter().flat_map(field_names).unique().collect_vec();
        let columns = columns.unwrap_or(&all);
        let (mut features, mut values) = (Features::default(), vec![Vec::new(); columns.len()]);
        let mut is_found = vec![false; columns.len()];
        for mut layer in layers {
            let names = field_names(&layer);
            let indices = columns.iter().map(|column| position_of(column, &names)).collect_vec();
            // A GeoPackage's key, usually `fid`, is no field to GDAL.
            let is_key =
                |column: &String| ["fid", "id", "objectid", "ogc_fid"].contains(&column.to_lowercase().as_str());
            let has_keys = matches!(file.driver().short_name().as_str(), "GPKG" | "SQLite" | "OpenFileGDB");
            features.crs = layer.spatial_ref().as_ref().and_then(crs_of);
            library::take_failure();
            for feature in layer.features() {
                features.zones.push(zone(&feature));
                for (values, is_found, column, index) in itertools::izip!(&mut values, &mut is_found, columns, &indices)
                {
                    let key =
                        feature.fid().filter(|_| has_keys && is_key(column)).map(|key| Ok(Property::Whole(key as i64)));
                    let value = index.map(|index| property(&feature, index)).or(key);
                    *is_found |= value.is_some();
                    values
                        .push(value.unwrap_or(Ok(Property::Null)).map_err(|error| ReadError::Damaged(reason(&error)))?);
                }
            }
            // Reading ends quietly where a file is cut short.
            if let Some(failure) = library::take_failure() {
                return Err(ReadError::Damaged(failure));
            }
        }
        features.columns =
            values.iter().zip(is_found).map(|(values, is_found)| is_found.then(|| Property::column(values))).collect();
        Ok(Features { names: all, ..features })
    }

    fn layer_names(&self, address: &str) -> Result<Vec<String>, ReadError> {
        Ok(with_geometries(&open(address)?).iter().map(LayerAccess::name).collect())
    }
}

fn open(address: &str) -> Result<Dataset, ReadError> {
    library::open(&inside_archive(library::path_of(address)), GdalOpenFlags::GDAL_OF_VECTOR)
}

fn with_geometries(file: &Dataset) -> Vec<Layer<'_>> {
    file.layers().filter(|layer| layer.defn().geom_fields().next().is_some()).collect()
}

fn field_names(layer: &Layer) -> Vec<String> {
    layer.defn().fields().map(|field| field.name()).collect()
}

/// The path of what a zip holds, which people often put in a folder of its own.
fn inside_archive(path: String) -> String {
    if !without_secrets(&path).to_lowercase().ends_with(".zip") {
        return path;
    }
    library::start();
    let root = format!("/vsizip/{{{path}}}");
    let members = gdal::vsi::read_dir(&root, true).unwrap_or_default();
    let dataset = |member: &std::path::PathBuf| match member.extension()?.to_str()?.to_lowercase().as_str() {
        _ if member.starts_with("__MACOSX") => None,
        "shp" | "gdbtable" => member.parent().map(|folder| folder.to_owned()),
        "gpkg" | "fgb" | "kml" | "geojson" => Some(member.clone()),
        _ => None,
    };
    match members.iter().filter_map(dataset).unique().exactly_one() {
        Ok(member) if !member.as_os_str().is_empty() => format!("{root}/{}", member.display()),
        _ => root,
    }
}

fn layers<'a>(file: &'a Dataset, wanted: Option<&str>) -> Result<Vec<Layer<'a>>, ReadError> {
    let mut layers = with_geometries(file);
    let names = layers.iter().map(LayerAccess::name).collect_vec();
    let problem = match wanted {
        Some(wanted) => match position_of(wanted, &names) {
            Some(index) => return Ok(vec![layers.swap_remove(index)]),
            None => format!("it has no layer {wanted}"),
        },
        // GDAL shows each folder of a KML document as a layer.
        None if layers.len() <= 1 || file.driver().short_name().ends_with("KML") => return Ok(layers),
        None => "it has several layers".into(),
    };
    Err(ReadError::Unsupported(format!("{problem}; pick one with --layer: {}", names.join(", "))))
}

fn zone(feature: &Feature) -> Result<Zone, ZoneError> {
    // `Feature::geometry` gives a null pointer for a feature that has none.
    let geometry = feature.geometry_by_index(0).map_err(|_| ZoneError::Empty)?;
    Zone::from_wkb(&geometry.wkb().map_err(|error| ZoneError::Malformed(reason(&error)))?)
}

fn property(feature: &Feature, index: usize) -> Result<Property, GdalError> {
    Ok(match feature.field(index) {
        Ok(None) => Property::Null,
        Ok(Some(FieldValue::IntegerValue(number))) => Property::Whole(number.into()),
        Ok(Some(FieldValue::Integer64Value(number))) => Property::Whole(number),
        Ok(Some(FieldValue::RealValue(number))) => Property::Real(number),
        Ok(Some(FieldValue::DateValue(date))) => Property::Text(date.to_string()),
        Ok(Some(FieldValue::DateTimeValue(time))) => Property::Text(time.to_rfc3339()),
        _ => feature.field_as_string(index)?.map_or(Property::Null, Property::Text),
    })
}

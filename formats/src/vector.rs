//! Any vector file that GDAL opens.

use std::ops::ControlFlow;

use gdal::errors::GdalError;
use gdal::vector::{Feature, FieldValue, Layer, LayerAccess};
use gdal::{Dataset, GdalOpenFlags};
use itertools::Itertools;
use quadrat_raster::ReadError;
use quadrat_raster::crs::Crs;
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
        let pick = |names: &[String]| columns.unwrap_or(names).to_vec();
        let mut all = Features::default();
        self.read_features_in_batches(address, layer, pick, usize::MAX, |features| {
            all = features;
            ControlFlow::<()>::Continue(())
        })
        .map(|_| all)
    }

    fn layer_names(&self, address: &str) -> Result<Vec<String>, ReadError> {
        Ok(with_geometries(&open(address)?).iter().map(LayerAccess::name).collect())
    }
}

impl Gdal {
    /// As [`FeatureFormats::read_features`], but `take` is given `batch_len` features at a time, until it breaks off.
    /// `pick` chooses the properties from those that the file has. The last batch may be empty.
    ///
    /// # Errors
    /// If the file cannot be read, or the layer is unknown or is needed and not given.
    pub fn read_features_in_batches<B>(
        &self,
        address: &str,
        layer: Option<&str>,
        pick: impl FnOnce(&[String]) -> Vec<String>,
        batch_len: usize,
        mut take: impl FnMut(Features) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>, ReadError> {
        let file = open(address)?;
        let layers = layers(&file, layer)?;
        let names = layers.iter().flat_map(field_names).unique().collect_vec();
        let columns = pick(&names);
        let has_keys = matches!(file.driver().short_name().as_str(), "GPKG" | "SQLite" | "OpenFileGDB");
        let mut batch = Batch { zones: Vec::new(), columns: vec![None; columns.len()], names, crs: None };
        for mut layer in layers {
            let fields = field_names(&layer);
            let sources = columns.iter().map(|column| Source::of(column, &fields, has_keys)).collect_vec();
            batch.crs = layer.spatial_ref().as_ref().and_then(crs_of);
            batch.expect(&sources);
            library::take_failure();
            for feature in layer.features() {
                batch.push(&feature, &sources).map_err(|error| ReadError::Damaged(reason(&error)))?;
                if batch.zones.len() == batch_len {
                    check_reading()?;
                    if let stop @ ControlFlow::Break(_) = take(batch.take()) {
                        return Ok(stop);
                    }
                    // `take` may use GDAL too, and its failures are not the file's.
                    library::take_failure();
                }
            }
            check_reading()?;
        }
        Ok(take(batch.take()))
    }
}

/// Reading ends quietly where a file is cut short.
fn check_reading() -> Result<(), ReadError> {
    library::take_failure().map_or(Ok(()), |failure| Err(ReadError::Damaged(failure)))
}

/// Where a layer keeps a property.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Field(usize),
    /// A GeoPackage's key, usually `fid`, is no field to GDAL.
    Key,
    Absent,
}

impl Source {
    fn of(column: &str, fields: &[String], has_keys: bool) -> Self {
        match position_of(column, fields) {
            Some(index) => Self::Field(index),
            None if has_keys && position_of(column, &["fid", "id", "objectid", "ogc_fid"]).is_some() => Self::Key,
            None => Self::Absent,
        }
    }
}

/// The features that have been read and not yet handed on.
struct Batch {
    zones: Vec<Result<Zone, ZoneError>>,
    /// The values of each property that some layer so far has.
    columns: Vec<Option<Vec<Property>>>,
    names: Vec<String>,
    crs: Option<Crs>,
}

impl Batch {
    /// Starts the columns that a layer is the first to have.
    fn expect(&mut self, sources: &[Source]) {
        for (column, source) in self.columns.iter_mut().zip(sources) {
            if *source != Source::Absent {
                column.get_or_insert_with(|| vec![Property::Null; self.zones.len()]);
            }
        }
    }

    fn push(&mut self, feature: &Feature, sources: &[Source]) -> Result<(), GdalError> {
        self.zones.push(zone(feature));
        for (column, source) in self.columns.iter_mut().zip(sources) {
            let Some(values) = column else { continue };
            values.push(match *source {
                Source::Field(index) => property(feature, index)?,
                Source::Key => feature.fid().map_or(Property::Null, |key| Property::Whole(key as i64)),
                Source::Absent => Property::Null,
            });
        }
        Ok(())
    }

    fn take(&mut self) -> Features {
        let take_column = |column: &mut Option<Vec<_>>| Some(Property::column(&std::mem::take(column.as_mut()?)));
        Features {
            zones: std::mem::take(&mut self.zones),
            columns: self.columns.iter_mut().map(take_column).collect(),
            names: self.names.clone(),
            crs: self.crs.clone(),
        }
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
    // A field that was never set reads as zero, and only its empty text tells it from one.
    let Some(text) = feature.field_as_string(index)?.filter(|text| !text.is_empty()) else {
        return Ok(Property::Null);
    };
    Ok(match feature.field(index) {
        Ok(Some(FieldValue::IntegerValue(number))) => Property::Whole(number.into()),
        Ok(Some(FieldValue::Integer64Value(number))) => Property::Whole(number),
        Ok(Some(FieldValue::RealValue(number))) => Property::Real(number),
        Ok(Some(FieldValue::DateValue(date))) => Property::Text(date.to_string()),
        Ok(Some(FieldValue::DateTimeValue(time))) => Property::Text(time.to_rfc3339()),
        _ => Property::Text(text),
    })
}

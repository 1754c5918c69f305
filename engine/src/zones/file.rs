//! Picks the reader for a vector file.

use std::fmt::Display;
use std::io::Read;

use bytes::Bytes;
use quadrat_raster::crs::{Projector, Wgs84Only};
use quadrat_raster::features::{FeatureFormats, Features};
use quadrat_raster::store::{Location, without_secrets};

use super::{delimited, geojson, geoparquet};
use crate::error::refuse;
use crate::{Error, Result, text};

/// A file of zones.
#[derive(Clone, Copy, Debug)]
pub struct VectorFile<'a> {
    /// A path, a URL, or `-` for GeoJSON on standard input.
    pub address: &'a str,
    /// Which layer, if the file has several.
    pub layer: Option<&'a str>,
    /// The CRS of its coordinates, whatever it declares.
    pub crs: Option<&'a str>,
    /// Reads formats other than GeoJSON, CSV and GeoParquet.
    pub formats: Option<&'a dyn FeatureFormats>,
}

enum Reader {
    GeoJson,
    Delimited,
    Parquet,
    /// With the file's extension.
    Other(String),
}

impl VectorFile<'_> {
    /// The names of the file's layers. A format that has none has one with no name.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub fn layers(&self) -> Result<Vec<Option<String>>> {
        let (Reader::Other(_), Some(formats)) = (self.reader(), self.formats) else { return Ok(vec![None]) };
        Ok(formats.layer_names(self.address).map_err(|error| self.error(error))?.into_iter().map(Some).collect())
    }

    /// Whether the format means WGS84 when it names no CRS.
    pub fn implies_wgs84(&self) -> bool {
        matches!(self.reader(), Reader::GeoJson | Reader::Parquet)
    }

    /// The features, with these of their properties, or else all.
    ///
    /// # Errors
    /// If the file cannot be read.
    pub async fn read(&self, columns: Option<&[String]>) -> Result<Features> {
        let projector = self.formats.map_or(&Wgs84Only as &dyn Projector, |formats| formats);
        let crs = self.crs.map(|definition| projector.parse(definition)).transpose()?;
        let declared = |definition: &str| if crs.is_some() { Ok(None) } else { Ok(Some(projector.parse(definition)?)) };
        let read = async {
            let (mut features, definition) = match (self.reader(), self.formats) {
                (Reader::GeoJson, _) => geojson::read(&text::decode(&self.bytes().await?)?, columns)?,
                (Reader::Delimited, _) => delimited::read(&text::decode(&self.bytes().await?)?, columns)?,
                (Reader::Parquet, _) => geoparquet::read(self.bytes().await?, columns)?,
                (_, Some(formats)) => (
                    formats
                        .read_features(self.address, self.layer, columns)
                        .map_err(|error| Error::Request(error.to_string()))?,
                    None,
                ),
                (Reader::Other(extension), None) => {
                    refuse!("the format .{extension} cannot be read here; use GeoJSON, CSV or GeoParquet")
                }
            };
            let named: Result<_> = definition.as_deref().map_or(Ok(None), declared);
            features.crs = crs.clone().or(named?).or(features.crs);
            Ok(features)
        };
        read.await.map_err(|error: Error| self.error(error))
    }

    fn reader(&self) -> Reader {
        let shown = without_secrets(self.address).to_lowercase();
        match std::path::Path::new(&shown).extension().and_then(|extension| extension.to_str()) {
            None if !std::path::Path::new(self.address).is_dir() => Reader::GeoJson,
            Some("geojson" | "json" | "geojsonl" | "geojsons" | "geojsonseq" | "ndjson" | "jsonl") => Reader::GeoJson,
            Some("csv" | "tsv" | "txt") => Reader::Delimited,
            Some("parquet" | "geoparquet" | "pq") => Reader::Parquet,
            other => Reader::Other(other.unwrap_or_default().into()),
        }
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::Request(format!("{}: {cause}", without_secrets(self.address)))
    }

    async fn bytes(&self) -> Result<Bytes> {
        if let Some(layer) = self.layer {
            refuse!("its format has no layers, so it has no layer {layer}");
        }
        let failed = |error: &dyn Display| Error::Request(error.to_string());
        if self.address.contains("://") {
            return async { Location::parse(self.address)?.read().await }.await.map_err(|error| failed(&error));
        }
        // A store cannot read a pipe.
        let mut bytes = Vec::new();
        let read = match self.address {
            "-" => std::io::stdin().read_to_end(&mut bytes),
            path => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        read.map(|_| bytes.into()).map_err(|error| failed(&error))
    }
}

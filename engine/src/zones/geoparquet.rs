//! GeoParquet, and any parquet with a column of WKB.

use bytes::Bytes;
use datafusion::arrow::array::{Array, AsArray, RecordBatchReader};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use itertools::Itertools;
use quadrat_raster::features::{Features, position_of};
use quadrat_raster::zone::{Zone, ZoneError};
use rayon::prelude::*;
use serde_json::Value;

use crate::error::refuse;
use crate::{Error, Result};

/// The features, and the definition of the CRS if the file has one.
pub fn read(bytes: Bytes, columns: Option<&[String]>) -> Result<(Features, Option<String>)> {
    let unreadable = |error| Error::Request(format!("it is not valid parquet: {error}"));
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).map_err(unreadable)?;
    let mut entries = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let geo =
        entries.find(|entry| entry.key == "geo").and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok());
    let geo: Value = geo.unwrap_or_default();
    let geometry = geo["primary_column"].as_str().unwrap_or("geometry");
    let description = &geo["columns"][geometry];
    if let Some(encoding) = description["encoding"].as_str().filter(|encoding| !encoding.eq_ignore_ascii_case("WKB")) {
        refuse!("its geometries are encoded as {encoding}; save them as WKB");
    }

    let names = builder.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
    let Some(geometry) = position_of(geometry, &names) else { refuse!("it has no column named {geometry}") };
    let others = names.iter().filter(|name| **name != names[geometry]).cloned().collect_vec();
    let wanted = columns.unwrap_or(&others).iter().map(|name| position_of(name, &names)).collect_vec();
    let projection =
        ProjectionMask::roots(builder.parquet_schema(), wanted.iter().flatten().copied().chain([geometry]));
    let reader = builder.with_projection(projection).with_batch_size(1 << 14).build().map_err(unreadable)?;
    let schema = reader.schema();
    let property_fields: Vec<_> = wanted.iter().flatten().map(|&index| schema.index_of(&names[index])).try_collect()?;
    let (mut zones, mut properties) = (Vec::new(), Vec::new());
    for batch in reader {
        let batch = batch?;
        let shapes = cast(batch.column(schema.index_of(&names[geometry])?), &DataType::LargeBinary)?;
        let shapes = shapes.as_binary::<i64>();
        let zone = |row| if shapes.is_null(row) { Err(ZoneError::Empty) } else { Zone::from_wkb(shapes.value(row)) };
        zones.par_extend((0..shapes.len()).into_par_iter().with_min_len(16).map(zone));
        properties.push(batch.project(&property_fields)?);
    }
    let properties = concat_batches(&schema.project(&property_fields)?.into(), &properties)?;
    let columns = wanted.iter().map(|index| properties.column_by_name(&names[(*index)?]).cloned()).collect();
    Ok((Features { zones, columns, names: others, crs: None }, crs_definition(&description["crs"])))
}

/// The code in a PROJJSON if it has one, which needs no library to recognise, and otherwise all of it.
fn crs_definition(crs: &Value) -> Option<String> {
    match (crs, crs["id"]["authority"].as_str()) {
        (Value::Null, _) => None,
        (Value::String(text), _) => Some(text.clone()),
        (_, Some(authority)) => Some(format!("{authority}:{}", crs["id"]["code"].to_string().trim_matches('"'))),
        (_, None) => Some(crs.to_string()),
    }
}

//! Registers pixels as a table in a DataFusion session of its own, and joins their areas to a parquet file.
//!
//! ```sh
//! cargo run --example join -- ENVIRONMENT.json ZONE.geojson LAYER PRICES.parquet
//! ```
//!
//! The parquet file gives a `price_per_ha` for each `class` of the layer.

use std::error::Error;
use std::sync::Arc;

use datafusion::prelude::{ParquetReadOptions, SessionContext};
use quadrat_engine::catalog::Environment;
use quadrat_engine::zones::VectorFile;
use quadrat_engine::{RasterTable, TallyPixels, Zones};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, environment, zone, layer, prices] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: join ENVIRONMENT.json ZONE.geojson LAYER PRICES.parquet".into());
    };
    let catalog = Environment::read(environment.as_ref())?.into();
    let zone = Zones::union_of(&VectorFile { address: zone, layer: None, crs: None, formats: None }).await?;

    let session = SessionContext::new();
    session.add_analyzer_rule(Arc::new(TallyPixels));
    session.register_table("pixels", RasterTable::view(&catalog, &[layer, "area__ha"], &zone).await?)?;
    session.register_parquet("prices", prices, ParquetReadOptions::default()).await?;

    let sql = "WITH areas AS (SELECT class, SUM(ha) AS ha FROM pixels AS renamed (class, ha) GROUP BY class)
               SELECT class, ha, ha * price_per_ha AS price FROM areas JOIN prices USING (class) ORDER BY class";
    Ok(session.sql(sql).await?.show().await?)
}

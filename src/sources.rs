//! The flags that say where layers come from.

use std::path::PathBuf;
use std::sync::Arc;

use quadrat_engine::catalog::Environment;
use quadrat_engine::{Catalog, Result};
use quadrat_formats::Gdal;

#[derive(clap::Args)]
pub struct Sources {
    /// A JSON list of tiled layers
    #[arg(long, value_name = "ENV.json")]
    env: Option<PathBuf>,
    /// A raster file as the layer NAME; its band 2 is NAME_2, and so on
    #[arg(long, value_name = "NAME=PATH_OR_URL", value_parser = named)]
    raster: Vec<(String, String)>,
}

impl Sources {
    pub async fn open(&self) -> Result<Arc<Catalog>> {
        let environment = self.env.as_deref().map(Environment::read).transpose()?.unwrap_or_default();
        Catalog::open(environment, &self.raster, Arc::new(Gdal)).await.map(Arc::new)
    }
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let parts =
        text.split_once('=').filter(|(name, address)| !(name.is_empty() || name.contains('/') || address.is_empty()));
    parts.map(|(name, address)| (name.into(), address.into())).ok_or("give the layer a name, as in rain=rain.tif")
}

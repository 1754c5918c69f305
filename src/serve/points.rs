//! The flags of `quadrat serve` for point maps.

use bytesize::ByteSize;
use quadrat_engine::{Result, sql};
use quadrat_server::Points;

#[derive(clap::Args)]
#[command(next_help_heading = "Point maps")]
pub struct PointFlags {
    /// An index made by `quadrat index`: a folder or a URL. The first also answers as GBIF's map API
    #[arg(long, value_name = "NAME=DIR", value_parser = named)]
    points: Vec<(String, String)>,
    /// Memory for decoded columns and finished tiles. What does not fit is read when it is needed
    #[arg(long, value_name = "SIZE", default_value = "4GB")]
    memory: ByteSize,
    /// Bytes of SQL in /sql and where=
    #[arg(long, value_name = "N", default_value_t = sql::MAX_BYTES as u32,
        value_parser = clap::value_parser!(u32).range(1..=sql::MAX_BYTES as i64))]
    max_sql_bytes: u32,
}

impl PointFlags {
    pub async fn open(&self) -> Result<Points> {
        Points::open(&self.points, self.memory.0, self.max_sql_bytes as usize).await
    }
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let (name, address) =
        text.split_once('=').filter(|(_, address)| !address.is_empty()).ok_or("write it as NAME=DIR")?;
    Ok((name.into(), address.into()))
}

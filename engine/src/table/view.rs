//! Pixels as a table for a DataFusion session that is not ours.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use itertools::Itertools;

use super::RasterTable;
use crate::catalog::Kind;
use crate::error::refuse;
use crate::{Catalog, Result, Zones};

impl RasterTable {
    /// A table of these columns, with a row for each pixel of one zone. A column is a layer, `area__ha`, `latitude`,
    /// `longitude` or `coverage`. A layer holds its values rather than its codes, and NULL where it has no data.
    ///
    /// Queries on it are standard SQL. Aggregates are several times faster in a session that has
    /// [`TallyPixels`](crate::TallyPixels) as its last analyzer rule.
    ///
    /// # Errors
    /// As [`Self::open`], and if a column is unknown or the zones are a list.
    pub async fn view(catalog: &Catalog, columns: &[&str], zone: &Zones) -> Result<Arc<dyn TableProvider>> {
        if zone.is_list() {
            refuse!("A view has one zone; run a list as a Query");
        }
        let names = columns.iter().map(ToString::to_string).collect_vec();
        let table = Self::open(catalog, &names, zone, None).await?;
        let column = |name: &String| {
            let value = match (table.layer(name), table.named_column(name)) {
                (Some(layer), _) if let Kind::Label(meanings) = &layer.kind => meanings.value(layer.key.clone()),
                (Some(layer), _) => layer.key.clone(),
                (None, Some(computed)) => computed.expr(),
                (None, None) => refuse!("There is no layer {name}{}", table.suggestion(name)),
            };
            Result::Ok(value.alias(name))
        };
        let columns: Vec<_> = names.iter().map(column).try_collect()?;
        Ok(Arc::new(ViewTable::new(table.to_plan()?.project(columns)?.build()?, None)))
    }
}

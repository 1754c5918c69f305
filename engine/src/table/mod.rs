//! The table of pixels, and the scan that fills it.

mod exec;
mod formula;
mod open;
mod predicate;
mod reader;
mod rows;
mod scope;
mod tally;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, ident};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use quadrat_raster::geodesy::Frame;
use quadrat_raster::grid::Rect;
use quadrat_raster::kernel::is_small;
use quadrat_raster::scan::{AlignedSource, HeadStart, Windows};
use quadrat_raster::zone::{Membership, Zone};

use self::exec::Output;
pub(crate) use self::exec::RasterScanExec;
pub(crate) use self::open::StoredLayer;
pub(crate) use self::scope::{Layout, Scope};
pub(crate) use self::tally::{MeasureSpec, TallySpec, TallyTable};
use crate::catalog::Layer;
use crate::text;
use crate::zones::Failures;

/// Told what share of a scan is done, from 0 to 1.
pub type Progress = Arc<dyn Fn(f64) + Send + Sync>;

/// A column of the table of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PixelColumn {
    /// The stored codes of this source.
    Layer(usize),
    Area,
    Latitude,
    Longitude,
    Coverage,
    /// The zone's position in the list.
    Zone,
    /// A number that rises in the order of the scan, to break ties in the same way every time.
    Ordinal,
}

impl PixelColumn {
    pub const ZONE: &str = "#zone";
    const COMPUTED: [(Self, &str, DataType); 6] = [
        (Self::Area, "area__ha", DataType::Float64),
        (Self::Latitude, "latitude", DataType::Float64),
        (Self::Longitude, "longitude", DataType::Float64),
        (Self::Coverage, "coverage", DataType::Float64),
        (Self::Zone, Self::ZONE, DataType::UInt32),
        (Self::Ordinal, "#ordinal", DataType::Int64),
    ];

    /// The computed column of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::COMPUTED.iter().find(|(_, own, _)| *own == name).map(|(column, ..)| *column)
    }

    /// A reference to a computed column.
    pub fn expr(self) -> Expr {
        ident(Self::COMPUTED.iter().find(|(column, ..)| *column == self).map_or("", |(_, name, _)| name))
    }
}

/// One row for each pixel of each zone, with the stored codes of some layers.
///
/// `area__ha`, `latitude`, `longitude` and `coverage` are computed only when they are asked for. The table streams
/// window by window, and takes filters, projections and limits into its scan.
#[derive(Clone, Debug)]
pub struct RasterTable(Arc<Shared>);

/// What the copies of a table, and its workers, have in common.
struct Shared {
    schema: SchemaRef,
    /// What each field of the schema is.
    columns: Vec<PixelColumn>,
    frame: Arc<Frame>,
    windows: Windows,
    zones: Arc<[Zone]>,
    membership: Membership,
    sources: Vec<AlignedSource>,
    head_start: HeadStart,
    layers: HashMap<String, Arc<Layer>>,
    /// Every name in the catalog, for suggestions.
    known_names: Vec<String>,
    /// For a list, why each zone that has failed did so. With one zone, a failure is the query's.
    failures: Option<Mutex<Failures>>,
    progress: Option<Progress>,
    /// In a shard, the only pixels to visit.
    bounds: Option<Rect>,
    /// In a reduce, the shards' stored output, which stands in for the scan.
    replay: Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>,
}

impl fmt::Debug for Shared {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("RasterTable")
            .field("schema", &self.schema)
            .field("zones", &self.zones.len())
            .finish_non_exhaustive()
    }
}

impl RasterTable {
    pub(crate) fn layer(&self, name: &str) -> Option<&Arc<Layer>> {
        self.0.layers.get(name)
    }

    /// A computed column that SQL may name.
    pub(crate) fn named_column(&self, name: &str) -> Option<PixelColumn> {
        self.column(name)
            .filter(|column| !matches!(column, PixelColumn::Layer(_) | PixelColumn::Zone | PixelColumn::Ordinal))
    }

    pub(crate) fn column(&self, name: &str) -> Option<PixelColumn> {
        self.0.schema.index_of(name).ok().map(|index| self.0.columns[index])
    }

    /// The columns that an expression over the table reads.
    pub(crate) fn columns_of(&self, expr: &Expr) -> Vec<PixelColumn> {
        expr.column_refs().into_iter().filter_map(|column| self.column(&column.name)).collect()
    }

    /// Whether a column is a layer of 8 or 16 bits.
    pub(crate) fn is_small(&self, column: PixelColumn) -> bool {
        matches!(column, PixelColumn::Layer(index) if is_small(&self.0.sources[index].source.data_type))
    }

    /// The layer, if an expression reads one small layer and nothing else.
    pub(crate) fn small_layer(&self, expr: &Expr) -> Option<usize> {
        match self.columns_of(expr)[..] {
            [column @ PixelColumn::Layer(layer)] if self.is_small(column) => Some(layer),
            _ => None,
        }
    }

    pub(crate) fn suggestion(&self, name: &str) -> String {
        text::suggestion(
            name,
            self.0.known_names.iter().map(String::as_str).chain(["area__ha", "latitude", "longitude", "coverage"]),
        )
    }

    pub(crate) fn is_list(&self) -> bool {
        self.0.failures.is_some()
    }

    pub(crate) fn zone_count(&self) -> usize {
        self.0.zones.len()
    }

    pub(crate) fn failures(&self) -> Option<MutexGuard<'_, Failures>> {
        self.0.failures.as_ref().map(|failures| failures.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn to_plan(&self) -> Result<LogicalPlanBuilder> {
        LogicalPlanBuilder::scan("pixels", provider_as_source(Arc::new(self.clone())), None)
    }
}

/// Whether the scan's workers can evaluate an expression: its value must depend on the pixel alone.
pub(crate) fn is_self_contained(expr: &Expr) -> bool {
    let reaches_out = |expr: &Expr| {
        Ok(expr.is_volatile_node()
            || matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
                    | Expr::GroupingSet(_)
                    | Expr::Placeholder(_)
            ))
    };
    matches!(expr.exists(reaches_out), Ok(false))
}

#[async_trait]
impl TableProvider for RasterTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match is_self_contained(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.map_or_else(|| (0..self.0.columns.len()).collect(), <[usize]>::to_vec);
        let schema = Arc::new(self.0.schema.project(&projection)?);
        let output = Output::Pixels(projection.iter().map(|&index| self.0.columns[index]).collect());
        Ok(Arc::new(RasterScanExec::new(self, session, filters, output, schema, limit)?))
    }
}

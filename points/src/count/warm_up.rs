//! A process spends milliseconds of its first filtered tile on paging DataFusion's code in. This spends them earlier.

use h3o::Resolution;
use itertools::Itertools;
use quadrat_engine::Result;

use crate::{Filter, Grid, Index, Limits, MAX_ZOOM, Membership, Sql, Tile};

impl Index {
    /// Counts a tiny tile under a filter on a column of each kind.
    pub(crate) async fn warm_up(&self) -> Result<()> {
        let middle = 1 << (MAX_ZOOM - 1);
        let (tile, sql) = (Tile::new(Grid::Mercator, MAX_ZOOM.into(), middle, middle)?, Sql::new(Limits::default()));
        let mut filters = vec![vec![("where".to_owned(), "mercator_x > 0 OR mercator_y = 0".to_owned())]];
        let described = self.columns().iter().filter(|column| column.min.is_some() || column.values.is_some());
        for column in described.unique_by(|column| column.kind).collect_vec() {
            let numbers = column.min.iter().flat_map(|min| [format!("{min}"), format!("{min},{min}")]);
            let values = column.values.iter().flatten().take(2).cloned().chain(numbers);
            filters.push(values.map(|value| (column.name.clone(), value)).collect());
        }
        for parameters in filters {
            let filter = Filter::new(self, &parameters, &sql)?;
            self.pixels(tile, 256, 0, filter.clone()).await?;
            self.cells(tile, Resolution::Fifteen, Membership::Centre, filter).await?;
        }
        Ok(())
    }
}

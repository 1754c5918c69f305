//! Sums by key, kept in a vector.

use futures::{Stream, TryStreamExt};
use quadrat_engine::Result;
use quadrat_raster::cpu;

use crate::rows::BinTotal;

/// Fewer entries than this are not worth merging early.
const SLACK: usize = 1 << 20;

/// Entries of a key and a total. A key may repeat until they are merged.
#[derive(Debug, Default)]
pub struct Totals {
    entries: Vec<(u64, u64)>,
    /// How many there were when they were last merged.
    merged: usize,
}

impl FromIterator<BinTotal> for Totals {
    fn from_iter<I: IntoIterator<Item = BinTotal>>(bins: I) -> Self {
        Self { entries: bins.into_iter().map(|bin| (bin.bin, bin.total)).collect(), merged: 0 }
    }
}

impl Totals {
    /// Adds another's entries, and says whether it is time to merge.
    pub fn append(&mut self, mut other: Self) -> bool {
        if self.entries.is_empty() {
            *self = other;
        } else {
            self.entries.append(&mut other.entries);
        }
        self.entries.len() > 2 * self.merged + SLACK
    }

    /// Leaves each key once, in order.
    pub fn merge(mut self) -> Self {
        // The stable sort makes use of runs that are in order already.
        self.entries.sort_by_key(|(key, _)| *key);
        self.entries.dedup_by(|(key, weight), (kept, total)| {
            *total += if key == kept { *weight } else { 0 };
            key == kept
        });
        self.merged = self.entries.len();
        self
    }

    pub fn entries(&self) -> &[(u64, u64)] {
        &self.entries
    }

    /// Merges the totals of a scan, and stops it once they have more than `limit` keys.
    pub async fn gather(mut parts: impl Stream<Item = Result<Self>> + Unpin, limit: usize) -> Result<Option<Self>> {
        /// Merging this few takes less time than waking a worker.
        const FEW: usize = 1 << 12;
        let mut all = Self::default();
        while let Some(part) = parts.try_next().await? {
            if all.append(part) {
                all = cpu::spawn(|| all.merge()).await;
                if all.merged > limit {
                    return Ok(None);
                }
            }
        }
        let all = if all.entries.len() <= FEW { all.merge() } else { cpu::spawn(|| all.merge()).await };
        Ok((all.merged <= limit).then_some(all))
    }
}

//! Gives each run of rows its tally: one for each zone and key.

use std::ops::Range;

use arrow::buffer::NullBuffer;

use super::Segment;

/// The rows of a batch, cut into runs: neighbours in one segment that share their key, and are all NULL or all not in
/// each measured array.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// The segments of the rows.
    pub segments: &'a [Segment],
    /// The last row of each run.
    pub lasts: &'a [u32],
    /// The tally of each run.
    pub tallies: &'a [u32],
    /// The rows that count, unless all do.
    pub valid: Option<&'a NullBuffer>,
}

impl Runs<'_> {
    /// Calls `visit` with the tally and the rows of each run that counts, and with what `of_segment` gives for the
    /// position of its segment.
    #[inline(always)]
    pub(super) fn for_each<T: Copy>(
        self,
        of_segment: impl Fn(usize) -> T,
        mut visit: impl FnMut(usize, Range<usize>, T),
    ) {
        let (mut rest, mut start) = (self.lasts.iter().zip(self.tallies), 0);
        for (index, segment) in self.segments.iter().enumerate() {
            let (shared, segment_end) = (of_segment(index), segment.end as usize);
            while start < segment_end
                && let Some((&last, &tally)) = rest.next()
            {
                let rows = start..last as usize + 1;
                start = rows.end;
                if self.valid.is_none_or(|valid| valid.is_valid(rows.start)) {
                    visit(tally as usize, rows, shared);
                }
            }
        }
    }

    /// The pixels that each row of a segment stands for.
    #[inline(always)]
    pub(super) fn repeat(self, segment: usize) -> i64 {
        self.segments[segment].repeat.into()
    }
}

/// The tallies of a worker's task, in the order in which they were first met.
#[derive(Debug, Default)]
pub struct Tallies {
    /// For each cell, one more than the index of its latest tally.
    slots: Vec<u32>,
    /// Tallies before this one are closed: they belong to another zone. So moving on clears nothing.
    first_open: u32,
    zones: Vec<u32>,
}

impl Tallies {
    /// The number of tallies.
    pub fn len(&self) -> usize {
        self.zones.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.zones.is_empty()
    }

    /// The zone of each tally.
    pub fn into_zones(self) -> Vec<u32> {
        self.zones
    }

    /// Starts new tallies from here on, as is needed when cells come to mean other keys.
    pub fn close(&mut self) {
        self.first_open = self.zones.len() as u32;
    }

    /// Replaces the number of each run's key, its cell, by its tally. Returns a row of each new tally.
    pub fn assign(&mut self, segments: &[Segment], mut lasts: &[u32], mut cells: &mut [u32]) -> Vec<u32> {
        // Unlike the greatest cell, this bound on it is found with any processor's vectors.
        let cell_count = cells.iter().fold(0, |bits, cell| bits | cell) as usize + 1;
        if self.slots.len() < cell_count {
            self.slots.resize(cell_count, 0);
        }
        let mut examples = Vec::new();
        for of_zone in segments.chunk_by(|a, b| a.zone == b.zone) {
            let Segment { zone, end, .. } = of_zone[of_zone.len() - 1];
            if self.zones.last() != Some(&zone) {
                self.close();
            }
            let (own_lasts, own_cells);
            (own_lasts, lasts) = lasts.split_at(lasts.partition_point(|&last| last < end));
            (own_cells, cells) = cells.split_at_mut(own_lasts.len());
            // As locals, these stay in registers.
            let (slots, first_open) = (&mut self.slots[..], self.first_open);
            for (cell, &last) in own_cells.iter_mut().zip(own_lasts) {
                let slot = &mut slots[*cell as usize];
                if *slot <= first_open {
                    std::hint::cold_path();
                    self.zones.push(zone);
                    examples.push(last);
                    *slot = self.zones.len() as u32;
                }
                *cell = *slot - 1;
            }
        }
        examples
    }
}

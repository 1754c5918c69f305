//! Gives each run of rows its tally: one for each zone and key.

use super::Segment;

/// Neighbouring rows of one segment that share their key, and are all NULL or all not in each measured array.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub(super) start: u32,
    pub(super) end: u32,
    pub(super) tally: u32,
    pub(super) segment: u32,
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

    /// The runs whose last rows are `lasts` and whose keys are numbered by `cells`, and a row of each new tally.
    pub fn assign(&mut self, segments: &[Segment], lasts: &[u32], cells: &[usize]) -> (Vec<Run>, Vec<u32>) {
        // Unlike the greatest cell, this bound on it is found with any processor's vectors.
        let cell_count = cells.iter().fold(0, |bits, cell| bits | cell) + 1;
        if self.slots.len() < cell_count {
            self.slots.resize(cell_count, 0);
        }
        let (mut runs, mut examples) = (vec![Run::default(); lasts.len()], Vec::new());
        let (mut rest, mut start) = (runs.iter_mut().zip(lasts).zip(cells), 0);
        for (segment, &Segment { zone, end, .. }) in (0..).zip(segments) {
            if self.zones.last() != Some(&zone) {
                self.close();
            }
            // As locals, these stay in registers.
            let (slots, first_open) = (&mut self.slots[..], self.first_open);
            while start < end
                && let Some(((run, &last), &cell)) = rest.next()
            {
                let slot = &mut slots[cell];
                if *slot <= first_open {
                    std::hint::cold_path();
                    self.zones.push(zone);
                    examples.push(last);
                    *slot = self.zones.len() as u32;
                }
                *run = Run { start, end: last + 1, tally: *slot - 1, segment };
                start = last + 1;
            }
        }
        (runs, examples)
    }
}

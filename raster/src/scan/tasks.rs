//! Cuts a scan's windows into tasks for the workers. The cuts depend on the data alone.

use std::ops::RangeInclusive;

use super::mosaic::Mosaic;
use super::{Scan, Window};

/// A task takes windows until their stored bytes are worth handing to another thread. Tasks start small, so that a
/// small zone is shared among the cores, and grow with the work that is done.
const TASK_BYTES: RangeInclusive<usize> = 32 << 10..=768 << 10;
/// A task that visits each pixel covers no more than this many, since a row for each may wait in memory.
const MAX_TASK_PIXELS: usize = 1 << 20;
/// Such tasks start as one window, so that a LIMIT stops them soon, and grow by one after each run of this many.
const GROWTH_WINDOWS: usize = 32;
/// What a window costs beside its decoding, counted in stored bytes.
const WINDOW_BYTES: usize = 4 << 10;

pub struct Cutter {
    chunk_windows: usize,
    /// The windows within [`MAX_TASK_PIXELS`], if that limit applies.
    most_windows: Option<usize>,
    windows_done: usize,
    bytes_done: usize,
}

impl Cutter {
    pub fn new(scan: &Scan) -> Self {
        let most_windows = (!scan.summarises).then(|| MAX_TASK_PIXELS / scan.window_pixels());
        Self { chunk_windows: scan.chunk_windows(), most_windows, windows_done: 0, bytes_done: 0 }
    }

    /// The tasks of one fetch. None spans two chunks, so the cuts are the same for a fetch of any size.
    pub fn tasks(&mut self, windows: Vec<Window>) -> Vec<Vec<Window>> {
        let (mut tasks, mut bytes) = (Vec::<Vec<Window>>::new(), 0);
        for (index, window) in windows.into_iter().enumerate() {
            let cost = WINDOW_BYTES + window.mosaics.iter().map(Mosaic::stored_bytes).sum::<usize>();
            let enough = (self.bytes_done / 32).clamp(*TASK_BYTES.start(), *TASK_BYTES.end());
            let most = self.most_windows.map_or(usize::MAX, |most| most.min(1 + self.windows_done / GROWTH_WINDOWS));
            match tasks.last_mut() {
                Some(task) if index % self.chunk_windows > 0 && task.len() < most && bytes < enough => {
                    task.push(window)
                }
                _ => {
                    tasks.push(vec![window]);
                    bytes = 0;
                }
            }
            bytes += cost;
            self.bytes_done += cost;
            self.windows_done += 1;
        }
        tasks
    }
}

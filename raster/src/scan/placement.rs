//! Which pixels of a block go where in a window.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::image::Layout;

/// Pairs of a position in the window and one in a block.
pub type Pairs = Vec<(u32, u32)>;

/// Neighbouring positions in the window that come from neighbouring positions in the layer.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub to: u32,
    pub from: i32,
    count: i32,
}

impl Run {
    pub fn one(to: u32, from: i32) -> Self {
        Self { to, from, count: 1 }
    }

    /// One run of two, if the second continues the first in the layer as it does in the window.
    pub fn join(self, next: Self) -> Result<Self, (Self, Self)> {
        if next.from == self.from + self.count {
            Ok(Self { count: self.count + next.count, ..self })
        } else {
            Err((self, next))
        }
    }
}

/// Groups runs by which stretch of `size` they come from, cutting them to fit, and counts from the stretch's start.
pub fn split(runs: impl Iterator<Item = Run>, size: i32) -> BTreeMap<i32, Vec<Run>> {
    let mut stretches = BTreeMap::<i32, Vec<Run>>::new();
    for mut rest in runs {
        while rest.count > 0 {
            let from = rest.from.rem_euclid(size);
            let count = rest.count.min(size - from);
            stretches.entry(rest.from.div_euclid(size)).or_default().push(Run { to: rest.to, from, count });
            rest = Run { to: rest.to + count as u32, from: rest.from + count, count: rest.count - count };
        }
    }
    stretches
}

#[derive(Debug)]
pub enum Placement {
    /// The block is the window.
    Whole,
    /// Each of these runs of columns in each of these rows. Rows are given by the offsets of their starts.
    Grid {
        columns: Arc<Vec<Run>>,
        rows: Arc<Pairs>,
    },
    Scattered(Pairs),
}

impl Placement {
    /// Whether the window has every pixel of the block, so that keeping the block for another would only take memory.
    pub fn takes_all_of(&self, block: &Layout) -> bool {
        match self {
            Self::Whole => true,
            Self::Grid { columns, rows } => {
                matches!(&columns[..], [run] if run.count == block.block_width)
                    && rows.len() == block.block_height as usize
            }
            Self::Scattered(_) => false,
        }
    }

    /// Calls `copy` with the window's offset, the block's offset and the length of each run of pixels.
    pub fn for_each_run(&self, window_pixels: usize, mut copy: impl FnMut(usize, usize, usize)) {
        match self {
            Self::Whole => copy(0, 0, window_pixels),
            Self::Scattered(pairs) => pairs.iter().for_each(|&(to, from)| copy(to as usize, from as usize, 1)),
            Self::Grid { columns, rows } => {
                for &(to, from) in rows.iter() {
                    for run in columns.iter() {
                        copy((to + run.to) as usize, from as usize + run.from as usize, run.count as usize);
                    }
                }
            }
        }
    }
}

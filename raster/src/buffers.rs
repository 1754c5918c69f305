//! Reads and decodes into the buffers of earlier blocks, which need no zeroing and are still in the core's cache.

use std::cell::RefCell;

use arrow::buffer::{Buffer, MutableBuffer};

/// Enough for the layers of a usual window.
const MAX_BUFFERS: usize = 8;
/// A larger block outgrows the cache, and is not worth holding on to.
const MAX_BUFFER_BYTES: usize = 1 << 20;

thread_local! {
    /// The buffers that this thread filled last, the latest last. Some are still in use.
    static RECENT: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// A buffer of this length, which may hold an earlier block's bytes.
pub fn take(length: usize) -> MutableBuffer {
    let free = RECENT.with_borrow_mut(|recent| {
        let index = recent.iter().rposition(|buffer| buffer.len() == length && buffer.strong_count() == 1)?;
        recent.remove(index).into_mutable().ok()
    });
    free.unwrap_or_else(|| MutableBuffer::from_len_zeroed(length))
}

/// Makes a filled buffer read-only. [`take`] may give it out again once every other holder has dropped it.
pub fn share(filled: MutableBuffer) -> Buffer {
    let buffer = Buffer::from(filled);
    if buffer.len() <= MAX_BUFFER_BYTES {
        RECENT.with_borrow_mut(|recent| {
            if recent.len() == MAX_BUFFERS {
                recent.remove(0);
            }
            recent.push(buffer.clone());
        });
    }
    buffer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_only_once_it_is_dropped() {
        let mut first = take(4);
        first.fill(7);
        let held = share(first).slice(1);
        assert_eq!(take(4).as_slice(), [0; 4]);
        drop(held);
        assert_eq!((take(3).as_slice(), take(4).as_slice()), (&[0; 3][..], &[7; 4][..]));
    }
}

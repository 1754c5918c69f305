//! Has Linux read the program's code from disk, and map it, 2 MiB at a time.
//!
//! A query touches some 700 scattered parts of DataFusion's code, and the faults for them are a third of a small one.
#![expect(unsafe_code, reason = "it takes a small query from 10 to 6 ms, and halves the first one after a restart")]

// The linker defines these at the start of the program's file, and at the end of its code.
unsafe extern "C" {
    static __executable_start: u8;
    static etext: u8;
}

pub fn advise() {
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: this advice changes no byte and no mapping's rights. A kernel that cannot follow it only says so.
    unsafe { libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_HUGEPAGE) };
}

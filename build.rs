//! Has the linker make the program quicker to page in, which is most of a small query's time.

/// DataFusion's crates each carry their own copies of the same generic code, so identical functions are folded. A file
/// that is written in one piece and aligned to 2 MiB can be cached and mapped in large pages.
const LINKER_FLAGS: &str = "--icf=all,--no-mmap-output-file,-zmax-page-size=0x200000";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only on this target is Rust's linker lld, which knows them.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,{LINKER_FLAGS}");
    }
}

//! Has the linker fold identical functions. DataFusion's crates each carry their own copies of the same generic code,
//! and a small query spends much of its time paging code in.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only on this target is Rust's linker lld, which can.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all");
    }
}

//! Embeds the page's libraries, if `scripts/setup.sh` has fetched them. Without them the page uses a CDN.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=page/vendor");
    let (folder, out) = (Path::new("page/vendor"), env::var("OUT_DIR")?);
    let list = fs::read_to_string(folder.join("files.txt"))?;
    let mut paths: Vec<_> = list.lines().filter_map(|line| line.split(' ').next()).collect();
    if !paths.iter().all(|path| folder.join(path).is_file()) {
        paths.clear();
    }
    let entry = |path| {
        format!("({path:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/page/vendor/\", {path:?}))),")
    };
    let entries: String = paths.into_iter().map(entry).collect();
    Ok(fs::write(Path::new(&out).join("libraries.rs"), format!("&[{entries}]"))?)
}

//! Links the program so that it starts quickly, which is most of a small query's time.

use std::error::Error;
use std::path::Path;

use object::elf::DT_SONAME;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

/// DataFusion's crates each carry their own copies of the same generic code, so identical functions are folded. A file
/// that is written in one piece and aligned to 2 MiB can be cached and mapped in large pages. Despite its name, it is
/// `--mmap-output-file` that has lld 21 and later build the file in memory and write it once.
const LINKER_FLAGS: &str = "--icf=all,--mmap-output-file,-zmax-page-size=0x200000";
/// How the names of GDAL's own functions start. The library also exports those of others that it bundles.
const GDAL_PREFIXES: [&str; 7] = ["CPL", "CSL", "GDAL", "OCT", "OGR", "OSR", "VSI"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(lazy_gdal)");
    // Only on this target is Rust's linker lld, which knows the flags, and `src/lazy_gdal.rs` is in its assembly.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,{LINKER_FLAGS}");
        if let Err(cause) = describe_gdal() {
            println!("cargo::warning=GDAL will be loaded at every start, and not only when it is needed: {cause}");
        }
    }
}

/// Tells `src/lazy_gdal.rs` the name of GDAL's library, and of its functions.
fn describe_gdal() -> Result<(), Box<dyn Error>> {
    // These have the `gdal` crate link another library than pkg-config's.
    for variable in ["GDAL_HOME", "GDAL_LIB_DIR", "GDAL_STATIC"] {
        println!("cargo::rerun-if-env-changed={variable}");
        if std::env::var_os(variable).is_some() {
            return Err(format!("{variable} is set").into());
        }
    }
    let folders = pkg_config::Config::new().cargo_metadata(false).probe("gdal")?.link_paths;
    let mut paths = folders.iter().map(|folder| folder.join("libgdal.so"));
    let path = paths.find(|path| path.exists()).ok_or("pkg-config names no folder that holds libgdal.so")?;
    println!("cargo::rerun-if-changed={}", path.display());
    let bytes = std::fs::read(path)?;
    let library = ElfFile64::<Endianness>::parse(&*bytes)?;

    let functions =
        library.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
    let mut names = functions.map(|function| function.name()).collect::<Result<Vec<_>, _>>()?;
    names.retain(|name| GDAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("gdal_functions.txt"), names.join(","))?;

    let entries = library.elf_dynamic_table()?;
    let soname = entries.iter().find(|entry| entry.tag == DT_SONAME).ok_or("the library has no soname")?;
    println!("cargo::rustc-env=GDAL_SONAME={}", str::from_utf8(entries.string(soname)?)?);
    println!("cargo::rustc-cfg=lazy_gdal");
    Ok(())
}

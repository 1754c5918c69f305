//! Where a sink may write.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::Sink;
use crate::mistake::{Checked, mistake};

/// Refuses a path that cannot be written, or that an earlier sink or an input has.
pub fn check_path(path: &Path, earlier: &[Sink], inputs: &[String]) -> Checked<()> {
    let (own, shown, written) = (resolved(path), path.display(), path.to_string_lossy());
    if written.contains("://") {
        mistake!("`output_file` must be a path on this machine");
    }
    if path.is_dir() || written.is_empty() || written.ends_with('/') {
        mistake!("`output_file` must name a file, and `{shown}` is a folder");
    }
    if let Some(file) = own.ancestors().skip(1).find(|folder| folder.exists() && !folder.is_dir()) {
        mistake!("{shown} cannot be written, because {} is not a folder", file.display());
    }
    if let Some(other) = earlier.iter().find(|other| resolved(&other.path) == own) {
        mistake!("{} writes {shown} too", other.label);
    }
    if inputs.iter().any(|input| resolved(input.strip_prefix("file://").unwrap_or(input).as_ref()) == own) {
        mistake!("{shown} is an input of the workload, and would be replaced");
    }
    Ok(())
}

/// Where a path leads, whether or not its folders exist yet.
fn resolved(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
            whole = whole.canonicalize().unwrap_or(whole);
        }
    }
    whole
}

pub fn create_folder_of(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)
}

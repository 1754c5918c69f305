//! The addresses that a deployment lets requests name.

/// Folders, as paths or URLs.
#[derive(Clone, Debug, Default)]
pub struct Prefixes(Vec<String>);

impl Prefixes {
    /// Reads a list parted by commas. Each is a whole folder: `s3://lake` does not allow `s3://lake-private`.
    pub fn parse(list: &str) -> Self {
        let folders = list.split(',').map(str::trim).filter(|prefix| !prefix.is_empty());
        Self(folders.map(|prefix| format!("{}/", prefix.trim_end_matches('/'))).collect())
    }

    /// Whether an address is in one of the folders, and has no way back out of it.
    pub fn hold(&self, address: &str) -> bool {
        // A URL's parser drops tabs and line breaks, and a server may decode dots and slashes.
        let path = address.split('?').next().unwrap_or_default().to_ascii_lowercase();
        let path = path.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        let escapes = address.contains(char::is_control)
            || [&path, address].iter().any(|text| text.split(['/', '\\']).any(|part| part.trim() == ".."));
        !escapes && self.0.iter().any(|prefix| address.starts_with(prefix))
    }
}

//! Keeps credentials out of messages.

use std::sync::LazyLock;

use regex::Regex;

/// An address, or a message that may quote some, less each URL's user, password and query, and less the password of
/// a database.
pub fn without_secrets(text: &str) -> String {
    static SECRETS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"(://)[^/\s]*@",
            r#"((?:https?://|ftp://|/vsicurl)[^?\n]*)\?[^\s"'`]*[^\s"'`:,.]"#,
            r"(password=)(?:'[^']*'|\S*)",
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    // Most addresses are plain paths, and compiling the patterns would be a good part of a small query.
    if !(text.contains(['@', '?']) || text.contains("password=")) {
        return text.into();
    }
    SECRETS.iter().fold(text.into(), |text, secret| secret.replace_all(&text, "$1").into_owned())
}

#[cfg(test)]
mod tests {
    use super::without_secrets;

    #[test]
    fn secrets_go_wherever_an_address_stands() {
        let cases = [
            ("https://me:p@ss@host/a b.tif?sig=S&b=1", "https://host/a b.tif"),
            ("`/vsicurl/http://host/a.tif?sig=S' not found", "`/vsicurl/http://host/a.tif' not found"),
            ("NETCDF:\"https://host/a.nc?sig=S\":rain", "NETCDF:\"https://host/a.nc\":rain"),
            ("/vsicurl?url=http%3A%2F%2Fme%3AS%40host: failed", "/vsicurl: failed"),
            ("PG:user=me password='S S' dbname=plots", "PG:user=me password= dbname=plots"),
            ("s3://lake/who@home/why?.tif", "s3://lake/who@home/why?.tif"),
        ];
        for (text, shown) in cases {
            assert_eq!(without_secrets(text), shown);
        }
    }
}

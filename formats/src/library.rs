//! Starting GDAL, opening its datasets, and hearing of its failures.

use std::cell::RefCell;
use std::sync::Once;

use gdal::errors::{CplErrType, GdalError};
use gdal::{Dataset, DatasetOptions, GdalOpenFlags};
use quadrat_raster::ReadError;
use quadrat_raster::store::without_secrets;

/// GDAL's options, unless the user has set them.
const SETTINGS: [(&str, &str); 9] = [
    // Each block is read once, so a large cache would only take memory.
    ("GDAL_CACHEMAX", "128"),
    // A damaged JPEG must not read as grey.
    ("GDAL_ERROR_ON_LIBJPEG_WARNING", "TRUE"),
    // Arcs become short straight edges.
    ("OGR_STROKE_CURVE", "TRUE"),
    ("AWS_REQUEST_PAYER", "requester"),
    // By default GDAL never retries, and waits for ever.
    ("GDAL_HTTP_MAX_RETRY", "5"),
    ("GDAL_HTTP_RETRY_DELAY", "0.4"),
    ("GDAL_HTTP_CONNECTTIMEOUT", "10"),
    ("GDAL_HTTP_LOW_SPEED_TIME", "10"),
    ("GDAL_HTTP_LOW_SPEED_LIMIT", "1"),
];

thread_local! {
    static FIRST_FAILURE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // GDAL prints its messages by default, and some of its calls report a failure in no other way.
        gdal::config::set_error_handler(|level, _, message| {
            if matches!(level, CplErrType::Failure | CplErrType::Fatal) {
                FIRST_FAILURE.with_borrow_mut(|failure| _ = failure.get_or_insert_with(|| without_secrets(message)));
            }
        });
        for (key, value) in SETTINGS.map(|(key, value)| (key, value.into())).into_iter().chain(aws_settings()) {
            if std::env::var_os(key).is_none() {
                gdal::config::set_config_option(key, &value).expect("the text holds no NUL");
            }
        }
    });
}

/// The variables that our own reads of S3 follow, under GDAL's names for them.
fn aws_settings() -> Vec<(&'static str, String)> {
    let mut settings = Vec::from_iter(std::env::var("AWS_SKIP_SIGNATURE").map(|value| ("AWS_NO_SIGN_REQUEST", value)));
    let endpoint =
        ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].into_iter().flat_map(std::env::var).next();
    if let Some((scheme, host)) = endpoint.as_ref().and_then(|url| url.split_once("://")) {
        settings.extend([
            ("AWS_S3_ENDPOINT", host.trim_end_matches('/').into()),
            ("AWS_HTTPS", (scheme == "https").to_string()),
            ("AWS_VIRTUAL_HOSTING", "false".into()),
        ]);
    }
    settings
}

/// The first failure that GDAL has reported on this thread since the last call.
pub fn take_failure() -> Option<String> {
    FIRST_FAILURE.take()
}

/// GDAL's own words for an error.
pub fn reason(error: &GdalError) -> String {
    match error {
        GdalError::CplError { msg, .. } | GdalError::NullPointer { msg, .. } if !msg.is_empty() => without_secrets(msg),
        other => without_secrets(&other.to_string()),
    }
}

/// GDAL's name for a path or URL.
pub fn path_of(address: &str) -> String {
    match address.split_once("://") {
        Some(("s3", rest)) => format!("/vsis3/{rest}"),
        Some(("http" | "https", _)) => format!("/vsicurl/{address}"),
        Some(("file", path)) => path.into(),
        _ => address.into(),
    }
}

/// Opens a file by GDAL's name for it.
pub fn open(path: &str, kind: GdalOpenFlags) -> Result<Dataset, ReadError> {
    start();
    let options = DatasetOptions { open_flags: kind | GdalOpenFlags::GDAL_OF_VERBOSE_ERROR, ..Default::default() };
    Dataset::open_ex(path, options).map_err(|error| match reason(&error) {
        reason if reason.contains("No such file") || reason.contains("does not exist") => ReadError::Missing,
        reason => ReadError::Unsupported(reason),
    })
}

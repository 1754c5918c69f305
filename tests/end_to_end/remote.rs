//! Tiles over HTTP and on S3, from servers on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::ObjectStoreExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use quadrat_engine::Zones;
use quadrat_raster::crs::Crs;
use serde_json::json;

use crate::kit::{self, Run, Site};

const SUM: &str = "SELECT SUM(v) FROM v";

/// A tile of 64 by 64 blocks that holds `value` everywhere.
fn tile(value: u8) -> Vec<u8> {
    let site = Site::new();
    site.tile("v", 0, 1024, &["TILED=YES", "BLOCKXSIZE=16", "BLOCKYSIZE=16"], |_, _| value);
    std::fs::read(site.path("v/01N_000E.tif")).unwrap()
}

fn sum_from(site: &Site, address: &str) -> Run {
    site.json("env.json", &json!([{"name": "v", "source_uri": address, "grid": "1/1024"}]));
    site.query("--env env.json --bbox 0.75,0,1.5,0.125", SUM)
}

/// Serves ranges of what `respond` gives for the requests so far: a status, and a file. Returns its URL and log.
fn serve(respond: impl Fn(&[String]) -> (u16, Arc<Vec<u8>>) + Send + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, log) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&log));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request = Vec::from_iter(lines).join("\n");
            let mut requests = requests.lock().unwrap();
            requests.push(request.clone());
            let (mut status, file) = if request.contains("01N_000E.tif") && !request.contains(".tif.") {
                respond(&requests)
            } else {
                (404, Arc::default())
            };
            let header = |name: &str| request.lines().find_map(|line| line.strip_prefix(name));
            let tag = format!("\"{}\"", file.last().unwrap_or(&0));
            if status == 206 && header("if-match: ").is_some_and(|wanted| wanted != tag) {
                status = 412;
            } else if header("if-none-match: ") == Some(&tag) {
                status = 304;
            }
            let (first, last) = header("range: bytes=").and_then(|range| range.split_once('-')).unwrap_or(("0", "0"));
            let range = first.parse().unwrap()..file.len().min(last.parse::<usize>().unwrap() + 1);
            let body = if status == 206 { &file[range.clone()] } else { &[] };
            let head = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\netag: {tag}\r\ncontent-length: {}\r\ncontent-range: bytes {}-{}/{}\r\n\r\n",
                body.len(),
                range.start,
                range.end.saturating_sub(1),
                file.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (url, log)
}

#[test]
fn http_reads_are_few_and_survive_a_passing_fault() {
    let file = Arc::new(tile(2));
    let (url, log) = serve(move |requests| (if requests.len() == 3 { 503 } else { 206 }, Arc::clone(&file)));
    sum_from(&Site::new(), &format!("{url}/{{tile_id}}.tif")).gives(json!([{"v": 2 * 256 * 128}]));
    // The zone lies on 128 blocks in 8 rows.
    assert!(log.lock().unwrap().len() <= 14, "{log:#?}");
}

#[test]
fn a_refusal_is_no_missing_tile_and_shows_no_signature() {
    for status in [403, 400] {
        let (url, _) = serve(move |_| (status, Arc::default()));
        let run = sum_from(
            &Site::new(),
            &format!("{}/{{tile_id}}.tif?signature=secret", url.replace("//", "//user:secret@")),
        );
        run.fails(1, &status.to_string());
        assert!(run.stderr.contains("01N_000E") && !run.stderr.contains("secret"), "{run:?}");
    }
}

#[test]
fn a_tile_replaced_during_a_query_is_an_error() {
    let versions = [tile(1), tile(2)].map(Arc::new);
    let (url, _) = serve(move |requests| (206, Arc::clone(&versions[usize::from(requests.len() > 2)])));
    sum_from(&Site::new(), &format!("{url}/{{tile_id}}.tif")).fails(1, "replaced");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cached_header_is_used_until_its_file_changes() {
    let (site, current) = (Site::new(), Arc::new(Mutex::new(Arc::new(tile(1)))));
    let served = Arc::clone(&current);
    let (url, log) = serve(move |_| (206, Arc::clone(&served.lock().unwrap())));
    site.json("env.json", &json!([{"name": "v", "source_uri": format!("{url}/{{tile_id}}.tif"), "grid": "1/1024"}]));
    let catalog = site.catalog("env.json");
    let sum = async || {
        kit::rows(SUM, &catalog, Zones::bbox([0.0, 0.0, 0.125, 0.125], Crs::Wgs84).unwrap(), false).await.unwrap()
    };
    assert_eq!([sum().await, sum().await], [0; 2].map(|_| json!([{"v": 128 * 128}])));
    assert_eq!(log.lock().unwrap().iter().filter(|request| request.contains("if-none-match")).count(), 1);
    *current.lock().unwrap() = Arc::new(tile(3));
    assert_eq!(sum().await, json!([{"v": 3 * 128 * 128}]));
}

#[test]
fn s3_requests_say_that_the_requester_pays() {
    let (file, mut site) = (Arc::new(tile(1)), Site::new());
    let (url, log) = serve(move |_| (206, Arc::clone(&file)));
    site.variables.push(("AWS_ENDPOINT_URL", url));
    let run = sum_from(&site, "s3://lake/{tile_id}.tif");
    let log = log.lock().unwrap();
    assert!(
        !log.is_empty() && log.iter().all(|request| request.contains("x-amz-request-payer: requester")),
        "{run:?} {log:#?}"
    );
}

#[test]
fn s3_requests_are_signed_with_the_profile() {
    let (file, mut site) = (Arc::new(tile(1)), Site::new());
    let (url, log) = serve(move |_| (206, Arc::clone(&file)));
    site.variables.push(("AWS_ENDPOINT_URL", url));
    site.write("credentials", "[field]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n");
    site.write("config", "[profile field]\nregion = eu-north-1\n");
    let run_with = |profile: &str| {
        let mut command = site.command(env!("CARGO_BIN_EXE_quadrat"));
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        command.env_remove("AWS_REGION").env_remove("AWS_DEFAULT_REGION");
        command.envs([
            ("AWS_PROFILE", profile),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            ("AWS_CONFIG_FILE", "config"),
        ]);
        Run::of(command.args(["query", "--raster", "v=s3://lake/01N_000E.tif", "--sql", SUM]))
    };
    run_with("mistyped").fails(1, "mistyped");
    assert!(log.lock().unwrap().is_empty());

    run_with("field").gives(json!([{"v": 1024 * 1024}]));
    let is_signed = |request: &String| request.contains("Credential=dummy/") && request.contains("/eu-north-1/s3/");
    assert!(log.lock().unwrap().iter().all(is_signed), "{log:#?}");
}

/// An emulator of S3, which `scripts/test` installs.
pub struct MiniStack(Child);

impl Drop for MiniStack {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts an emulator of S3 with the empty bucket `lake`, and points the site at it.
pub fn s3(site: &mut Site) -> (MiniStack, AmazonS3) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let endpoint = format!("http://{address}");
    site.variables.push(("AWS_ENDPOINT_URL", endpoint.clone()));
    let mut command = site.command(concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/python/bin/ministack"));
    command
        .env("GATEWAY_PORT", address.port().to_string())
        .env("TMPDIR", site.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.envs([
        ("BIND_HOST", "127.0.0.1"),
        ("IOT_MTLS_ENABLED", "0"),
        ("SFTP_ENABLED", "0"),
        ("DOCKER_HOST", "unix:///nonexistent"),
    ]);
    let server = MiniStack(command.spawn().expect("scripts/test installs MiniStack"));
    let wait = |_| {
        std::thread::sleep(Duration::from_millis(100));
        TcpStream::connect(address).ok()
    };
    let mut stream = (0..600).find_map(wait).expect("MiniStack starts");
    write!(stream, "PUT /lake HTTP/1.1\r\nhost: {address}\r\ncontent-length: 0\r\n\r\n").unwrap();
    assert!(BufReader::new(&stream).lines().next().unwrap().unwrap().contains("200"));
    let builder = AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(true).with_bucket_name("lake");
    (server, builder.with_access_key_id("test").with_secret_access_key("test").build().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn tiles_are_read_from_s3_and_a_mistyped_prefix_is_an_error() {
    let mut site = Site::new();
    let (_server, bucket) = s3(&mut site);
    bucket.put(&"v/01N_000E.tif".into(), tile(2).into()).await.unwrap();
    bucket.put(&"elsewhere/50N_000E.tif".into(), tile(2).into()).await.unwrap();

    sum_from(&site, "s3://lake/v/{tile_id}.tif").gives(json!([{"v": 2 * 256 * 128}]));
    sum_from(&site, "s3://lake/elsewhere/{tile_id}.tif").gives(json!([{"v": 0}]));
    sum_from(&site, "s3://lake/typo/{tile_id}.tif").fails(1, "s3://lake/typo/");
    site.query("--raster v=s3://lake/v/01N_000E.tif", SUM).gives(json!([{"v": 2 * 1024 * 1024}]));
}

//! What every route of the server shares: who may call it, compression and stopping.

use reqwest::Method;

use crate::kit::Site;
use crate::server_kit::Reply;

const ALLOW: &str = "access-control-allow-origin";
const FRIEND: &str = "https://friend.example";
const STRANGER: &str = "https://stranger.example";

#[tokio::test]
async fn loopback_answers_only_to_its_own_names() {
    let server = Site::with_sixteen().serve("--raster v=v.tif");
    for host in ["localhost", "LOCALHOST:80", "maps.localhost:1", "127.0.0.1:8080", "[::1]:8080"] {
        assert_eq!(server.get_with("/health", &[("host", host)]).await.json()["status"], "ok");
    }
    for host in ["stranger.example", "localhost.example", "127.0.0.1.example:80", "notlocalhost"] {
        server.get_with("/health", &[("host", host)]).await.fails(403, "localhost");
    }
    server.get("/nothing").await.fails(404, "/nothing");
    server.post("/health", "").await.fails(405, "method");
}

#[tokio::test]
async fn other_sites_are_kept_out_unless_allowed() {
    let site = Site::with_sixteen();
    let from = |header, origin| [("sec-fetch-site", "cross-site"), (header, origin)];

    let closed = site.serve("--raster v=v.tif");
    assert_eq!(closed.get_with("/health", &[("origin", FRIEND)]).await.header(ALLOW), None);
    closed.get_with("/health", &from("origin", FRIEND)).await.fails(403, "--allow-origin");
    Reply::to(closed.request(Method::POST, "/query").header("origin", FRIEND)).await.fails(403, "--allow-origin");

    let shared = site.serve("--raster v=v.tif --allow-origin https://Friend.example/");
    assert_eq!(shared.get_with("/health", &from("origin", FRIEND)).await.header(ALLOW), Some(FRIEND));
    assert_eq!(shared.get_with("/health", &from("referer", "https://friend.example/map")).await.status, 200);
    shared.get_with("/health", &from("origin", STRANGER)).await.fails(403, "--allow-origin");
    let preflight = shared.request(Method::OPTIONS, "/query").header("origin", FRIEND);
    assert_eq!(Reply::to(preflight.header("access-control-request-method", "POST")).await.header(ALLOW), Some(FRIEND));

    let public = site.serve("--raster v=v.tif --allow-origin *");
    assert_eq!(public.get_with("/health", &from("origin", STRANGER)).await.header(ALLOW), Some("*"));
    site.run(["serve", "--allow-origin", "friend.example"]).fails(2, "scheme");
}

#[tokio::test]
async fn replies_are_compressed_only_when_asked() {
    let (server, path) = (Site::with_sixteen().serve("--raster v=v.tif"), format!("/{}", "long".repeat(100)));
    assert_eq!(server.get(&path).await.header("content-encoding"), None);
    for encoding in ["gzip", "zstd"] {
        let reply = server.get_with(&path, &[("accept-encoding", encoding)]).await;
        assert!(reply.header("content-encoding") == Some(encoding) && reply.body.len() < 200, "{reply:?}");
    }
}

#[tokio::test]
async fn signals_stop_it_and_a_taken_port_is_refused() {
    let site = Site::with_sixteen();
    for (signal, code) in [("TERM", 0), ("INT", 130)] {
        let mut server = site.serve("--raster v=v.tif");
        let port = server.url.rsplit(':').next().unwrap();
        site.run(["serve", "--raster", "v=v.tif", "--port", port]).fails(2, "cannot listen");
        server.get("/health").await.json();
        site.command("sh").args(["-c", &format!("kill -{signal} {}", server.process.id())]).status().unwrap();
        assert_eq!(server.process.wait().unwrap().code(), Some(code));
    }
}

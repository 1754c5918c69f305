//! A `quadrat serve` for a test to call.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::kit::Site;

/// A running server on a free loopback port. Dropping it ends the process.
pub struct Server {
    pub process: Child,
    /// Such as `http://127.0.0.1:40000`.
    pub url: String,
    client: Client,
}

/// A whole reply. It is never decompressed.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Site {
    /// Starts `quadrat serve`, with flags parted by spaces, and waits until it listens.
    pub fn serve(&self, flags: &str) -> Server {
        let mut command = self.command(env!("CARGO_BIN_EXE_quadrat"));
        command.args(["serve", "--port", "0"]).args(flags.split_whitespace()).stdout(Stdio::piped());
        let client = Client::builder().no_proxy().build().unwrap();
        let mut server = Server { process: command.spawn().unwrap(), url: String::new(), client };
        let mut line = String::new();
        BufReader::new(server.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        server.url = line.trim().strip_prefix("Serving ").expect("the server starts").into();
        server
    }
}

impl Server {
    /// A request to add headers or a body to, and to give to [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.get_with(path, &[]).await
    }

    pub async fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        let request = self.request(Method::GET, path);
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        Reply::to(self.request(Method::POST, path).body(body.to_string())).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.bytes().await.unwrap().into() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// The document of a 200.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, status: u16, cause: &str) {
        let document: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = document["error"].as_str().unwrap_or_default();
        assert!(self.status == status && message.contains(cause), "{}: {}", self.status, self.text());
    }
}

//! A minimal client of the broker's HTTP listener.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

/// The setting that opens the HTTP listener on a free port.
pub const HTTP_LISTENER: (&str, &str) = ("http.listener", "127.0.0.1:0");

/// An HTTP client that sends each request on a new connection.
pub struct HttpClient {
    pub address: SocketAddr,
    pub method: &'static str,
    /// The value of the `Host` header.
    pub host: String,
    /// The credentials for basic authentication, as `user:password`.
    pub credentials: Option<&'static str>,
}

pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

impl HttpClient {
    /// Returns a client that sends GET requests without credentials.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, method: "GET", host: address.to_string(), credentials: None }
    }

    /// Sends a request for `path`, and reads the whole response.
    pub fn request(&self, path: &str) -> HttpResponse {
        let Self { address, method, host, credentials } = self;
        let authorization = match credentials {
            Some(credentials) => format!("Authorization: Basic {}\r\n", BASE64.encode(credentials)),
            None => String::new(),
        };
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{authorization}\r\n").unwrap();

        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap();
        HttpResponse { status: status.parse().unwrap(), body: body.into() }
    }

    /// Returns the JSON at `path`, and fails unless the status is 200.
    #[track_caller]
    pub fn json(&self, path: &str) -> serde_json::Value {
        let response = self.request(path);
        assert_eq!(response.status, 200, "{}", response.body);
        serde_json::from_str(&response.body).unwrap()
    }

    /// Returns the value of a series, which is given as on the metrics page: its name, then its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let page = self.request("/metrics").body;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

//! Plain HTTP requests.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

pub const HTTP: (&str, &str) = ("http.listener", "127.0.0.1:0");

#[derive(Clone)]
pub struct Web {
    pub address: SocketAddr,
    pub method: &'static str,
    pub host: String,
    /// As `user:password`.
    pub login: Option<&'static str>,
}

impl Web {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, method: "GET", host: address.to_string(), login: None }
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(self.address).unwrap(), String::new());
        let login = self.login.map(|it| format!("Authorization: Basic {}\r\n", BASE64.encode(it))).unwrap_or_default();
        let Self { method, host, .. } = self;
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{login}\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> serde_json::Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The value of the series with this name and these labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

//! Plain HTTP to an orchestrator.

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Orchestrator, eventually, within};

pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is no JSON", self.body))
    }
}

impl Orchestrator {
    /// Sends a request such as `GET /jobs`, with these header lines.
    pub async fn http(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
        let (body, headers) = (body.as_ref(), headers.iter().map(|header| format!("{header}\r\n")).collect::<String>());
        let head = format!("{line} HTTP/1.0\r\nHost: 127.0.0.1:{}\r\nContent-Length: {}\r\n", self.port, body.len());
        let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", self.port)).await.unwrap(), String::new());
        socket.write_all(&[head.as_bytes(), headers.as_bytes(), b"\r\n", body].concat()).await.unwrap();
        within(line, socket.read_to_string(&mut answer)).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    /// The status that HTTP/1.1 gives for a line like `GET /readyz`, with these header lines.
    pub async fn status_of(&self, line: &str, headers: &[&str]) -> u16 {
        let has_host = headers.iter().any(|header| header.starts_with("Host:"));
        let host = format!("Host: 127.0.0.1:{}", self.port);
        let headers = [headers, &[host.as_str()][..usize::from(!has_host)], &["Content-Length: 0", "", ""]].concat();
        let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await.unwrap());
        socket.write_all(format!("{line} HTTP/1.1\r\n{}", headers.join("\r\n")).as_bytes()).await.unwrap();
        let mut answer = String::new();
        within(line, socket.read_line(&mut answer)).await.unwrap();
        answer.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub async fn until_ready(&self, ready: bool) {
        let wanted = if ready { 200 } else { 503 };
        eventually("readiness", async || (self.status_of("GET /readyz", &[]).await == wanted).then_some(())).await;
    }
}

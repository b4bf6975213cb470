//! Calls that no typed client would make.

use std::fs;

use prost::{
    DecodeError,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType, skip_field},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tonic::{Request, Status, client::Grpc};

use crate::{Orchestrator, eventually, within};

impl Orchestrator {
    /// Sends any bytes to any gRPC method, and waits for the first answer.
    pub async fn call(&self, path: &str, token: Option<&str>, message: Vec<u8>) -> Result<(), Status> {
        let mut request = Request::new(tokio_stream::once(Encoded(message)));
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let mut grpc = Grpc::new(self.channel());
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<Encoded, ()>::default();
        let answer =
            async { grpc.streaming(request, path.parse().unwrap(), codec).await?.into_inner().message().await };
        within(path, answer).await.map(drop)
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

#[derive(Debug)]
struct Encoded(Vec<u8>);

impl prost::Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        buf: &mut impl Buf,
        at: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(kind, tag, buf, at)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The files of a new certificate for 127.0.0.1, which is its own authority.
pub struct Certificate {
    pub chain: String,
    pub key: String,
    _directory: TempDir,
}

impl Certificate {
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let directory = TempDir::new().unwrap();
        let [chain, key] =
            [("chain.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())].map(|(name, pem)| {
                let path = directory.path().join(name);
                fs::write(&path, pem).unwrap();
                path.to_str().unwrap().to_owned()
            });
        Self { chain, key, _directory: directory }
    }
}

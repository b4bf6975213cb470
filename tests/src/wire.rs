//! gRPC calls that no typed client would make.

use prost::{
    DecodeError,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType, skip_field},
};
use tonic::{Request, Status, client::Grpc};

use crate::{Orchestrator, within};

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

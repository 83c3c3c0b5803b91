//! Unary gRPC calls on a Unix socket, routed by their paths with no generated code.

use std::convert::Infallible;

use prost::Message;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Error, Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

/// A call whose message has not been read yet.
pub type Call = http::Request<Body>;
/// Its answer.
pub type Answer = http::Response<Body>;

/// Gives each call to `route`, for as long as the socket lasts.
pub async fn serve<F>(
    listener: UnixListener,
    route: impl Fn(Call) -> F + Clone + Send + 'static,
) -> Result<(), Error>
where
    F: Future<Output = Answer> + Send + 'static,
{
    let service = service_fn(move |call| {
        let answer = route(call);
        async { Ok::<_, Infallible>(answer.await) }
    });
    Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener)).await
}

/// Reads the call's message, and answers with what `method` makes of it.
pub async fn unary<In, Out, F>(call: Call, method: impl Fn(In) -> F) -> Answer
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Out>,
{
    let service = service_fn(|request: tonic::Request<In>| {
        let message = method(request.into_inner());
        async { Ok::<_, Status>(tonic::Response::new(message.await)) }
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(service, call).await
}

/// The answer for a method that is not served. The kubelet takes it to mean that a feature is absent.
pub fn unimplemented(call: &Call) -> Answer {
    Status::unimplemented(call.uri().path()).into_http()
}

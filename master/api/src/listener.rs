//! The TCP port: who gets a connection, and whether it needs TLS.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use axum::response::Redirect;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tender_protocol::limits;
use tender_server::Permits;
use tender_sys::tcp;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::either::Either;
use tower_http::timeout::TimeoutBody;
use tracing::debug;

use super::problem::Problem;
use super::tls::Tls;

/// Accepts connections, within the limits. Plain HTTP is served only on loopback.
pub(super) async fn serve(
    listener: std::net::TcpListener,
    tls: Arc<Tls>,
    router: Router,
) -> Result<Infallible> {
    let is_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
    let plain = if is_loopback { router.clone() } else { Router::new().fallback(require_tls) };
    let listener = tcp::listen(listener)?;
    let permits = Permits::default();
    loop {
        let (stream, client) = tcp::accept(&listener).await;
        let host = client.ip().to_canonical();
        let permit =
            permits.admit_fairly(host, limits::HTTP_CONNECTIONS, limits::HTTP_CONNECTIONS_PER_ADDRESS);
        let Some(permit) = permit else { continue };
        let (tls, secure, plain) = (tls.clone(), router.clone(), plain.clone());
        tokio::spawn(async move {
            let connection = async {
                tcp::prepare(&stream, limits::HTTP_TIMEOUT)?;
                match tls.accept(stream).await? {
                    Either::Left(stream) => serve_requests(stream, client, secure).await,
                    Either::Right(stream) => serve_requests(stream, client, plain).await,
                }
            };
            if let Err(error) = connection.await {
                debug!("the HTTP connection from {client} has ended: {error}");
            }
            drop(permit);
        });
    }
}

async fn serve_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    client: SocketAddr,
    router: Router,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(ConnectInfo(client));
        router.call(request.map(|body| TimeoutBody::new(limits::HTTP_TIMEOUT, body)))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits::HTTP_TIMEOUT).max_buf_size(tcp::HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// Redirects a browser to HTTPS. A program gets an error, since it may have shown its token to the network already.
async fn require_tls(uri: Uri, headers: HeaderMap) -> Result<Redirect, Problem> {
    match headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) {
        Some(host) if uri == "/" => Ok(Redirect::temporary(&format!("https://{host}/"))),
        _ => Err(Problem::bad_request("this master listens beyond loopback, so it needs https://")),
    }
}

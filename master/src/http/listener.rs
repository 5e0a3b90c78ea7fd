//! The TCP port: who gets a connection, and whether it needs TLS.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use axum::response::Redirect;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tender_protocol::limits;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::either::Either;
use tower_http::timeout::TimeoutBody;
use tracing::debug;

use super::problem::Problem;
use super::tls::Tls;
use crate::server::Places;

const HEAD_BYTES: usize = 64 << 10;
const BACKLOG: i32 = 1024;

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub(super) struct Client(pub(super) SocketAddr);

pub(super) async fn serve(
    listener: std::net::TcpListener,
    tls: Arc<Tls>,
    router: Router,
) -> Result<Infallible> {
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, BACKLOG)?;
    let is_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
    let plain = if is_loopback { router.clone() } else { Router::new().fallback(insist_on_tls) };
    let (listener, places) = (TcpListener::from_std(listener)?, Places::default());
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // Descriptors or memory have run out, for now.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let host = client.ip().to_canonical();
        let Some(place) =
            places.admit_fairly(host, limits::HTTP_CONNECTIONS, limits::HTTP_CONNECTIONS_PER_ADDRESS)
        else {
            continue;
        };
        let (tls, secure, plain) = (tls.clone(), router.clone(), plain.clone());
        tokio::spawn(async move {
            if let Err(error) = attend(stream, Client(client), &tls, secure, plain).await {
                debug!("the HTTP connection from {client} has ended: {error}");
            }
            drop(place);
        });
    }
}

async fn attend(
    stream: TcpStream,
    client: Client,
    tls: &Tls,
    secure: Router,
    plain: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // These end a connection whose client has vanished, or has stopped reading.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, limits::HTTP_PATIENCE)?;
    sockopt::set_tcp_user_timeout(&stream, limits::HTTP_PATIENCE.as_millis() as u32)?;
    match tls.accept(stream).await? {
        Either::Left(stream) => converse(stream, client, secure).await,
        Either::Right(stream) => converse(stream, client, plain).await,
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    client: Client,
    router: Router,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(client);
        router.call(request.map(|body| TimeoutBody::new(limits::HTTP_PATIENCE, body)))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits::HTTP_PATIENCE).max_buf_size(HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// A browser is sent on. A program is told, since it may have shown its token to the network already.
async fn insist_on_tls(uri: Uri, headers: HeaderMap) -> Result<Redirect, Problem> {
    match headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) {
        Some(host) if uri == "/" => Ok(Redirect::temporary(&format!("https://{host}/"))),
        _ => Err(Problem::bad_request("this master listens beyond loopback, so it needs https://")),
    }
}

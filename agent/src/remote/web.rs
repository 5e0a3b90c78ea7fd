//! Getting things from servers that tasks name, and that so are not trusted.

use std::fs::File;
use std::io::{self, Seek};
use std::net::IpAddr;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, Url};
use tender_protocol::crypto::Hasher;
use tender_protocol::{Digest, limits};
use tender_sys::blocking;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio_stream::StreamExt;
use tokio_util::io::StreamReader;

/// The HTTP clients. Each is made at its first use, as that reads the machine's certificates.
#[derive(Default)]
pub(crate) struct Web {
    client: OnceCell<Client>,
    /// A client without a proxy, to which loopback would be another machine's.
    for_loopback: OnceCell<Client>,
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let is_address =
        |name: &str| name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    url.host_str().is_some_and(|name| name == "localhost" || is_address(name))
}

impl Web {
    pub(crate) async fn client_for(&self, url: &Url) -> Result<&Client> {
        let is_loopback = is_loopback(url);
        let build = move || {
            let builder = if is_loopback { builder().no_proxy() } else { builder() };
            builder.connect_timeout(limits::SERVER_SILENCE).read_timeout(limits::SERVER_SILENCE).build()
        };
        let client = if is_loopback { &self.for_loopback } else { &self.client };
        Ok(client.get_or_try_init(|| blocking(build)).await?)
    }
}

/// The settings that all the agent's HTTP clients share.
pub(crate) fn builder() -> ClientBuilder {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A URL may hold a secret, which is not for the host that it redirects to.
    Client::builder().referer(false).user_agent(concat!("tender/", env!("CARGO_PKG_VERSION")))
}

pub(crate) async fn send(request: RequestBuilder) -> io::Result<Response> {
    request.send().await.map_err(first_cause)
}

/// An error's root cause. The rest is the library's own layers, and the URL, which may hold a secret.
fn first_cause(error: reqwest::Error) -> io::Error {
    io::Error::other(anyhow::Error::new(error.without_url()).root_cause().to_string())
}

/// The body of a response that is a success.
pub(crate) fn body(response: Response) -> Result<impl AsyncRead + Unpin + Send + use<>> {
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    Ok(StreamReader::new(response.bytes_stream().map(|piece| piece.map_err(first_cause))))
}

/// Reads something small, and checks its hash if one is expected.
pub(crate) async fn read_document(
    source: impl AsyncRead + Unpin,
    expected: Option<Digest>,
) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(limits::MANIFEST_BYTES + 1).read_to_end(&mut content).await?;
    check_size(content.len() as u64, limits::MANIFEST_BYTES)?;
    check_digest(Digest::of(&content), expected)?;
    Ok(content)
}

/// Copies at most so many bytes to a file, and checks their hash if one is expected. Returns the file at its start.
pub(crate) async fn save(
    mut source: impl AsyncRead + Unpin,
    file: File,
    most: u64,
    expected: Option<Digest>,
) -> Result<File> {
    let mut file = tokio::fs::File::from_std(file);
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = source.read(&mut buffer).await? {
        hasher.update(&buffer[..length]);
        check_size(hasher.size(), most)?;
        file.write_all(&buffer[..length]).await?;
    }
    file.flush().await?;
    check_digest(hasher.finish().digest, expected)?;
    let mut file = file.into_std().await;
    file.rewind()?;
    Ok(file)
}

fn check_size(size: u64, most: u64) -> Result<()> {
    ensure!(size <= most, "it is larger than {}", ByteSize(most));
    Ok(())
}

fn check_digest(found: Digest, expected: Option<Digest>) -> Result<()> {
    let expected = expected.unwrap_or(found);
    ensure!(
        found == expected,
        "the checksum is wrong: its digest is sha256:{found}, and should be sha256:{expected}"
    );
    Ok(())
}

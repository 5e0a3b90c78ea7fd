//! Receiving documents and files, within a size and with a digest, through failures that pass.

use std::fs::File;
use std::io::Seek;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderMap, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, Response, StatusCode, Url};
use tender_protocol::crypto::Hasher;
use tender_protocol::{Digest, limits};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::{Retries, Transient, first_cause, refusal, send};

/// Something on a server, which can be asked for again and again.
pub(crate) trait Resource: Send {
    /// Asks for it with these further headers. Any response but a success is an error.
    fn get(&mut self, headers: HeaderMap) -> impl Future<Output = Result<Response>> + Send;
}

/// A URL that needs no more than a request.
pub(crate) struct Plain<'a>(pub(crate) &'a Client, pub(crate) Url);

impl Resource for Plain<'_> {
    async fn get(&mut self, headers: HeaderMap) -> Result<Response> {
        let response = send(self.0.get(self.1.clone()).headers(headers)).await?;
        let status = response.status();
        if status.is_success() { Ok(response) } else { Err(refusal(status, response.headers(), None)) }
    }
}

/// Gets something small, with as many attempts as it takes.
pub(crate) async fn document(resource: &mut impl Resource) -> Result<Vec<u8>> {
    let mut retries = Retries::default();
    loop {
        match async { read_document(resource.get(HeaderMap::new()).await?).await }.await {
            Ok(content) => return Ok(content),
            Err(error) => retries.after(error).await?,
        }
    }
}

/// Reads the body of a response, which must be small.
pub(crate) async fn read_document(mut response: Response) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(first_cause)? {
        content.extend_from_slice(&piece);
        check_size(content.len() as u64, limits::MANIFEST_BYTES)?;
    }
    Ok(content)
}

/// A file that is being received.
pub(crate) struct Download {
    file: tokio::io::BufWriter<tokio::fs::File>,
    /// The hash and the length of what has come so far.
    hasher: Hasher,
    most_bytes: u64,
    expected: Option<Digest>,
    /// What the server calls the version that has come so far, by which the rest can be asked for.
    validator: Option<HeaderValue>,
}

impl Download {
    const BUFFER_BYTES: usize = 256 << 10;

    /// Begins to fill an empty file with at most so many bytes, which must have the hash if one is expected.
    pub(crate) fn new(file: File, most_bytes: u64, expected: Option<Digest>) -> Self {
        let file = tokio::io::BufWriter::with_capacity(Self::BUFFER_BYTES, file.into());
        Download { file, hasher: Hasher::default(), most_bytes, expected, validator: None }
    }

    /// Copies a file of this machine, and returns the copy at its start.
    pub(crate) async fn copy(mut self, mut source: impl AsyncRead + Unpin) -> Result<File> {
        let mut buffer = vec![0; Self::BUFFER_BYTES];
        while let length @ 1.. = source.read(&mut buffer).await? {
            self.append(&buffer[..length]).await?;
        }
        self.finish().await
    }

    /// Gets a resource, going on where a broken connection has left off. It returns the file at its start.
    pub(crate) async fn fetch(mut self, resource: &mut impl Resource) -> Result<File> {
        let (mut retries, mut farthest) = (Retries::default(), 0);
        while let Err(error) = self.attempt(resource).await {
            // A large file on a poor line may need any number of attempts.
            if self.can_resume() && self.hasher.size() > farthest {
                (retries, farthest) = (Retries::default(), self.hasher.size());
            }
            retries.after(error).await?;
        }
        self.finish().await
    }

    /// Whether the rest can be asked for with no risk of joining parts of two versions unnoticed.
    fn can_resume(&self) -> bool {
        self.hasher.size() > 0 && (self.validator.is_some() || self.expected.is_some())
    }

    async fn attempt(&mut self, resource: &mut impl Resource) -> Result<()> {
        let mut headers = HeaderMap::new();
        if self.can_resume() {
            // The last byte comes again, since a server refuses a range that begins at the end.
            headers.insert(RANGE, format!("bytes={}-", self.hasher.size() - 1).try_into()?);
            headers.extend(self.validator.clone().map(|validator| (IF_RANGE, validator)));
        }
        let mut response = resource.get(headers).await?;
        let (mut repeated, mut whole) = (0, None);
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let is_same = self.expected.is_some()
                || validator_of(&response).is_none_or(|it| Some(it) == self.validator);
            match range_of(&response).filter(|&(start, _)| is_same && start <= self.hasher.size()) {
                Some((start, size)) => (repeated, whole) = (self.hasher.size() - start, size),
                None => {
                    self.begin_again(None).await?;
                    return Err(Transient::new(
                        "the server has sent a different range of the file from the one requested".into(),
                    )
                    .into());
                }
            }
        } else {
            self.begin_again(validator_of(&response)).await?;
        }
        while let Some(piece) = response.chunk().await.map_err(first_cause)? {
            let known = repeated.min(piece.len() as u64);
            repeated -= known;
            self.append(&piece[known as usize..]).await?;
        }
        // A server may send less than the rest.
        if whole.is_some_and(|whole| self.hasher.size() < whole) {
            return Err(Transient::new("the server has sent only a part of the file".into()).into());
        }
        Ok(())
    }

    async fn begin_again(&mut self, validator: Option<HeaderValue>) -> Result<()> {
        self.validator = validator;
        if std::mem::take(&mut self.hasher).size() > 0 {
            self.file.rewind().await?;
            self.file.get_ref().set_len(0).await?;
        }
        Ok(())
    }

    async fn append(&mut self, piece: &[u8]) -> Result<()> {
        self.hasher.update(piece);
        check_size(self.hasher.size(), self.most_bytes)?;
        Ok(self.file.write_all(piece).await?)
    }

    async fn finish(mut self) -> Result<File> {
        self.file.flush().await?;
        let found = self.hasher.finish().digest;
        self.expected.map_or(Ok(()), |expected| crate::remote::check_digest(found, expected))?;
        let mut file = self.file.into_inner().into_std().await;
        file.rewind()?;
        Ok(file)
    }
}

/// What names the version that a response is of. A weak tag does not promise the same bytes.
fn validator_of(response: &Response) -> Option<HeaderValue> {
    match response.headers().get(ETAG) {
        Some(tag) => Some(tag).filter(|tag| !tag.as_bytes().starts_with(b"W/")),
        None => response.headers().get(LAST_MODIFIED),
    }
    .cloned()
}

/// Where a partial response begins, and the size of the whole if it says.
fn range_of(response: &Response) -> Option<(u64, Option<u64>)> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

fn check_size(size: u64, most: u64) -> Result<()> {
    ensure!(size <= most, "it is larger than {}", ByteSize(most));
    Ok(())
}

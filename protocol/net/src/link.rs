//! The client's end of a connection to a master.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use quinn::{ClientConfig, Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use tender_protocol::messages::request::{Answer, MastersRequest, Read, Reply, Request, wrong_reply};
use tender_protocol::messages::{Greeting, Hello, MasterList, PeerKind, Secret, VERSIONS};
use tender_protocol::{AgentId, Blob, Refusal, Term, Version, limits};
use tokio::task::JoinSet;

use super::{FrameReader, FrameWriter, Pieces, names, quic, too_new};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// Why a connection to a master could not be made, or a request on it has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot reach the master at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the master at {address} does not belong to this access file's cluster: {cause}")]
    Untrusted { address: String, cause: String },
    #[error(
        "cannot reach a leading master ({0}); a majority of the masters must be up and able to reach each other"
    )]
    Leaderless(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("lost the connection to the master: {0}")]
    Broken(String),
}

impl LinkError {
    /// Whether trying again is of no use.
    pub fn is_final(&self) -> bool {
        match self {
            LinkError::Refused(refusal) => refusal.is_final(),
            LinkError::Untrusted { .. } => true,
            LinkError::Unreachable { .. } | LinkError::Leaderless(_) | LinkError::Broken(_) => false,
        }
    }

    /// The error for an address from which nothing has come back.
    pub fn silent(address: &str) -> Self {
        let cause = names::trouble(address);
        Self::unreachable(
            address,
            cause.as_deref().unwrap_or("no answer; is it running, and is its UDP port open?"),
        )
    }

    fn unreachable(address: impl ToString, cause: impl ToString) -> Self {
        LinkError::Unreachable { address: address.to_string(), cause: cause.to_string() }
    }
}

/// A connection to a master whose certificate has been checked.
#[derive(Clone, Debug)]
pub struct Dialled {
    endpoint: Endpoint,
    connection: Connection,
    /// The version that its streams are written in.
    version: Version,
}

/// An authenticated connection to the leader.
#[derive(Clone, Debug)]
pub struct Link {
    dialled: Dialled,
    term: Term,
    /// The HTTP client for which its requests are made.
    client: Option<SocketAddr>,
}

/// What a leader says first. An agent keeps it while it is connected, as it owns the heartbeat that was asked for.
pub struct Welcome {
    pub version: Version,
    pub term: Term,
    pub master_list: MasterList,
    _heartbeat: JoinSet<Infallible>,
}

/// Both directions of a stream.
pub struct Control {
    pub send: FrameWriter<SendStream>,
    pub receive: FrameReader<RecvStream>,
}

impl Control {
    /// Frames both directions of a stream. `limit` is for the messages that arrive.
    pub fn new((send, receive): (SendStream, RecvStream), limit: usize, version: Version) -> Self {
        Control { send: FrameWriter::new(send, version), receive: FrameReader::new(receive, limit, version) }
    }

    /// Switches both directions to the version that has been agreed on this stream.
    pub fn set_version(&mut self, version: Version) {
        self.send.set_version(version);
        self.receive.set_version(version);
    }
}

impl Dialled {
    /// Connects to a host and a port. The time that its name takes to resolve does not count against the master.
    pub async fn to(address: &str, config: ClientConfig) -> Result<Self, LinkError> {
        let known = names::resolve(address).await.map_err(|error| LinkError::unreachable(address, error))?;
        let outcome = tokio::select! {
            outcome = Self::race(address, &known, &config) => outcome,
            Some(moved) = names::moved(address, &known) => return Self::race(address, &moved, &config).await,
        };
        // Where the name used to lead there may be another cluster by now, which is no reason to give up.
        if outcome.as_ref().is_err_and(LinkError::is_final) {
            if let Some(moved) = names::moved(address, &known).await {
                return Self::race(address, &moved, &config).await;
            } else if let Some(trouble) = names::trouble(address) {
                return Err(LinkError::unreachable(address, trouble));
            }
        }
        outcome
    }

    /// Connects to all that the address stands for at once, and keeps the first that answers.
    async fn race(address: &str, sockets: &[SocketAddr], config: &ClientConfig) -> Result<Self, LinkError> {
        let mut attempts = JoinSet::new();
        for &socket in sockets {
            attempts.spawn(Self::attempt(socket, config.clone()));
        }
        let mut failure = None;
        let first = async {
            while let Some(Ok(outcome)) = attempts.join_next().await {
                match outcome {
                    Ok(dialled) => return Some(dialled),
                    Err(error) => failure = Some(error),
                }
                if failure.as_ref().is_some_and(LinkError::is_final) {
                    break;
                }
            }
            None
        };
        let dialled = tokio::time::timeout(CONNECT_TIMEOUT, first).await.ok().flatten();
        dialled.ok_or_else(|| failure.unwrap_or_else(|| LinkError::silent(address)))
    }

    async fn attempt(master: SocketAddr, config: ClientConfig) -> Result<Self, LinkError> {
        let endpoint = quic::route_to(master)
            .and_then(|local| quic::endpoint((local, 0).into(), None))
            .map_err(|error| LinkError::unreachable(master, error))?;
        Self::through(endpoint, master, config).await
    }

    /// Connects through an existing endpoint, for connections that share a socket.
    pub async fn through(
        endpoint: Endpoint,
        master: SocketAddr,
        config: ClientConfig,
    ) -> Result<Self, LinkError> {
        let connecting = endpoint
            .connect_with(config, master, quic::SERVER_NAME)
            .map_err(|error| LinkError::unreachable(master, error))?;
        let connection = connecting.await.map_err(|error| match error {
            // QUIC gives TLS alerts the codes 0x100 to 0x1ff.
            ConnectionError::TransportError(error) if u64::from(error.code) >> 8 == 1 => {
                LinkError::Untrusted { address: master.to_string(), cause: error.reason }
            }
            other => LinkError::unreachable(master, other),
        })?;
        Ok(Dialled { endpoint, connection, version: Version::FIRST })
    }

    /// The same connection, whose new streams are in the version that the master has agreed to.
    #[must_use]
    pub fn speaking(self, version: Version) -> Self {
        Dialled { version, ..self }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Opens a stream, and sends its first message.
    pub async fn open(&self, first: &impl serde::Serialize) -> Result<Control, LinkError> {
        let stream = self.connection.open_bi().await.map_err(|error| self.explain(error.into()))?;
        let mut control = Control::new(stream, limits::FRAME_BYTES, self.version);
        control.send.write(first).await.map_err(|error| self.explain(error))?;
        Ok(control)
    }

    /// What lies behind a failed read or write on one of its streams.
    pub fn explain(&self, error: io::Error) -> LinkError {
        if let Some(too_new) = too_new(&error) {
            return Refusal::from(too_new.for_masters()).into();
        }
        match self.connection.close_reason() {
            // That is how the search for a leader makes way for a later leader.
            Some(ConnectionError::LocallyClosed) => {
                LinkError::Broken("another master has become the leader".into())
            }
            Some(closed) => {
                quic::refusal(&closed).map_or_else(|| LinkError::Broken(closed.to_string()), Into::into)
            }
            None => LinkError::Broken(error.to_string()),
        }
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Shows a token, and waits until this master leads. The link lasts as long as the stream.
    pub async fn greet(self, kind: PeerKind, token: Secret) -> Result<(Link, Control), LinkError> {
        let hello = Hello { versions: VERSIONS, token, kind, term: Term::default() };
        let mut control = self.open(&hello).await?;
        let welcome = self.stand_by(&mut control, drop).await?;
        Ok((self.led_by(&welcome), control))
    }

    /// Reads the answers to a [`Hello`] until this master leads. `on_standby` hears if it does not yet.
    pub async fn stand_by(
        &self,
        control: &mut Control,
        on_standby: impl Fn(MasterList),
    ) -> Result<Welcome, LinkError> {
        let mut heartbeat = JoinSet::new();
        loop {
            match control.receive.read().await.map_err(|error| self.explain(error))? {
                Greeting::Heartbeat(period) => {
                    heartbeat.spawn(quic::heartbeat(self.connection.clone(), period));
                }
                Greeting::Standby(master_list) => on_standby(master_list),
                Greeting::Welcome { version, term, master_list } => {
                    control.set_version(version);
                    return Ok(Welcome { version, term, master_list, _heartbeat: heartbeat });
                }
            }
        }
    }

    /// The link that this connection has become, now that its master has sent a welcome.
    pub(super) fn led_by(self, welcome: &Welcome) -> Link {
        Link { dialled: self.speaking(welcome.version), term: welcome.term, client: None }
    }
}

impl Link {
    /// Makes a request that has nothing but a reply.
    pub async fn request(&self, request: &Request) -> Result<Reply, LinkError> {
        Ok(self.begin(request).await?.0)
    }

    /// Makes a request, and keeps its stream for the transfer that may follow.
    pub async fn begin(&self, request: &Request) -> Result<(Reply, Control), LinkError> {
        let mut stream = match self.client {
            None => self.dialled.open(request).await?,
            Some(client) => {
                let mut stream = self.dialled.open(&Request::Forwarded(client)).await?;
                stream.send.write(request).await.map_err(|error| self.explain(error))?;
                stream
            }
        };
        Ok((self.next_reply(&mut stream).await?, stream))
    }

    /// Reads the master's next reply on the stream of a request.
    pub async fn next_reply(&self, stream: &mut Control) -> Result<Reply, LinkError> {
        Ok(stream.receive.read::<Answer>().await.map_err(|error| self.explain(error))??)
    }

    /// Puts a policy in force, given as TOML.
    pub async fn apply_policy(&self, text: &str) -> Result<(), LinkError> {
        let (_, mut stream) = self.begin(&Request::ApplyPolicy).await?;
        stream.send.write(&text).await.map_err(|error| self.explain(error))?;
        self.next_reply(&mut stream).await.map(drop)
    }

    /// Starts to read a backup, and says how long it is.
    pub async fn backup(&self) -> Result<(Blob, Pieces), LinkError> {
        match self.begin(&Request::Masters(MastersRequest::Backup)).await? {
            (Reply::Blob(blob), stream) => Ok((blob, Pieces::new(self, stream, 0))),
            _ => Err(wrong_reply()),
        }
    }

    /// The same link, whose requests tell the audit log that they are made for this HTTP client.
    #[must_use]
    pub fn forwarding(&self, client: SocketAddr) -> Link {
        Link { client: Some(client), ..self.clone() }
    }

    /// Starts to read a log or a file of a task.
    pub async fn read(&self, agent: AgentId, read: Read) -> Result<Pieces, LinkError> {
        let offset = read.from;
        let (_, stream) = self.begin(&Request::Read { agent, read }).await?;
        Ok(Pieces::new(self, stream, offset))
    }

    /// What lies behind a failed read or write on one of this link's streams.
    pub fn explain(&self, error: io::Error) -> LinkError {
        self.dialled.explain(error)
    }

    /// The version that the leader has agreed to.
    pub fn version(&self) -> Version {
        self.dialled.version
    }

    /// The term of the leader at the other end.
    pub fn term(&self) -> Term {
        self.term
    }

    pub fn connection(&self) -> &Connection {
        &self.dialled.connection
    }

    /// The address from which this machine reaches the master.
    pub(super) fn local_ip(&self) -> io::Result<IpAddr> {
        Ok(self.dialled.endpoint.local_addr()?.ip())
    }

    pub fn close(&self) {
        self.connection().close(0u32.into(), b"");
    }

    /// Closes the link, and gives the news a moment to leave before the process exits.
    pub async fn hang_up(&self) {
        self.close();
        quic::flush(&self.dialled.endpoint).await;
    }
}

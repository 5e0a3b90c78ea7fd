//! QUIC and TLS settings. The libraries' defaults suit a browser, so each that matters is set here.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    AckFrequencyConfig, Connection, ConnectionError, Endpoint, EndpointConfig, MtuDiscoveryConfig,
    TransportConfig, VarInt,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ConfigBuilder, RootCertStore, WantsVerifier};
use tender_protocol::{Refusal, codec, limits};

use super::Access;

/// The one name that masters' certificates carry, so that addresses can change.
pub const SERVER_NAME: &str = "master.tender.invalid";
/// The name in the certificates of connections between a framework's own processes.
pub const PEER_NAME: &str = "peer.tender.invalid";
/// The protocol of connections between a framework's own processes.
pub const PEER_ALPN: &[u8] = b"tender-peer/1";
/// A connection ends after this much silence, unless the master asks for less.
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The silence allowed to an agent of a large cluster, whose master would otherwise do nothing but answer heartbeats.
pub const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(12);

const ALPN: &[u8] = b"tender";
const STREAM_WINDOW: u32 = 1 << 20;
/// The master passes on reads from many clients to one agent.
const READS_PER_AGENT: u32 = 4 * limits::STREAMS;
/// Where the path allows, larger packets double the rate of bulk data. Ten must fit in one 64 KiB send.
const PACKET_BYTES: u16 = 6000;
/// The close code whose reason is an encoded [`Refusal`].
const REFUSED: VarInt = VarInt::from_u32(1);

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    // The first default group is P-384, which makes a handshake cost five times as much.
    Arc::new(CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() })
}

/// The settings that all connections share. They end after this much silence.
fn transport(silence: Duration) -> TransportConfig {
    // An acknowledgement that travels alone wakes the peer for nothing.
    let (mut config, mut acknowledgements) = (TransportConfig::default(), AckFrequencyConfig::default());
    acknowledgements.ack_eliciting_threshold(4u32.into());
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(PACKET_BYTES);
    config
        .mtu_discovery_config(Some(discovery))
        .ack_frequency_config(Some(acknowledgements))
        .max_idle_timeout(silence.try_into().ok())
        .keep_alive_interval(Some(silence / 4))
        .initial_rtt(Duration::from_millis(20))
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into());
    config
}

/// How a master listens, and how it calls the other masters. Only they show a certificate when they call.
///
/// Until [`trust`] is called, a peer gets one stream and room for one small message.
pub fn master_configs(
    root: CertificateDer<'static>,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    silence: Duration,
) -> Result<(quinn::ServerConfig, quinn::ClientConfig), rustls::Error> {
    let roots = root_store(root)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
    let verifier = verifier.allow_unauthenticated().build();
    let verifier = verifier.expect("there is a root, and there are no revocation lists");
    let client_side = client_tls()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate.clone()], key.clone_key())?;
    let client_side = client(client_side, ALPN, transport(DEFAULT_IDLE_TIMEOUT));
    let tls = server_tls()?.with_client_cert_verifier(verifier).with_single_cert(vec![certificate], key)?;
    Ok((server(tls, ALPN, for_unauthenticated(silence)), client_side))
}

/// The narrow limits of a peer that has yet to show a token.
fn for_unauthenticated(silence: Duration) -> TransportConfig {
    let mut transport = transport(silence);
    transport
        .max_concurrent_bidi_streams(1u32.into())
        .receive_window(VarInt::from_u32(2 * limits::SMALL_FRAME_BYTES as u32));
    transport
}

/// A master's settings for the peers that come when it has many connections already.
pub fn for_large_cluster(mut usual: quinn::ServerConfig, silence: Duration) -> quinn::ServerConfig {
    let mut transport = for_unauthenticated(silence);
    // To probe for large packets would slow the joining of thousands.
    transport.mtu_discovery_config(Some(MtuDiscoveryConfig::default()));
    // Where an agent's own heartbeat is enough, a ping would only start the wait for a dead one again.
    if silence > 2 * SLOWEST_HEARTBEAT {
        transport.keep_alive_interval(None);
    }
    usual.transport_config(Arc::new(transport));
    usual
}

fn server_tls() -> Result<ConfigBuilder<rustls::ServerConfig, WantsVerifier>, rustls::Error> {
    rustls::ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13])
}

fn server(mut tls: rustls::ServerConfig, alpn: &[u8], transport: TransportConfig) -> quinn::ServerConfig {
    tls.alpn_protocols = vec![alpn.to_vec()];
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).expect("ring has the cipher that QUIC starts with");
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config
        .transport_config(Arc::new(transport))
        .max_incoming(4 * limits::UNAUTHENTICATED)
        .incoming_buffer_size(limits::SMALL_FRAME_BYTES as u64);
    config
}

/// Widens the limits of a connection whose peer has shown a token. Each stream that it may open costs memory at once.
pub fn trust(connection: &Connection, streams: u32) {
    connection.set_max_concurrent_bi_streams(streams.into());
    // Room for every stream at once, whichever end opens it: stalled transfers must not starve the first stream.
    connection.set_receive_window(((streams + READS_PER_AGENT) * STREAM_WINDOW).into());
}

/// The settings for calling the masters of an access file's cluster.
pub fn client_config(access: &Access) -> Result<quinn::ClientConfig, rustls::Error> {
    anonymous_config(access.ca.clone(), ALPN)
}

/// The settings of a client that checks the server against `root`, and shows no certificate of its own.
pub fn anonymous_config(
    root: CertificateDer<'static>,
    alpn: &[u8],
) -> Result<quinn::ClientConfig, rustls::Error> {
    let tls = client_tls()?.with_root_certificates(root_store(root)?).with_no_client_auth();
    Ok(client(tls, alpn, to_master(DEFAULT_IDLE_TIMEOUT)))
}

fn to_master(silence: Duration) -> TransportConfig {
    let mut transport = transport(silence);
    // The one-way stream is for the master's lists of masters.
    transport.max_concurrent_bidi_streams(0u32.into()).max_concurrent_uni_streams(1u32.into());
    transport
}

/// An agent's settings. It leaves it to the master how closely the two watch each other: see
/// [`Greeting::Heartbeat`](tender_protocol::messages::Greeting::Heartbeat).
pub fn agent_transport() -> TransportConfig {
    let mut transport = to_master(MAX_IDLE_TIMEOUT);
    transport
        // Probes for large packets from thousands of agents would slow a master's recovery.
        .mtu_discovery_config(Some(MtuDiscoveryConfig::default()))
        .keep_alive_interval(Some(SLOWEST_HEARTBEAT))
        .max_concurrent_bidi_streams(READS_PER_AGENT.into())
        .receive_window((READS_PER_AGENT * STREAM_WINDOW).into());
    transport
}

/// Has an agent send a packet so often, which a master that has restarted answers by ending the connection.
pub(super) async fn heartbeat(connection: Connection, period: Duration) -> Infallible {
    let mut window = READS_PER_AGENT * STREAM_WINDOW;
    loop {
        tokio::time::sleep(period).await;
        // Quinn has no call that only pings, and its own interval is fixed before the master is heard.
        window = window.saturating_add(1);
        connection.set_receive_window(window.into());
    }
}

fn client_tls() -> Result<ConfigBuilder<rustls::ClientConfig, WantsVerifier>, rustls::Error> {
    rustls::ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13])
}

fn client(mut tls: rustls::ClientConfig, alpn: &[u8], transport: TransportConfig) -> quinn::ClientConfig {
    tls.alpn_protocols = vec![alpn.to_vec()];
    let tls = QuicClientConfig::try_from(tls).expect("ring has the cipher that QUIC starts with");
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(Arc::new(transport));
    config
}

fn root_store(root: CertificateDer<'static>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(root)?;
    Ok(Arc::new(roots))
}

/// The settings for two ends that each show the self-signed certificate of one PKCS #8 key, and trust no other.
pub fn peer_configs(
    certificate: CertificateDer<'static>,
    key: Vec<u8>,
) -> Result<(quinn::ServerConfig, quinn::ClientConfig), rustls::Error> {
    let (roots, key) = (root_store(certificate.clone())?, PrivateKeyDer::Pkcs8(key.into()));
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
    let verifier = verifier.expect("there is a root, and there are no revocation lists");
    let server_side = server_tls()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    let client_side =
        client_tls()?.with_root_certificates(roots).with_client_auth_cert(vec![certificate], key)?;
    let bulk = || {
        let mut transport = transport(DEFAULT_IDLE_TIMEOUT);
        transport.max_concurrent_bidi_streams(limits::STREAMS.into());
        transport
    };
    Ok((server(server_side, PEER_ALPN, bulk()), client(client_side, PEER_ALPN, bulk())))
}

/// The local address that the kernel would use. Binding to it keeps a loopback client off the network.
pub fn route_to(server: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probe = UdpSocket::bind((any, 0))?;
    probe.connect(server)?;
    Ok(probe.local_addr()?.ip())
}

/// Binds a UDP socket, and runs QUIC on it.
pub fn endpoint(address: SocketAddr, server: Option<quinn::ServerConfig>) -> io::Result<Endpoint> {
    endpoint_on(UdpSocket::bind(address)?, EndpointConfig::default(), server, Arc::new(quinn::TokioRuntime))
}

/// Runs QUIC on a socket that is bound already.
pub fn endpoint_on(
    socket: UdpSocket,
    mut config: EndpointConfig,
    server: Option<quinn::ServerConfig>,
    runtime: Arc<dyn quinn::Runtime>,
) -> io::Result<Endpoint> {
    // The default buffer loses packets even on loopback. The kernel caps this at `net.core.rmem_max`.
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    config.max_udp_payload_size(PACKET_BYTES).map_err(io::Error::other)?;
    Endpoint::new(config, server, socket, runtime)
}

/// Gives the packets that close connections a moment to leave. Waiting for the endpoint to be idle would
/// take a tenth of a second, and a peer that misses them only finds out later.
pub async fn flush(endpoint: &Endpoint) {
    let _ = tokio::time::timeout(Duration::from_millis(2), endpoint.wait_idle()).await;
}

/// Closes the connection, and tells the peer why.
pub fn refuse(connection: &Connection, refusal: &Refusal) {
    connection.close(REFUSED, &codec::fixed::encode(refusal));
}

/// Why the peer closed the connection, if it used [`refuse`].
pub fn refusal(error: &ConnectionError) -> Option<Refusal> {
    match error {
        ConnectionError::ApplicationClosed(close) if close.error_code == REFUSED => {
            codec::fixed::decode(&close.reason).ok()
        }
        _ => None,
    }
}

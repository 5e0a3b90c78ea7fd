//! Peers that break the protocol. Each loses its own connection, and the cluster goes on.

use std::time::Duration;

use tender_net::{Control, FrameWriter, LeaderDiscovery, Link, LinkError, quic};
use tender_protocol::messages::request::{Answer, Piece, Reply, Request};
use tender_protocol::messages::scheduler::{Call, FrameworkInfo, Notice, Subscription};
use tender_protocol::messages::{Hello, PeerKind, Versions};
use tender_protocol::{Blob, Digest, Refusal, Term, Version, codec};

use crate::harness::{PATIENCE, Scratch};

async fn connect(scratch: &Scratch, kind: PeerKind) -> (Link, Control) {
    let file = if kind == PeerKind::Agent { "agent-access.toml" } else { "access.toml" };
    LeaderDiscovery::start(scratch.access(file), kind, Term(0)).leader().await.unwrap()
}

async fn refusal(link: &Link) -> Option<Refusal> {
    quic::refusal(&tokio::time::timeout(PATIENCE, link.connection().closed()).await.unwrap())
}

fn frame(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes(), content].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_oversized_or_untimely_message_closes_only_its_connection() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _bystander = scratch.sleepers("bystander", "");
    let huge_name = [&[0, 0][..], &codec::fixed::encode(&(1u64 << 60))].concat();
    let with_a_tail = [codec::fixed::encode(&Call::Open), vec![0]].concat();
    for bytes in [
        vec![0xff; 4],
        frame(&[]),
        frame(&[200]),
        frame(&huge_name),
        frame(&with_a_tail),
        frame(&codec::fixed::encode(&Call::Open)),
    ] {
        for kind in [PeerKind::Scheduler, PeerKind::Agent, PeerKind::Client] {
            let (link, mut control) = connect(&scratch, kind).await;
            control.send.stream().write_all(&bytes).await.unwrap();
            assert!(matches!(refusal(&link).await, Some(Refusal::Violation(_))), "{kind:?} sent {bytes:?}");
        }
    }
    let (link, _control) = connect(&scratch, PeerKind::Client).await;
    let (mut request, _answer) = link.connection().open_bi().await.unwrap();
    request.write_all(&frame(&[200])).await.unwrap();
    assert!(matches!(refusal(&link).await, Some(Refusal::Violation(_))));

    let noise = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for size in 1..1400 {
        noise.send_to(&(0..size).map(|_| rng.u8(..)).collect::<Vec<_>>(), &scratch.address).unwrap();
    }
    scratch.ok("tender run -- true");
    assert_eq!(scratch.column("frameworks", "state"), ["active"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_from_the_future_is_told_which_versions_are_spoken() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let access = scratch.access("access.toml");
    let endpoint = quic::endpoint("127.0.0.1:0".parse().unwrap(), None).unwrap();
    let connecting = endpoint.connect_with(
        quic::client_config(&access).unwrap(),
        scratch.address.parse().unwrap(),
        quic::SERVER_NAME,
    );
    let connection = connecting.unwrap().await.unwrap();
    let (mut send, _receive) = connection.open_bi().await.unwrap();
    let hello = Hello {
        versions: Versions { oldest: Version(7), newest: Version(9) },
        token: access.token().clone(),
        kind: PeerKind::Client,
        term: Term(0),
    };
    FrameWriter::new(&mut send, Version::FIRST).write(&hello).await.unwrap();
    assert_eq!(
        quic::refusal(&connection.closed().await),
        Some(Refusal::Version { oldest: 1, newest: Version::NEWEST.0 })
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_stored_only_if_it_is_what_it_was_said_to_be() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let (link, mut control) = connect(&scratch, PeerKind::Scheduler).await;
    let name = "f".parse().unwrap();
    let login = "ana".parse().unwrap();
    let info = FrameworkInfo {
        is_service: false,
        name,
        pool: None,
        user: None,
        login,
        failover_timeout: Duration::ZERO,
        priority: Default::default(),
        labels: Default::default(),
        agent_wait: Duration::ZERO,
        key: 1,
        alias: None,
    };
    control.send.write(&Call::Subscribe(Subscription::New(info))).await.unwrap();
    control.receive.read::<Notice>().await.unwrap();

    let blob = Blob { digest: Digest::of(b"right"), size: 5 };
    for (content, is_stored) in
        [("wrong", false), ("righ", false), ("right and more", false), ("right", true)]
    {
        let (reply, mut stream) = link.begin(&Request::Upload(blob)).await.unwrap();
        assert_eq!(reply, Reply::Proceed);
        for piece in [Piece::Data { offset: 0, bytes: content.into() }, Piece::End] {
            let _ = stream.send.write(&piece).await;
        }
        assert_eq!(stream.receive.read::<Answer>().await.unwrap().is_ok(), is_stored, "{content}");
    }
    assert_eq!(link.request(&Request::Upload(blob)).await.unwrap(), Reply::Done);
    assert_eq!(scratch.path("master/files/ana").read_dir().unwrap().count(), 1);
    let huge = link.request(&Request::Upload(Blob { size: u64::MAX, ..blob })).await;
    assert!(matches!(huge, Err(LinkError::Refused(Refusal::Invalid(_)))));
}

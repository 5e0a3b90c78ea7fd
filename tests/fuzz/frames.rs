//! Any bytes, as a stream of each kind of message. What decodes must print, and must survive another trip.
#![no_main]

use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_net::FrameReader;
use tender_protocol::messages::{Greeting, Hello, MasterList, agent, executor, request, scheduler};
use tender_protocol::{Version, codec, limits};

const READERS: [fn(Version, &[u8]); 16] = [
    read::<Hello>,
    read::<Greeting>,
    read::<MasterList>,
    read::<agent::ToMaster>,
    read::<agent::ToAgent>,
    read::<scheduler::Call>,
    read::<scheduler::Notice>,
    read::<scheduler::Checkpoint>,
    read::<request::Request>,
    read::<request::Answer>,
    read::<request::Read>,
    read::<request::Piece>,
    read::<executor::Hello>,
    read::<executor::Welcome>,
    read::<executor::FromExecutor>,
    read::<executor::ToExecutor>,
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A mutation seldom keeps a length right, so the bytes are also tried as one frame's content.
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for read in READERS {
        for version in Version::all() {
            read(version, bytes);
            read(version, &framed);
        }
    }
});

fn read<T: Serialize + DeserializeOwned + PartialEq + Debug>(version: Version, stream: &[u8]) {
    let mut frames = FrameReader::new(stream, limits::FRAME_BYTES, version);
    while let Poll::Ready(Ok(message)) =
        pin!(frames.read::<T>()).poll(&mut Context::from_waker(Waker::noop()))
    {
        std::hint::black_box(format!("{message:?}"));
        let bytes = codec::encode(version, &message).expect("it came in that version");
        assert_eq!(codec::decode::<T>(version, &bytes).expect("it was just encoded"), message);
    }
}

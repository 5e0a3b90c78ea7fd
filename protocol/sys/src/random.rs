//! Random numbers and secrets, from the operating system.

use ring::rand::{SecureRandom, SystemRandom};
use tender_protocol::messages::Secret;

/// A secret of 256 random bits.
pub fn random_secret() -> Secret {
    Secret(hex::encode(random_bytes::<32>()))
}

/// A number for ids that must not collide, and pauses that must not coincide.
pub fn random_number() -> u64 {
    u64::from_le_bytes(random_bytes())
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("Linux has getrandom");
    bytes
}

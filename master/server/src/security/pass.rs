//! A pass is a token and a time limit, sealed so that only masters can read them. It stands in for the token in
//! links and browsers, works only over HTTP, and ends early if the token is revoked or its holder signs out. Only
//! sign-outs are stored. They know a pass by its token and its expiry, which is exact to the microsecond.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::SystemRandom;
use tender_protocol::messages::Secret;
use tender_protocol::{Digest, Time, codec, limits};
use tender_sys::Clock;

/// The start of every pass, which names its format. No token begins like this.
const PREFIX: &str = "pass1.";

/// The key that seals and opens a cluster's passes.
pub struct Passes(LessSafeKey);

/// When a pass that is made at this moment expires.
pub fn expiry() -> Time {
    Clock::start().now() + limits::PASS_LIFE
}

impl Passes {
    pub fn new(key: Digest) -> Self {
        Passes(LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key.0).expect("it takes 256 bits")))
    }

    /// Makes a pass that stands in for the token until it expires.
    pub fn seal(&self, token: &Secret, expires: Time) -> Secret {
        let nonce: [u8; NONCE_LEN] =
            ring::rand::generate(&SystemRandom::new()).expect("Linux has getrandom").expose();
        let mut content = codec::fixed::encode(&(token, expires));
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0.seal_in_place_append_tag(unique, Aad::from(PREFIX), &mut content).expect("it is short");
        Secret(format!("{PREFIX}{}", BASE64.encode([&nonce[..], &content].concat())))
    }

    /// A link that signs in to the dashboard at `url`. Browsers do not send what follows the `#`.
    pub fn link(&self, url: &str, token: &Secret) -> Secret {
        Secret(format!("{url}/#/?pass={}", self.seal(token, expiry()).0))
    }

    /// The token and the time limit, if this is a pass of this cluster.
    pub fn open(&self, pass: &str) -> Option<(Secret, Time)> {
        let mut bytes = BASE64.decode(pass.strip_prefix(PREFIX)?).ok()?;
        let (nonce, content) = bytes.split_first_chunk_mut()?;
        let content =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(PREFIX), content).ok()?;
        codec::fixed::decode(content).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_opens_only_unchanged_and_in_its_own_cluster() {
        let (passes, token) = (Passes::new(Digest::of(b"key")), tender_sys::random_secret());
        let Secret(pass) = passes.seal(&token, Time(7));
        assert_eq!(passes.open(&pass), Some((token.clone(), Time(7))));
        assert_eq!((Passes::new(Digest::of(b"other")).open(&pass), passes.open(&token.0)), (None, None));
        for index in 0..pass.len() {
            let other = if &pass[index..=index] == "A" { "B" } else { "A" };
            let changed = [&pass[..index], other, &pass[index + 1..]].concat();
            assert_eq!((passes.open(&changed), passes.open(&pass[..index])), (None, None));
        }
    }
}

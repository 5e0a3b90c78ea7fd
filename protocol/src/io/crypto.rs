use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac};

use crate::messages::Secret;
use crate::{Blob, Digest};

/// For ids that must not collide, and pauses that must not coincide.
pub fn random_number() -> u64 {
    u64::from_le_bytes(random_bytes())
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("Linux has getrandom");
    bytes
}

impl Secret {
    /// 256 random bits.
    pub fn generate() -> Self {
        Secret(hex::encode(random_bytes::<32>()))
    }

    /// What is stored and compared in place of the secret. A plain hash will do, as secrets are random.
    pub fn digest(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    /// A secret for one purpose, which tells nothing of this one or of those for other purposes.
    pub fn derive(&self, purpose: &str) -> Secret {
        Secret(hex::encode(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()),
            purpose.as_bytes(),
        )))
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish().digest
    }
}

/// Names content that arrives in parts.
pub struct Hasher {
    context: digest::Context,
    size: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Hasher { context: digest::Context::new(&digest::SHA256), size: 0 }
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Blob {
        let digest = self.context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes");
        Blob { digest: Digest(digest), size: self.size }
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

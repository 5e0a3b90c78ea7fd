//! Hashing, deriving secrets, and encrypting what is stored. None of it needs randomness.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{digest, hmac};

use crate::messages::Secret;
use crate::{Blob, Digest};

impl Secret {
    /// What is stored and compared in place of the secret. A plain hash will do, as secrets are random.
    pub fn digest(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    /// A secret for one purpose, which tells nothing of this one or of those for other purposes.
    pub fn derive(&self, purpose: &str) -> Secret {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        Secret(hex::encode(hmac::sign(&key, purpose.as_bytes())))
    }
}

/// Encrypts what is to be stored. Equal content is sealed alike, so it can be compared without being opened.
pub struct Seal {
    cipher: LessSafeKey,
    /// A nonce is a keyed hash of the content, so none serves for two different contents.
    nonces: hmac::Key,
}

impl Seal {
    /// Derives the cipher's keys from one secret.
    pub fn new(key: &Secret) -> Self {
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, &key.derive("cipher").digest().0);
        Seal {
            cipher: LessSafeKey::new(cipher.expect("it takes 256 bits")),
            nonces: hmac::Key::new(hmac::HMAC_SHA256, &key.derive("nonces").digest().0),
        }
    }

    /// Encrypts the content. The result ends with its tag and its nonce.
    pub fn close(&self, content: &[u8]) -> Vec<u8> {
        let hash = hmac::sign(&self.nonces, content);
        let nonce = *hash.as_ref().first_chunk::<NONCE_LEN>().expect("a hash is longer than a nonce");
        let mut sealed = content.to_vec();
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .expect("nothing that is stored comes near the cipher's limit");
        sealed.extend(nonce);
        sealed
    }

    /// Decrypts what [`Seal::close`] has made. Gives nothing if the bytes were altered, or sealed with another key.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (sealed, nonce) = sealed.split_last_chunk()?;
        let (mut content, nonce) = (sealed.to_vec(), Nonce::assume_unique_for_key(*nonce));
        let length = self.cipher.open_in_place(nonce, Aad::empty(), &mut content).ok()?.len();
        content.truncate(length);
        Some(content)
    }
}

impl Digest {
    /// The SHA-256 hash of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish().digest
    }
}

/// Computes the [`Blob`] that names some content, as the content arrives in parts.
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
    /// Adds the next part of the content.
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    /// How many bytes have been added so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The hash and the size of all that was added.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_sealed_opens_only_unchanged_and_with_its_key() {
        let (seal, other) = (Seal::new(&Secret("key".into())), Seal::new(&Secret("other".into())));
        let sealed = seal.close(b"hunter2");
        // It is a stored format.
        assert_eq!(
            hex::encode(&sealed),
            "d247296e91f8c6eb5a7e54ecbaf1263be88a0640d62f97c95011cfe065f99bcafa17bf"
        );
        assert_eq!((seal.open(&sealed), other.open(&sealed)), (Some(b"hunter2".to_vec()), None));
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!((seal.open(&changed), seal.open(&sealed[..index])), (None, None));
        }
    }
}

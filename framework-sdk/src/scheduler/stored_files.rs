//! Shipped files in an author's checkpoint. That is in a format of the author's choice, and has no version, so only a
//! format with field names can have more in it than it had in release 0.1.0.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tender_protocol::{Blob, SandboxPath, ShippedFile};

/// The mode bits that keep a file from its group and from others.
const ALL_WITHHELD: u8 = 0o077;

/// A shipped file in the layout of release 0.1.0.
#[derive(Serialize, Deserialize)]
struct Plain {
    path: SandboxPath,
    blob: Blob,
    executable: bool,
}

pub(super) fn serialize<S: Serializer>(files: &[ShippedFile], to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() {
        return files.serialize(to);
    }
    let plain = |ShippedFile { path, blob, executable, .. }| Plain { path, blob, executable };
    to.collect_seq(files.iter().cloned().map(plain))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ShippedFile>, D::Error> {
    if from.is_human_readable() {
        return Vec::deserialize(from);
    }
    let private =
        |Plain { path, blob, executable }| ShippedFile { path, blob, executable, withheld: ALL_WITHHELD };
    Ok(Vec::deserialize(from)?.into_iter().map(private).collect())
}

#[cfg(test)]
mod tests {
    use tender_protocol::codec::fixed;

    use crate::Files;

    #[test]
    fn files_from_a_binary_checkpoint_of_the_first_release_are_read_and_written_alike() {
        let stored = [&b"\x01n\x01\x01f"[..], &[9; 32], b"\x05\x01"].concat();
        let files: Files = fixed::decode(&stored).unwrap();
        assert_eq!((files.name(), files.contents[0].blob.size, files.contents[0].mode()), ("n", 5, 0o700));
        assert_eq!(fixed::encode(&files), stored);
    }
}

//! What each image's name has last stood for, so that its tasks can start without its registry.
//!
//! There is a file for each user and name. All of it can be had again, so one that cannot be read counts as absent.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tender_protocol::{Digest, ImageName, Login, Origin, User, codec};
use tender_sys::{blocking, files};
use tracing::warn;

use super::source::Contents;
use crate::host::entries;

const FORMAT: u32 = 1;
/// How many logins a note keeps. A service goes on showing an old one, while its user pulls with new ones.
const MOST_LOGINS: usize = 256;

/// The directory of the notes.
pub(crate) struct Catalog(PathBuf);

/// What is known of one name.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    format: u32,
    /// What changes when the name comes to stand for another image: a manifest's digest, or an archive's stamp.
    pub(super) version: Digest,
    /// The tasks' logins that the registry has accepted for it, the most recently used first.
    pub(super) logins: Vec<LoginMark>,
    pub(super) contents: Contents,
    /// The directory of the top layer. The note goes when that does.
    top: PathBuf,
}

/// Tells a login from most others. It is too short to confirm a guess at the password.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct LoginMark(Option<u16>);

impl LoginMark {
    pub(super) fn of(login: Option<&Login>) -> Self {
        LoginMark(login.map(|login| Digest::of(&codec::fixed::encode(login)).number() as u16))
    }
}

impl Note {
    pub(super) fn new(version: Digest, login: LoginMark, contents: Contents, top: PathBuf) -> Self {
        Note { format: FORMAT, version, logins: vec![login], contents, top }
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok().filter(|note: &Note| note.format == FORMAT)
    }
}

impl Catalog {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        files::make_dir(&dir, files::PRIVATE).map(|()| Catalog(dir))
    }

    pub(super) async fn look_up(&self, user: &User, name: &ImageName) -> Option<Note> {
        let path = self.path(user, name);
        blocking(move || Note::read(&path)).await
    }

    /// Stores a note, with the logins of the one before it. The image is of use without it, so a failure is only logged.
    pub(super) async fn enter(&self, user: &User, name: &ImageName, mut note: Note) {
        let (dir, path) = (self.0.clone(), self.path(user, name));
        let write = move || {
            files::make_dir(&dir, files::PRIVATE)?;
            let earlier = Note::read(&path).into_iter().flat_map(|earlier| earlier.logins);
            let others =
                Vec::from_iter(earlier.filter(|login| !note.logins.contains(login)).take(MOST_LOGINS - 1));
            note.logins.extend(others);
            files::write_private(&path, &serde_json::to_vec(&note)?)
        };
        if let Err(error) = blocking(write).await {
            warn!(
                "cannot record the image {name} in the cache, so it will not start while its registry is down: {error}"
            );
        }
    }

    /// Removes the notes whose layers have been removed. It blocks.
    pub(super) fn forget_removed(&self) {
        for path in entries(&self.0).filter(|path| path.extension().is_some()) {
            if !Note::read(&path).is_some_and(|note| note.top.exists()) {
                let _ = std::fs::remove_file(path);
            }
        }
    }

    fn path(&self, user: &User, name: &ImageName) -> PathBuf {
        // A digest wins over a tag, and to a registry no tag is `latest`.
        let is_implied = |tag: &String| {
            name.digest.is_some() || (tag == "latest" && matches!(name.origin, Origin::Registry { .. }))
        };
        let name = ImageName { tag: name.tag.clone().filter(|tag| !is_implied(tag)), ..name.clone() };
        self.0.join(format!("{}.json", Digest::of(&codec::fixed::encode(&(user, name)))))
    }
}

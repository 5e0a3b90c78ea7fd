//! The documents of an OCI or Docker image, as far as running it needs them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tender_protocol::{Archive, Blob, Digest, limits};

use super::platform::{Platform, Processor};

pub(super) const MEDIA_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";
/// Where Docker writes the whole name of an image that it saves.
const NAME_ANNOTATION: &str = "io.containerd.image.name";

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
pub(super) struct Manifest {
    #[serde(default)]
    pub(super) manifests: Vec<Descriptor>,
    pub(super) config: Option<Descriptor>,
    #[serde(default)]
    pub(super) layers: Vec<Descriptor>,
}

/// A reference to a manifest, a configuration or a layer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    pub(super) size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

/// An image's configuration.
#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(flatten)]
    pub(super) platform: Platform,
    pub(super) config: Option<Defaults>,
    #[serde(default)]
    pub(super) rootfs: RootFs,
}

/// The digests of an image's layers, as they are before compression.
#[derive(Default, Deserialize)]
pub(super) struct RootFs {
    #[serde(default)]
    pub(super) diff_ids: Vec<String>,
}

/// How the image is to be run. Docker writes `null` for what is absent.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Defaults {
    pub(crate) entrypoint: Option<Vec<String>>,
    pub(crate) cmd: Option<Vec<String>>,
    pub(crate) env: Option<Vec<String>>,
    pub(crate) working_dir: Option<String>,
    pub(crate) stop_signal: Option<String>,
    /// The directories that it expects to be able to write to.
    pub(crate) volumes: Option<BTreeMap<String, serde_json::Value>>,
}

pub(super) fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).context("one of its documents is damaged")
}

/// Narrows the entries of a layout down to those of one image, which has the tag `latest` if there are several and no
/// `tag` is given. That may also be the last part of an image's repository, as for a file that holds `web` and `db`.
///
/// `names` gives an entry's names, each a tag or a whole reference.
pub(super) fn with_tag<T>(
    mut entries: Vec<T>,
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<Vec<T>> {
    let listed = |entries: &[T]| {
        BTreeSet::from_iter(entries.iter().map(|entry| names(entry).join(" or ")).filter(|it| !it.is_empty()))
    };
    let joined = |names: BTreeSet<String>| Vec::from_iter(names).join(", ");
    let all = listed(&entries);
    if let Some(tag) = tag.or((all.len() > 1).then_some("latest")) {
        let has_part = |entry: &T, place| {
            names(entry).iter().any(|name| name.rsplit([':', '/']).nth(place) == Some(tag))
        };
        let place = usize::from(!entries.iter().any(|entry| has_part(entry, 0)));
        entries.retain(|entry| has_part(entry, place));
        ensure!(!entries.is_empty(), "it has no tag {tag}; it has: {}", joined(all));
    }
    let left = listed(&entries);
    ensure!(
        left.len() <= 1,
        "it has several matching images: {}; choose one by writing PATH:TAG, or PATH:NAME with the last part of its name",
        joined(left)
    );
    Ok(entries)
}

impl Manifest {
    /// The digest of the entry of an index that suits this machine best.
    pub(super) fn for_this_machine(&self) -> Result<Digest> {
        let own = Processor::own();
        let distance = |entry: &Descriptor| entry.platform.clone().unwrap_or_default().distance_from(&own);
        let suitable = self.manifests.iter().filter_map(|entry| Some((distance(entry)?, entry)));
        let (_, build) = suitable.min_by_key(|&(distance, _)| distance).with_context(|| {
            format!("it has no build for linux/{} that the agent's processor can run", own.architecture)
        })?;
        build.digest()
    }

    /// Narrows a layout's index down to one tag, or checks that there is only one.
    pub(super) fn with_tag(self, tag: Option<&str>) -> Result<Self> {
        Ok(Manifest { manifests: with_tag(self.manifests, tag, Descriptor::names)?, ..self })
    }

    pub(super) fn check_layer_count(count: usize) -> Result<()> {
        let most = limits::IMAGE_LAYERS;
        ensure!((1..=most).contains(&count), "it must have from 1 to {most} layers");
        Ok(())
    }
}

impl Descriptor {
    /// Describes a configuration or a layer of which no manifest tells.
    pub(super) fn of(Blob { digest, size }: Blob) -> Self {
        let media_type = "application/x.tar".into();
        Descriptor { media_type, digest: format!("sha256:{digest}"), size, platform: None, annotations: None }
    }

    pub(super) fn digest(&self) -> Result<Digest> {
        let hash = self.digest.strip_prefix("sha256:");
        Ok(hash.with_context(|| format!("the digest {:?} is not of SHA-256", self.digest))?.parse()?)
    }

    pub(super) fn layer_format(&self) -> Result<Archive> {
        Ok(match self.media_type.rsplit(['.', '+']).next() {
            Some("tar") => Archive::Tar,
            Some("gzip") => Archive::TarGzip,
            Some("zstd") => Archive::TarZstd,
            _ => bail!("a layer is of the unknown type {:?}", self.media_type),
        })
    }

    /// What an entry of a layout's index is called.
    fn names(&self) -> Vec<String> {
        let get = |key| self.annotations.as_ref()?.get(key).cloned();
        let (whole, tag) = (get(NAME_ANNOTATION), get(TAG_ANNOTATION));
        let is_new = |tag: &String| whole.as_ref().is_none_or(|whole| !whole.ends_with(tag));
        whole.clone().into_iter().chain(tag.filter(is_new)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tag_and_then_the_platform_choose_among_an_indexs_images() {
        let entry = |byte, tag, cpu| {
            json!({
                "digest": format!("sha256:{}", Digest([byte; 32])),
                "size": 1,
                "annotations": {TAG_ANNOTATION: tag},
                "platform": {"os": "linux", "architecture": cpu},
            })
        };
        let all = [
            entry(1, "v1", "vax"),
            entry(2, "v1", Processor::own().architecture),
            entry(3, "r.example/app:latest", Processor::own().architecture),
            entry(4, "old", "vax"),
        ];
        let choose = |entries: &[_], tag| {
            let index: Manifest = serde_json::from_value(json!({"manifests": entries})).unwrap();
            index
                .with_tag(tag)
                .and_then(|index| index.for_this_machine())
                .map(|digest| digest.0[0])
                .map_err(|error| error.to_string())
        };
        assert_eq!(
            [choose(&all, Some("v1")), choose(&all, None), choose(&all[..2], None)],
            [Ok(2), Ok(3), Ok(2)]
        );
        assert_eq!(
            choose(&all, Some("v2")).unwrap_err(),
            "it has no tag v2; it has: old, r.example/app:latest, v1"
        );
        assert!(choose(&all, Some("old")).unwrap_err().contains("no build for linux/"));
    }

    #[test]
    fn one_of_several_images_with_one_tag_is_chosen_by_its_name() {
        let choose = |tag| {
            let entries = vec!["team/web:latest", "db:latest", "db:old"];
            with_tag(entries, tag, |name| vec![(*name).into()]).map_err(|error| error.to_string())
        };
        assert_eq!(
            [Some("web"), Some("old")].map(|tag| choose(tag).unwrap()),
            [["team/web:latest"], ["db:old"]]
        );
        assert!(choose(None).unwrap_err().contains("several matching images: db:latest, team/web:latest"));
        assert!(choose(Some("db")).unwrap_err().contains("db:latest, db:old"));
    }
}

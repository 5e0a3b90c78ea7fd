//! The documents of an OCI or Docker image, as far as running it needs them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tender_protocol::{Archive, Digest};

pub(super) const MEDIA_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";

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
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    pub(super) size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

/// The system and the processor that an image is built for.
#[derive(Clone, Deserialize)]
pub(super) struct Platform {
    os: Option<String>,
    architecture: Option<String>,
}

/// An image's configuration.
#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(flatten)]
    pub(super) platform: Platform,
    pub(super) config: Option<Defaults>,
}

/// How the image is to be run. Docker writes `null` for what is absent.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Defaults {
    pub(crate) entrypoint: Option<Vec<String>>,
    pub(crate) cmd: Option<Vec<String>>,
    pub(crate) env: Option<Vec<String>>,
    pub(crate) working_dir: Option<String>,
}

impl Manifest {
    /// The digest of an index's first entry that can run here.
    pub(super) fn for_this_machine(&self) -> Result<Digest> {
        let suits =
            |entry: &&Descriptor| entry.platform.as_ref().is_none_or(|platform| platform.check().is_ok());
        let build = self.manifests.iter().find(suits);
        build.with_context(|| format!("it has no build for linux/{}", architecture()))?.digest()
    }

    /// Narrows a layout's index down to one tag, or checks that there is only one.
    pub(super) fn with_tag(mut self, tag: Option<&str>) -> Result<Self> {
        let mut tags: Vec<_> = self.manifests.iter().filter_map(Descriptor::tag).map(String::from).collect();
        tags.dedup();
        if let Some(tag) = tag.or((tags.len() > 1).then_some("latest")) {
            self.manifests.retain(|entry| entry.tag() == Some(tag));
            ensure!(!self.manifests.is_empty(), "it has no tag {tag}; it has: {}", tags.join(", "));
        }
        Ok(self)
    }
}

impl Descriptor {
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

    /// An entry's tag in a layout. Some tools write the whole reference there.
    fn tag(&self) -> Option<&str> {
        self.annotations.as_ref()?.get(TAG_ANNOTATION)?.rsplit(':').next()
    }
}

impl Platform {
    pub(super) fn check(&self) -> Result<()> {
        let own = architecture();
        let os = self.os.as_deref().filter(|os| !os.is_empty()).unwrap_or("linux");
        let cpu = self.architecture.as_deref().filter(|cpu| !cpu.is_empty()).unwrap_or(own);
        ensure!(os == "linux" && cpu == own, "it is for {os}/{cpu}, and the agent is linux/{own}");
        Ok(())
    }
}

/// This machine's architecture, by the name that images use.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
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
            entry(2, "v1", architecture()),
            entry(3, "r.example/app:latest", architecture()),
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
        assert_eq!(choose(&all, Some("v2")).unwrap_err(), "it has no tag v2; it has: v1, latest, old");
        assert!(choose(&all, Some("old")).unwrap_err().contains("no build for linux/"));
    }
}

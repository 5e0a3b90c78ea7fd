//! The templates that a service runs or may return to. This is its checkpoint, which a later release may read.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tender_sdk::Files;
use tender_sdk::client::SecretView;

use super::spec::Template;

/// The newest format of the checkpoint that this release reads, and the one that it writes.
const FORMAT: u32 = 1;

/// A template, with the number by which its replicas are named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Versions {
    format: u32,
    /// The highest number that a version has had.
    last_number: u32,
    /// The version that the service file describes.
    latest: Version,
    /// The last version that was rolled out in full, unless that is the latest.
    fallback: Option<Version>,
    standing: VersionState,
    /// The last request to retry, so that each is honoured once.
    retry: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) number: u32,
    pub(super) template: Template,
    /// How many replicas were running when this version was first applied.
    pub(super) predecessors: u32,
}

/// How the latest version has fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum VersionState {
    OnTrial,
    Proven,
    /// The version was rolled back for this cause, and the fallback runs in its place.
    Rejected(String),
}

impl Versions {
    /// Puts the file's template beside what an earlier scheduler has left.
    pub(super) fn apply(
        checkpoint: Option<&[u8]>,
        template: Template,
        retry: Option<u64>,
        running: u32,
    ) -> Result<Self> {
        let Some(old) = checkpoint.map(Self::decode).transpose()? else {
            let latest = Version { number: 1, template, predecessors: 0 };
            let standing = VersionState::OnTrial;
            return Ok(Versions { format: FORMAT, last_number: 1, latest, fallback: None, standing, retry });
        };
        Ok(old.updated(template, retry, running))
    }

    /// The versions once this template is the latest.
    fn updated(self, template: Template, retry: Option<u64>, running: u32) -> Self {
        let old = self;
        let is_retried =
            matches!(old.standing, VersionState::Rejected(_)) && retry.is_some() && retry != old.retry;
        if old.latest.template == template && !is_retried {
            return Versions { retry, ..old };
        }
        let mut fallback = if old.standing == VersionState::Proven { Some(old.latest) } else { old.fallback };
        let proven = fallback.take_if(|proven| proven.template == template);
        let standing = if proven.is_some() { VersionState::Proven } else { VersionState::OnTrial };
        let latest =
            proven.unwrap_or(Version { number: old.last_number + 1, template, predecessors: running });
        let last_number = old.last_number.max(latest.number);
        Versions { format: FORMAT, last_number, latest, fallback, standing, retry }
    }

    /// Makes a new version if a secret of the latest has another value now, and says whether it has.
    pub(super) fn follow_secrets(&mut self, secrets: &[SecretView], running: u32) -> bool {
        let mut template = self.latest.template.clone();
        let has_changed = template.follow_secrets(secrets);
        if has_changed {
            *self = self.clone().updated(template, self.retry, running);
        }
        has_changed
    }

    pub(super) fn has_secrets(&self) -> bool {
        !self.latest.template.secrets.is_empty()
    }

    fn decode(checkpoint: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let unreadable = "the service has a checkpoint that is not from `tender service`; kill it, and apply the file again";
        let Header { format } = serde_json::from_slice(checkpoint).context(unreadable)?;
        ensure!(
            format <= FORMAT,
            "the service's checkpoint has format {format}, from a newer release; apply the file with that"
        );
        serde_json::from_slice(checkpoint).context(unreadable)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its maps have text for keys")
    }

    /// What new replicas are made from.
    pub(super) fn target(&self) -> &Version {
        match (&self.standing, &self.fallback) {
            (VersionState::Rejected(_), Some(fallback)) => fallback,
            _ => &self.latest,
        }
    }

    pub(super) fn get(&self, number: u32) -> Option<&Version> {
        self.fallback.iter().chain([&self.latest]).find(|version| version.number == number)
    }

    pub(super) fn state(&self) -> &VersionState {
        &self.standing
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.fallback.is_some()
    }

    /// The uploaded files that the masters must keep, for the latest version and for a rollback.
    pub(super) fn files(&self) -> impl Iterator<Item = &Files> {
        self.fallback.iter().chain([&self.latest]).flat_map(|version| &version.template.files)
    }

    /// Records that the latest version has been rolled out in full.
    pub(super) fn prove(&mut self) {
        self.standing = VersionState::Proven;
        self.fallback = None;
    }

    /// Rolls the latest version back. There must be a fallback.
    pub(super) fn reject(&mut self, cause: &str) {
        self.standing = VersionState::Rejected(format!("v{} was rolled back: {cause}", self.latest.number));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const EVERY_KEY: &str = "name = 'a'
        image = 'r.x/i:1'
        command = ['p']
        env = { K = 'v' }
        fetch = ['http://h/a.tar#extract']
        resources = 'cpus:0.5;x:1;ports:[1-2]'
        constraints = ['rack=a']
        volumes = [{ name = 'v', size = 1 }]
        health = { http = '/' }";

    fn first() -> Versions {
        let mut template = crate::file::parse(EVERY_KEY, "".as_ref()).unwrap().0.template;
        let file = json!({"path": "f", "blob": {"digest": vec![7; 32], "size": 1}, "executable": true});
        template.files.push(serde_json::from_value(json!({"name": "f", "contents": [file]})).unwrap());
        Versions::apply(None, template, Some(1), 0).unwrap()
    }

    fn apply(old: &Versions, program: &str, retry: Option<u64>) -> Versions {
        let template = Template { command: vec![program.into()], ..old.latest.template.clone() };
        Versions::apply(Some(&old.encode()), template, retry, 2).unwrap()
    }

    #[test]
    fn the_stored_format_is_unchanged_and_a_newer_one_is_refused() {
        let mut proven = first();
        proven.prove();
        let mut versions = apply(&proven, "bad", None);
        versions.reject("why");
        let encoded = String::from_utf8(versions.encode()).unwrap();
        assert_eq!(encoded + "\n", include_str!("../golden/service-2.json"));
        assert_eq!(Versions::decode(include_bytes!("../golden/service-1.json")).unwrap(), versions);
        let newer = Versions::decode(br#"{"format": 2}"#).unwrap_err();
        assert!(newer.to_string().contains("newer release"));
    }

    /// JSON spells out the names that the wire only numbers, so renaming one would break stored checkpoints.
    #[test]
    fn every_name_that_a_checkpoint_can_hold_is_still_read() {
        let stored: Value = serde_json::from_str(include_str!("../golden/service-2.json")).unwrap();
        let try_each = |place: &str, values: Value| {
            for value in values.as_array().unwrap() {
                let mut changed = stored.clone();
                *changed.pointer_mut(place).unwrap() = value.clone();
                let read = Versions::decode(changed.to_string().as_bytes()).unwrap();
                assert_eq!(serde_json::to_value(read).unwrap(), changed);
            }
        };
        try_each("/standing", json!(["OnTrial", "Proven"]));
        for (place, values) in [
            ("image/login", json!([{"user": "u", "password": "p"}])),
            ("remote_files/0/archive", json!(["Zip", "TarGzip", "TarBzip2", "TarXz", "TarZstd"])),
            ("resources/quantities/0", json!([["Mem", 1000], ["Disk", 1000], ["Gpus", 1000]])),
            ("constraints/0", json!([{"IsNot": ["a", ["b"]]}, {"Has": "a"}, {"Lacks": "a"}])),
            (
                "health/probe",
                json!([{"Command": ["p"]}, {"Tcp": {"Number": 1}}, {"Https": [{"Own": 0}, "/"]}]),
            ),
        ] {
            try_each(&format!("/latest/template/{place}"), values);
        }
    }

    #[test]
    fn a_rejected_template_is_tried_again_only_on_request() {
        let mut good = apply(&first(), "good", None);
        good.prove();
        let number = good.target().number;
        let mut bad = apply(&apply(&good, "skipped", None), "bad", None);
        assert_eq!(bad.target().number, number + 2);
        bad.reject("it crashed");
        assert_eq!((bad.target(), &apply(&bad, "bad", None)), (good.target(), &bad));

        let mut retried = apply(&bad, "bad", Some(7));
        assert_eq!((retried.target().number, retried.state()), (number + 3, &VersionState::OnTrial));
        retried.reject("it crashed");
        assert_eq!(apply(&retried, "bad", Some(7)), retried);
        let back = apply(&retried, "good", None);
        assert_eq!((back.target(), back.state()), (good.target(), &VersionState::Proven));
    }
}

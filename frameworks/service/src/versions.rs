//! The templates that a service runs or may return to. This is its checkpoint, which a later release may read.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tender_sdk::Files;
use tender_sdk::client::SecretView;

use super::spec::Template;

/// The newest format of the checkpoint that this release reads, and the one that it writes.
const FORMAT: u32 = 1;

/// The versions of a service, and how the latest has fared.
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
    /// The file that was rolled back, once `latest` is a version that gives its fallback newer secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set_aside: Option<RejectedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RejectedFile {
    template: Template,
    cause: String,
}

/// A template, with the number by which its replicas are named.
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
        let Some(mut old) = checkpoint.map(Self::decode).transpose()? else {
            let latest = Version { number: 1, template, predecessors: 0 };
            let standing = VersionState::OnTrial;
            return Ok(Versions {
                format: FORMAT,
                last_number: 1,
                latest,
                fallback: None,
                standing,
                retry,
                set_aside: None,
            });
        };
        let versions = old.fallback.iter_mut().chain([&mut old.latest]).map(|version| &mut version.template);
        for kept in versions.chain(old.set_aside.as_mut().map(|file| &mut file.template)) {
            kept.renew_login(&template);
        }
        let is_rejected = old.rejected_file().is_some_and(|file| file.template.is_of_same_file(&template));
        if is_rejected && (retry.is_none() || retry == old.retry) {
            return Ok(Versions { retry, ..old });
        }
        Ok(Versions { set_aside: None, ..old.updated(template, retry, running) })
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
        Versions { format: FORMAT, last_number, latest, fallback, standing, retry, set_aside: old.set_aside }
    }

    /// The service file, if it has been rolled back for more than the values of its secrets.
    fn rejected_file(&self) -> Option<RejectedFile> {
        match (&self.standing, &self.fallback) {
            (VersionState::Rejected(cause), Some(good))
                if !good.template.is_of_same_file(&self.latest.template) =>
            {
                Some(RejectedFile { template: self.latest.template.clone(), cause: cause.clone() })
            }
            _ => self.set_aside.clone(),
        }
    }

    /// Makes a new version if a secret has another value now, and says whether it has. That brings back no file
    /// that was rolled back.
    pub(super) fn follow_secrets(&mut self, secrets: &[SecretView], running: u32) -> bool {
        let set_aside = self.rejected_file();
        let is_latest_rejected = set_aside.is_some() && self.set_aside.is_none();
        let mut template = if is_latest_rejected { self.target() } else { &self.latest }.template.clone();
        let has_changed = template.follow_secrets(secrets);
        if has_changed {
            *self = Versions { set_aside, ..self.clone().updated(template, self.retry, running) };
        }
        has_changed
    }

    pub(super) fn has_secrets(&self) -> bool {
        self.fallback.iter().chain([&self.latest]).any(|version| !version.template.secrets.is_empty())
    }

    /// Why the service runs another version than its file and its secrets describe, if it does.
    pub(super) fn rollback(&self) -> Option<&str> {
        match &self.standing {
            VersionState::Rejected(cause) => Some(cause),
            _ => self.set_aside.as_ref().map(|file| file.cause.as_str()),
        }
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
            "the service's checkpoint has format {format}, from a newer release; apply the file with that release of `tender`"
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
    fn a_new_secret_goes_to_the_version_that_serves_and_revives_no_rejected_file() {
        let revision = |revision| {
            let view = json!({"name": "KEY", "user": "u", "revision": revision, "changed": 0});
            [serde_json::from_value::<SecretView>(view).unwrap()]
        };
        let mut good = first();
        good.latest.template.secrets.push("KEY".parse::<tender_sdk::SecretName>().unwrap().into());
        good.follow_secrets(&revision(1), 1);
        good.prove();
        let mut versions = apply(&good, "bad", None);
        versions.reject("it crashed");

        assert!(versions.follow_secrets(&revision(2), 1));
        versions.prove();
        let serving = &versions.target().template;
        assert_eq!((serving.command[0].as_str(), serving.secrets[0].revision), ("p", Some(2)));
        assert!(versions.rollback().unwrap().contains("it crashed"));
        assert_eq!(apply(&versions, "bad", None), versions);
        let retried = apply(&versions, "bad", Some(7));
        assert_eq!((retried.target().template.command[0].as_str(), retried.rollback()), ("bad", None));
        assert_eq!(apply(&versions, "p", None).rollback(), None);
    }

    #[test]
    fn a_new_login_makes_no_version_and_serves_a_rollback_too() {
        let login = |password| serde_json::from_value(json!({"user": "u", "password": password})).unwrap();
        let log_in = |old: &Versions, password| {
            let mut template = old.latest.template.clone();
            template.image.as_mut().unwrap().login = login(password);
            Versions::apply(Some(&old.encode()), template, None, 1).unwrap()
        };
        let mut good = log_in(&first(), "monday");
        good.prove();
        let mut bad = apply(&good, "bad", None);
        bad.reject("it crashed");
        for old in [good, bad] {
            let renewed = log_in(&old, "tuesday");
            assert_eq!((renewed.target().number, renewed.state()), (1, old.state()));
            assert_eq!(renewed.target().template.image.as_ref().unwrap().login, login("tuesday"));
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

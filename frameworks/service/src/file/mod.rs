//! Reading a service file.
//!
//! `tables` is its TOML, this module checks that and fills in the defaults, and `errors` finds the line of what is wrong.

mod errors;
mod tables;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_framework_base::images::{self, ImageSpec};
use tender_sdk::text::Text;
use tender_sdk::{
    Amount, Command, FileName, FrameworkId, HealthCheck, ImageName, Kind, Name, Port, Resources, VolumeId,
    limits, program,
};

use super::spec::{RolloutPolicy, ServiceSpec, Template, VolumeMount};
use errors::{KeyError, at, require};
use tables::{DurationText, HealthTable, ServiceFile, VolumeTable};

const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_REPLICAS: u32 = 10_000;
const MAX_VOLUMES: usize = 16;
const DEFAULT_RESOURCES: &str = "cpus:1;mem:128";
/// The default of `grace`.
const GRACE: Duration = Duration::from_secs(5);
/// The default delay before a replica with ports is stopped: long enough for a client that reads the addresses every
/// second.
const STOP_DELAY: Duration = Duration::from_secs(2);
/// The default of `update.settle`.
const SETTLE: Duration = Duration::from_secs(2);
/// The default of `update.timeout`.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(300);

/// Reads a service file, and also gives the files that are to be uploaded.
pub fn read(path: &Path) -> Result<(ServiceSpec, Vec<PathBuf>)> {
    let about = || format!("cannot use the service file {}", path.display());
    let text = program::read_text(path, MAX_FILE_BYTES).with_context(about)?;
    parse(&text, path.parent().unwrap_or(path)).with_context(about)
}

/// Reads a service that may name no file of this machine, as one that comes over HTTP.
pub fn parse_self_contained(text: &str) -> Result<ServiceSpec> {
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "a service file can have at most {MAX_FILE_BYTES} bytes");
    parse_tables(text)?.check_self_contained().map_err(|error| error.explain(text))?;
    Ok(parse(text, Path::new(""))?.0)
}

fn parse_tables(text: &str) -> Result<ServiceFile> {
    toml::from_str(text).map_err(|error| errors::explain_syntax_error(text, &error))
}

/// Parses a service file whose paths are relative to `dir`, and also gives the files that are to be uploaded.
pub(super) fn parse(text: &str, dir: &Path) -> Result<(ServiceSpec, Vec<PathBuf>)> {
    let file = parse_tables(text)?;
    let check = || Ok((file.service(dir)?, file.paths(dir)?));
    check().map_err(|error: KeyError| error.explain(text))
}

fn duration_or(given: Option<&DurationText>, default: Duration) -> Duration {
    given.map_or(default, |Text(duration)| duration.0)
}

impl ServiceFile {
    /// Refuses every key that would read a file of this machine.
    fn check_self_contained(&self) -> Result<(), KeyError> {
        // The image is parsed as it is written, so that a relative path is not taken to be in this directory.
        if let Some(Text(image)) = &self.image {
            image.parse::<ImageName>().map_err(at("image"))?;
        }
        require(self.files.is_empty(), "files", "no files can be shipped over HTTP; use `fetch`")?;
        require(
            self.registry_auth.is_none(),
            "registry_auth",
            "no file can be read over HTTP; use `registry_secret`",
        )
    }

    fn service(&self, dir: &Path) -> Result<ServiceSpec, KeyError> {
        let first_part = self.name.0.as_str().split('.').next();
        let is_an_id = first_part.is_some_and(|part| part.parse::<FrameworkId>().is_ok());
        require(!is_an_id, "name", "it looks like an id; choose another name")?;
        let spread = self.spread.as_ref().map_or("agent", |spread| spread.0.as_str());
        let spread = match spread.to_lowercase().as_str() {
            "none" => None,
            "agent" | "host" => Some("name"),
            _ => Some(spread),
        };
        let rollout = self.rollout()?;
        Ok(ServiceSpec {
            name: self.name.0.clone(),
            user: self.user.clone().map(|user| user.0),
            pool: self.pool.clone().map(|pool| pool.0),
            priority: self.priority.as_ref().map(|priority| priority.0).unwrap_or_default(),
            spread: spread.map(str::parse::<Name>).transpose().map_err(at("spread"))?,
            template: self.template(dir, rollout)?,
            rollout,
            retry: None,
        })
    }

    fn rollout(&self) -> Result<RolloutPolicy, KeyError> {
        let count = self.count.unwrap_or(1);
        let update = &self.update;
        require(count <= MAX_REPLICAS, "count", format!("it can be at most {MAX_REPLICAS}"))?;
        let parallel = update.parallel.unwrap_or((count / 4).max(1));
        require(parallel > 0, "update.parallel", "it must be at least 1")?;
        let min_healthy = update.min_healthy.unwrap_or(count.saturating_sub(parallel));
        require(min_healthy <= count, "update.min_healthy", format!("it is above the count of {count}"))?;
        let settle = duration_or(update.settle.as_ref(), SETTLE).min(limits::LONGEST_WAIT);
        let timeout = duration_or(update.timeout.as_ref(), UPDATE_TIMEOUT).min(limits::LONGEST_WAIT);
        let key = if update.timeout.is_some() { "update.timeout" } else { "update.settle" };
        require(timeout > settle, key, "the update's timeout must be longer than a replica takes to settle")?;
        Ok(RolloutPolicy { count, min_healthy, parallel, settle, timeout })
    }

    fn template(&self, dir: &Path, rollout: RolloutPolicy) -> Result<Template, KeyError> {
        let resources = self.resources()?;
        let ports = resources.get(&Kind::Ports).milli() / 1000;
        let default_stop_delay = if ports > 0 { STOP_DELAY } else { Duration::ZERO };
        let template = Template {
            command: self.command.clone().map(|words| words.0).unwrap_or_default(),
            image: self.image(dir)?,
            env: self.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            secrets: self.secrets.iter().map(|name| name.0.clone().into()).collect(),
            files: Vec::new(),
            remote_files: self.fetch.iter().map(|file| file.0.clone()).collect(),
            constraints: self.constraints.iter().map(|constraint| constraint.0.clone()).collect(),
            volumes: self.volumes(rollout)?,
            health: self.health.as_ref().map(|health| health.check(ports)).transpose()?,
            grace: duration_or(self.grace.as_ref(), GRACE),
            stop_delay: duration_or(self.stop_delay.as_ref(), default_stop_delay),
            resources,
        };
        let has_program = template.image.is_some() || !template.command.is_empty();
        require(has_program, "command", "a service needs a command or an image")?;
        check_each_key(&template)?;
        Ok(template)
    }

    fn resources(&self) -> Result<Resources, KeyError> {
        let default = || DEFAULT_RESOURCES.parse().expect("those are resources");
        let resources: Resources = self.resources.clone().map_or_else(default, |given| given.0);
        require(!resources.is_empty(), "resources", "a replica must ask for some resource")?;
        let Some(ports) = self.ports else { return Ok(resources) };
        let has_ports = resources.get(&Kind::Ports) != Amount::ZERO;
        require(!has_ports, "ports", "`resources` has ports too; give them once")?;
        Ok(resources.with(Kind::Ports, Amount::whole(ports.into())))
    }

    fn image(&self, dir: &Path) -> Result<Option<ImageSpec>, KeyError> {
        let Some(Text(name)) = &self.image else {
            require(self.entrypoint.is_none(), "entrypoint", "it needs `image`")?;
            require(self.binds.is_empty(), "binds", "it needs `image`")?;
            require(self.registry_auth.is_none(), "registry_auth", "it needs `image`")?;
            require(self.registry_secret.is_none(), "registry_secret", "it needs `image`")?;
            return Ok(None);
        };
        let name = images::parse_name(name, dir).map_err(at("image"))?;
        let logins = self.registry_auth.as_ref().map(|path| dir.join(path));
        let login = images::read_login(&name, logins.as_deref()).map_err(at("registry_auth"))?;
        let login_secret = self.registry_secret.clone().map(|name| name.0);
        require(
            login.is_none() || login_secret.is_none(),
            "registry_secret",
            "give either `registry_secret` or `registry_auth`, not both",
        )?;
        let binds = self.binds.iter().map(|bind| bind.0.clone()).collect();
        Ok(Some(ImageSpec {
            name,
            login,
            uses_entrypoint: self.entrypoint.unwrap_or(true),
            login_secret,
            binds,
        }))
    }

    fn volumes(&self, rollout: RolloutPolicy) -> Result<Vec<VolumeMount>, KeyError> {
        require(self.volumes.len() <= MAX_VOLUMES, "volumes", format!("there can be at most {MAX_VOLUMES}"))?;
        require(
            self.volumes.is_empty() || rollout.min_healthy < rollout.count.max(1),
            "update.min_healthy",
            "it must be below `count`, because a replica with a volume must stop before its replacement starts",
        )?;
        let mut mounts: Vec<VolumeMount> = Vec::new();
        for (index, VolumeTable { name: Text(name), path, size }) in self.volumes.iter().enumerate() {
            let key = |key| format!("volumes.{index}.{key}");
            let size = size.as_ref().map(|size| Kind::Disk.parse_amount(&size.0));
            let size = size.transpose().map_err(at(key("size")))?;
            require(size != Some(Amount::ZERO), key("size"), "it must be above zero")?;
            require(
                size.is_some() || rollout.count <= 1,
                key("name"),
                "replicas cannot share a volume; give a `size`, and each replica gets its own",
            )?;
            require(mounts.iter().all(|other| other.name != *name), key("name"), "it is given twice")?;
            let path = path.clone().unwrap_or_else(|| name.to_string());
            let mount = VolumeMount { name: name.clone(), path, size };
            mount.name_for(MAX_REPLICAS).parse::<FileName>().map_err(at(key("name")))?;
            mounts.push(mount);
        }
        Ok(mounts)
    }

    /// The files to upload, each of which must exist and have a name of its own.
    fn paths(&self, dir: &Path) -> Result<Vec<PathBuf>, KeyError> {
        let paths: Vec<_> = self.files.iter().map(|path| dir.join(path)).collect();
        require(paths.len() <= limits::FILES_PER_TASK, "files", "there are too many; ship an archive")?;
        for (index, path) in paths.iter().enumerate() {
            let key = format!("files.{index}");
            path.metadata().map_err(program::about("cannot read", path)).map_err(at(&key))?;
            let is_new = paths[..index].iter().all(|other| other.file_name() != path.file_name());
            require(
                is_new,
                key,
                "another file has the same name, and both would be at the top of the sandbox",
            )?;
        }
        Ok(paths)
    }
}

/// Checks a template by the SDK's rules for a task. Giving the SDK one part at a time tells which key breaks them.
fn check_each_key(template: &Template) -> Result<(), KeyError> {
    let check = |command: Command, key: &str| command.check(&template.resources).map_err(at(key));
    let any = || Command::new("any");
    check(any().grace(template.grace), "grace")?;
    check(any().stop_delay(template.stop_delay), "stop_delay")?;
    for (name, value) in &template.env {
        check(any().env(name, value), &format!("env.{name}"))?;
    }
    check(template.secrets.iter().cloned().fold(any(), Command::secret), "secrets")?;
    check(template.remote_files.iter().cloned().fold(any(), Command::fetch), "fetch")?;
    check(template.command(0, &[]), "command")?;
    // The volumes may not exist yet, and for the check any distinct ids will do.
    let placeholder = |number| format!("vol-{number}").parse().expect("that is a volume id");
    let volumes: Vec<VolumeId> = (0..template.volumes.len()).map(placeholder).collect();
    let shape = template.shape(&volumes);
    template.command(0, &volumes).check(&shape).map_err(at("volumes"))?;
    template.demand(1, shape).check().map_err(at("constraints"))
}

impl HealthTable {
    /// The health check of a replica that has so many ports.
    fn check(&self, ports: u64) -> Result<HealthCheck, KeyError> {
        let port = self.port(ports)?;
        let mut check = match (&self.http, self.tcp.unwrap_or(false), &self.command) {
            (Some(path), false, None) => HealthCheck::http(port, path.trim()),
            (None, true, None) => HealthCheck::tcp(port),
            (None, false, Some(words)) if self.port.is_none() => HealthCheck::command(&words.0),
            (None, false, Some(_)) => return Err(at("health.port")("it needs `http` or `tcp`")),
            _ => {
                let why = "give exactly one of http = \"/PATH\", tcp = true and command = [...]";
                return Err(at("health")(why));
            }
        };
        check.check(ports).map_err(at("health"))?;
        let setters: [(_, _, fn(_, _) -> _); 4] = [
            ("health.delay", &self.delay, HealthCheck::delay),
            ("health.interval", &self.interval, HealthCheck::interval),
            ("health.timeout", &self.timeout, HealthCheck::timeout),
            ("health.grace", &self.grace, HealthCheck::grace),
        ];
        for (key, given, set) in setters {
            if let Some(Text(duration)) = given {
                check = set(check, duration.0);
                check.check(ports).map_err(at(key))?;
            }
        }
        if let Some(failures) = self.failures {
            check = check.failures(failures);
        }
        Ok(check)
    }

    /// The port to check: one of the replica's own, as in `PORT1`, or a number.
    fn port(&self, ports: u64) -> Result<Port, KeyError> {
        let text = self.port.as_ref().map_or("PORT0".into(), |port| port.0.trim().to_uppercase());
        let own = text.trim_start_matches('$').strip_prefix("PORT");
        match (own.map(str::parse), text.parse::<u16>()) {
            (Some(Ok(index)), _) => Ok(Port::Own(index)),
            (None, Ok(number)) if u64::from(number) >= ports.max(1) => Ok(Port::Number(number)),
            _ => Err(at("health.port")(
                "name one of the replica's own ports, as in \"PORT1\", or give a port's number, as in 8080",
            )),
        }
    }
}

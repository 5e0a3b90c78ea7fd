//! Reading a service file.

mod places;
mod tables;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_framework_base::images::{self, Wanted};
use tender_sdk::text::Text;
use tender_sdk::{Amount, Command, HealthCheck, ImageName, Kind, Name, Port, Resources, VolumeId, limits};
use tender_sys::files;

use super::spec::{ServiceSpec, Template, Terms, VolumeUse};
use places::{Flaw, at, require};
use tables::{HealthTable, Length, ServiceFile, VolumeTable};

const LARGEST_FILE: u64 = 256 << 10;
const MOST_COPIES: u32 = 10_000;
const MOST_VOLUMES: usize = 16;
const DEFAULT_RESOURCES: &str = "cpus:1;mem:128";
const GRACE: Duration = Duration::from_secs(5);
/// For copies with ports: long enough for a client that reads the addresses every second.
const STOP_DELAY: Duration = Duration::from_secs(2);
const SETTLE: Duration = Duration::from_secs(2);
const UPDATE_TIMEOUT: Duration = Duration::from_secs(300);

/// Reads a service file, and also gives the files that are to be shipped.
pub fn read(path: &Path) -> Result<(ServiceSpec, Vec<PathBuf>)> {
    let about = || format!("cannot use the service file {}", path.display());
    let text = files::read_text(path, LARGEST_FILE).with_context(about)?;

    parse(&text, path.parent().unwrap_or(path)).with_context(about)
}

/// Reads a service that may name no file of this machine, as one that comes over HTTP.
pub fn parse_self_contained(text: &str) -> Result<ServiceSpec> {
    ensure!(text.len() as u64 <= LARGEST_FILE, "a service file can have at most {LARGEST_FILE} bytes");
    tables_of(text)?.check_self_contained().map_err(|flaw| flaw.explain(text))?;
    Ok(parse(text, Path::new(""))?.0)
}

fn tables_of(text: &str) -> Result<ServiceFile> {
    toml::from_str(text).map_err(|error| places::explain_error(text, &error))
}

/// Paths are relative to `folder`.
pub(super) fn parse(text: &str, folder: &Path) -> Result<(ServiceSpec, Vec<PathBuf>)> {
    let file = tables_of(text)?;
    let check = || Ok((file.service(folder)?, file.paths(folder)?));
    check().map_err(|flaw: Flaw| flaw.explain(text))
}

fn length(given: Option<&Length>, default: Duration) -> Duration {
    given.map_or(default, |length| *length.0)
}

impl ServiceFile {
    fn check_self_contained(&self) -> Result<(), Flaw> {
        // As it is written, so that a relative path is not taken to be in this folder.
        self.image
            .iter()
            .try_for_each(|image| image.0.parse::<ImageName>().map(drop))
            .map_err(at("image"))?;
        require(self.files.is_empty(), "files", "no files can be shipped over HTTP; use `fetch`")?;
        require(
            self.registry_auth.is_none(),
            "registry_auth",
            "over HTTP, only the agents' logins can be used",
        )
    }

    fn service(&self, folder: &Path) -> Result<ServiceSpec, Flaw> {
        let is_an_id = self
            .name
            .0
            .as_str()
            .split('.')
            .next()
            .is_some_and(|it| it.parse::<tender_sdk::FrameworkId>().is_ok());
        require(!is_an_id, "name", "it would be taken for an id; choose another")?;
        let spread = self.spread.as_ref().map_or("agent", |spread| spread.0.as_str());
        let spread = match spread.to_lowercase().as_str() {
            "none" => None,
            "agent" | "host" => Some("name"),
            _ => Some(spread),
        };
        let terms = self.terms()?;
        Ok(ServiceSpec {
            name: self.name.0.clone(),
            user: self.user.clone().map(|user| user.0),
            pool: self.pool.clone().map(|pool| pool.0),
            priority: self.priority.as_ref().map(|priority| priority.0).unwrap_or_default(),
            spread: spread.map(str::parse::<Name>).transpose().map_err(at("spread"))?,
            template: self.template(folder, terms)?,
            terms,
            retry: None,
        })
    }

    fn terms(&self) -> Result<Terms, Flaw> {
        let (count, update) = (self.count.unwrap_or(1), &self.update);
        require(count <= MOST_COPIES, "count", format!("it can be at most {MOST_COPIES}"))?;
        let parallel = update.parallel.unwrap_or((count / 4).max(1));
        require(parallel > 0, "update.parallel", "it must be at least 1")?;
        let min_healthy = update.min_healthy.unwrap_or(count.saturating_sub(parallel));
        require(min_healthy <= count, "update.min_healthy", format!("it is above the count of {count}"))?;
        let settle = length(update.settle.as_ref(), SETTLE).min(limits::LONGEST_WAIT);
        let timeout = length(update.timeout.as_ref(), UPDATE_TIMEOUT).min(limits::LONGEST_WAIT);
        let key = if update.timeout.is_some() { "update.timeout" } else { "update.settle" };
        require(timeout > settle, key, "the update's timeout must be longer than a copy takes to settle")?;
        Ok(Terms { count, min_healthy, parallel, settle, timeout })
    }

    fn template(&self, folder: &Path, terms: Terms) -> Result<Template, Flaw> {
        let resources = self.resources()?;
        let ports = resources.get(&Kind::Ports).milli() / 1000;
        let template = Template {
            command: self.command.clone().map(|words| words.0).unwrap_or_default(),
            image: self.image(folder)?,
            env: self.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            files: Vec::new(),
            remote_files: self.fetch.iter().map(|file| file.0.clone()).collect(),
            constraints: self.constraints.iter().map(|constraint| constraint.0.clone()).collect(),
            volumes: self.volumes(terms)?,
            health: self.health.as_ref().map(|health| health.check(ports)).transpose()?,
            grace: length(self.grace.as_ref(), GRACE),
            stop_delay: length(self.stop_delay.as_ref(), if ports > 0 { STOP_DELAY } else { Duration::ZERO }),
            resources,
        };
        require(
            template.image.is_some() || !template.command.is_empty(),
            "command",
            "a service needs a command or an image",
        )?;
        check_each_key(&template)?;
        Ok(template)
    }

    fn resources(&self) -> Result<Resources, Flaw> {
        let default = || DEFAULT_RESOURCES.parse().expect("those are resources");
        let resources: Resources = self.resources.clone().map_or_else(default, |given| given.0);
        require(!resources.is_empty(), "resources", "a copy must ask for some resource")?;
        let Some(ports) = self.ports else { return Ok(resources) };
        require(
            resources.get(&Kind::Ports) == Amount::ZERO,
            "ports",
            "`resources` has ports too; give them once",
        )?;
        Ok(resources.with(Kind::Ports, Amount::whole(ports.into())))
    }

    fn image(&self, folder: &Path) -> Result<Option<Wanted>, Flaw> {
        let Some(Text(name)) = &self.image else {
            require(self.entrypoint.is_none(), "entrypoint", "it goes with `image`")?;
            return require(self.registry_auth.is_none(), "registry_auth", "it goes with `image`")
                .map(|()| None);
        };
        let name = images::name(name, folder).map_err(at("image"))?;
        let logins = self.registry_auth.as_ref().map(|path| folder.join(path));
        Wanted::new(&name, logins.as_deref(), self.entrypoint.unwrap_or(true))
            .map(Some)
            .map_err(at("registry_auth"))
    }

    fn volumes(&self, terms: Terms) -> Result<Vec<VolumeUse>, Flaw> {
        require(
            self.volumes.len() <= MOST_VOLUMES,
            "volumes",
            format!("there can be at most {MOST_VOLUMES}"),
        )?;
        require(
            self.volumes.is_empty() || terms.min_healthy < terms.count.max(1),
            "update.min_healthy",
            "a copy with a volume must stop before its successor starts, so it must be below the count",
        )?;
        let mut uses: Vec<VolumeUse> = Vec::new();
        for (index, VolumeTable { name: Text(name), path, size }) in self.volumes.iter().enumerate() {
            let key = |key| format!("volumes.{index}.{key}");
            let size = size
                .as_ref()
                .map(|size| Kind::Disk.parse_amount(&size.0))
                .transpose()
                .map_err(at(key("size")))?;
            require(size != Some(Amount::ZERO), key("size"), "it must be above zero")?;
            require(
                size.is_some() || terms.count <= 1,
                key("name"),
                "copies cannot share a volume; with a `size`, each gets its own",
            )?;
            require(uses.iter().all(|other| other.name != *name), key("name"), "it is given twice")?;
            uses.push(VolumeUse {
                name: name.clone(),
                path: path.clone().unwrap_or_else(|| name.to_string()),
                size,
            });
            uses[index].name_for(MOST_COPIES).parse::<tender_sdk::FileName>().map_err(at(key("name")))?;
        }
        Ok(uses)
    }

    fn paths(&self, folder: &Path) -> Result<Vec<PathBuf>, Flaw> {
        let paths: Vec<_> = self.files.iter().map(|path| folder.join(path)).collect();
        require(paths.len() <= limits::FILES_PER_TASK, "files", "there are too many; ship an archive")?;
        for (index, path) in paths.iter().enumerate() {
            let key = format!("files.{index}");
            path.metadata().map_err(files::about("cannot read", path)).map_err(at(&key))?;
            let is_new = paths[..index].iter().all(|other| other.file_name() != path.file_name());
            require(is_new, key, "another has the same name, and both would be at the top of the sandbox")?;
        }
        Ok(paths)
    }
}

/// The SDK has the rules for a task. Giving it one part at a time tells which key breaks them.
fn check_each_key(template: &Template) -> Result<(), Flaw> {
    let check = |command: Command, key: &str| command.check(&template.resources).map_err(at(key));
    let any = || Command::new("any");
    check(any().grace(template.grace), "grace")?;
    check(any().stop_delay(template.stop_delay), "stop_delay")?;
    template
        .env
        .iter()
        .try_for_each(|(name, value)| check(any().env(name, value), &format!("env.{name}")))?;
    check(template.remote_files.iter().cloned().fold(any(), Command::fetch), "fetch")?;
    check(template.command(0, &[]).map_err(at("image"))?, "command")?;
    let volumes: Vec<_> = (0..template.volumes.len() as u64).map(VolumeId).collect();
    template
        .command(0, &volumes)
        .map_err(at("image"))?
        .check(&template.shape(&volumes))
        .map_err(at("volumes"))?;
    template.demand(1, template.shape(&volumes)).check().map_err(at("constraints"))
}

impl HealthTable {
    fn check(&self, ports: u64) -> Result<HealthCheck, Flaw> {
        let port = self.port(ports)?;
        let mut check = match (&self.http, self.tcp.unwrap_or(false), &self.command) {
            (Some(path), false, None) => HealthCheck::http(port, path.trim()),
            (None, true, None) => HealthCheck::tcp(port),
            (None, false, Some(words)) if self.port.is_none() => HealthCheck::command(&words.0),
            (None, false, Some(_)) => return Err(at("health.port")("it goes with `http` or `tcp`")),
            _ => {
                return Err(at("health")(
                    "give exactly one of http = \"/PATH\", tcp = true and command = [...]",
                ));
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
            check = given.iter().map(|length| *length.0).fold(check, set);
            check.check(ports).map_err(at(key))?;
        }
        Ok(self.failures.into_iter().fold(check, HealthCheck::failures))
    }

    fn port(&self, ports: u64) -> Result<Port, Flaw> {
        let text = self.port.as_ref().map_or("PORT0".into(), |port| port.0.trim().to_uppercase());
        let own = text.trim_start_matches('$').strip_prefix("PORT");
        match (own.map(str::parse), text.parse::<u16>()) {
            (Some(Ok(index)), _) => Ok(Port::Own(index)),
            (None, Ok(number)) if u64::from(number) >= ports.max(1) => Ok(Port::Number(number)),
            _ => Err(at("health.port")(
                "name one of the copy's own, as in \"PORT1\", or give a port's number, as in 8080",
            )),
        }
    }
}

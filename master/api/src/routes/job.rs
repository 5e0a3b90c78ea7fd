//! A job as JSON, and the flags of `tender run` that say the same.

use std::collections::BTreeMap;

use serde::Deserialize;
use tender_protocol::ImageName;
use tender_protocol::text::Text;
use utoipa::ToSchema;

use crate::problem::Problem;

/// Each key means what the flag of that name does for `tender run`; `labels`, `constraints` and `volumes` repeat theirs.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    /// The program and its arguments. With an image it can be left out.
    #[serde(default)]
    #[schema(examples(json!(["sh", "-c", "echo $TENDER_TASK_INDEX"])))]
    command: Vec<String>,
    name: Option<String>,
    /// Only for operators. The default is the user that the master runs as.
    user: Option<String>,
    pool: Option<String>,
    priority: Option<String>,
    count: Option<u64>,
    /// For each task, as are the next four.
    #[schema(default = 1)]
    cpus: Option<f64>,
    /// In MiB.
    #[schema(default = 128)]
    mem: Option<f64>,
    gpus: Option<u64>,
    /// In MiB.
    disk: Option<f64>,
    #[schema(examples("ports:1;mem:4GiB"))]
    resources: Option<String>,
    retries: Option<u32>,
    /// A layout's path must be absolute.
    #[schema(value_type = Option<String>)]
    image: Option<Text<ImageName>>,
    #[serde(default)]
    no_entrypoint: bool,
    #[serde(default)]
    gang: bool,
    gang_timeout: Option<String>,
    soft_gang_timeout: Option<String>,
    max_time: Option<String>,
    grace: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    constraints: Vec<String>,
    #[serde(default)]
    prefer: Vec<String>,
    #[serde(default)]
    fetch: Vec<String>,
    #[serde(default)]
    volumes: Vec<String>,
}

impl Job {
    pub(super) fn arguments(self) -> Result<Vec<String>, Problem> {
        if self.command.is_empty() && self.image.is_none() {
            return Err(Problem::bad_request("a job needs a `command`, or an `image`"));
        }
        if let Some(name) = self.env.keys().chain(self.labels.keys()).find(|name| name.contains('=')) {
            return Err(Problem::bad_request(format!(
                "{name:?} cannot be the name of a variable or a label"
            )));
        }
        fn one(value: Option<impl ToString>) -> Vec<String> {
            value.iter().map(ToString::to_string).collect()
        }
        let pairs = |map: BTreeMap<_, _>| map.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let flags = [
            ("name", one(self.name)),
            ("user", one(self.user)),
            ("pool", one(self.pool)),
            ("priority", one(self.priority)),
            ("count", one(self.count)),
            ("cpus", one(self.cpus)),
            ("mem", one(self.mem)),
            ("gpus", one(self.gpus)),
            ("disk", one(self.disk)),
            ("resources", one(self.resources)),
            ("retries", one(self.retries)),
            ("image", one(self.image.map(|image| image.0))),
            ("gang-timeout", one(self.gang_timeout)),
            ("soft-gang-timeout", one(self.soft_gang_timeout)),
            ("max-time", one(self.max_time)),
            ("grace", one(self.grace)),
            ("env", pairs(self.env)),
            ("label", pairs(self.labels)),
            ("constraint", self.constraints),
            ("prefer", self.prefer),
            ("fetch", self.fetch),
            ("volume", self.volumes),
        ];
        let flags = flags
            .into_iter()
            .flat_map(|(flag, values)| values.into_iter().map(move |it| format!("--{flag}={it}")));
        let switches =
            [self.gang.then_some("--gang"), self.no_entrypoint.then_some("--no-entrypoint"), Some("--")];
        Ok(flags.chain(switches.into_iter().flatten().map(String::from)).chain(self.command).collect())
    }
}

//! The socket at which the plugin finds its bridge: one connection, and one framework, for each `SparkContext`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tender_sdk::program::random_secret;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::installation::Installation;
use crate::bridge::{self, Ending, Spent};
use crate::route::Route;

const SOCKET: &str = "bridge";

/// What decides how a framework has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    /// Its context, as it stops.
    OfContext,
    /// For the last one, the program's exit. A program that fails usually stops its context in good order first.
    OfProgram,
}

pub(super) struct Server {
    route: Route,
    /// Only this user may enter it.
    dir: TempDir,
    listener: UnixListener,
}

impl Server {
    pub(super) fn bind(route: Route) -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("tender-").permissions(private).tempdir()?;
        let listener = UnixListener::bind(dir.path().join(SOCKET)).context("cannot listen in TMPDIR")?;
        Ok(Server { route, dir, listener })
    }

    /// The variables with which Spark's tools load the plugin, and authenticate by a new secret.
    pub(super) fn environment(&self, spark: &Installation, plugin: &Path) -> BTreeMap<String, String> {
        let mut env = spark.env.clone();
        // System properties are the weakest of Spark's settings, so the user's own override these. Spark insists on a
        // secret among them, and prefers the one in the environment.
        let mut defaults = "-Dspark.authenticate=true -Dspark.authenticate.secret=see-environment".to_owned();
        defaults += " -Dspark.ui.killEnabled=false";
        if spark.variable("SPARK_LOCAL_IP").or(spark.variable("SPARK_LOCAL_HOSTNAME")).is_none() {
            let host = self.route.host;
            let host = if host.is_ipv6() { format!("[{host}]") } else { host.to_string() };
            env.insert("SPARK_LOCAL_HOSTNAME".into(), host.clone());
            env.insert("SPARK_LOCAL_IP".into(), host);
        }
        let own = [
            ("SPARK_SUBMIT_OPTS", " ", defaults),
            ("SPARK_DIST_CLASSPATH", ":", plugin.display().to_string()),
        ];
        for (name, separator, value) in own {
            let values: Vec<_> = std::iter::once(value).chain(spark.variable(name)).collect();
            env.insert(name.into(), values.join(separator));
        }
        env.insert("_SPARK_AUTH_SECRET".into(), random_secret().0);
        env.insert("TENDER_SPARK_BRIDGE".into(), self.dir.path().join(SOCKET).display().to_string());
        env
    }

    /// Serves until `program` has ended, and then ends the frameworks that are left.
    pub(super) async fn serve(self, verdict: Verdict, program: impl Future<Output = Ending>) -> Ending {
        let (mut program, (stop, _)) = (std::pin::pin!(program), watch::channel(()));
        let (mut bridges, mut spent) = (JoinSet::new(), Vec::<Spent>::new());
        let ending = loop {
            tokio::select! {
                ending = &mut program => break ending,
                Ok((stream, _)) = self.listener.accept() => {
                    let (input, output) = stream.into_split();
                    let (route, mut stop) = (self.route.clone(), stop.subscribe());
                    bridges.spawn(async move { bridge::serve(&route, input, output, stop.changed()).await });
                }
                Some(Ok(framework)) = bridges.join_next() => spent.extend(framework),
            }
            if verdict == Verdict::OfContext || !bridges.is_empty() {
                for framework in spent.drain(..) {
                    framework.end().await;
                }
            }
        };
        drop(stop);
        for mut framework in spent.into_iter().chain(bridges.join_all().await.into_iter().flatten()) {
            if verdict == Verdict::OfProgram || framework.ending == Ending::Killed {
                framework.ending = ending;
            }
            framework.end().await;
        }
        ending
    }
}

//! The user's Spark and Java.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const NO_SPARK: &str =
    "cannot find Spark; run `pip install pyspark`, or set SPARK_HOME to where it is unpacked";
const NO_JAVA: &str = "cannot find Java, which Spark needs; install version 17 or later (on Debian, default-jre-headless), or set JAVA_HOME";

/// A Spark, with the environment that its tools would run in.
pub(super) struct Installation {
    pub(super) home: PathBuf,
    pub(super) java: PathBuf,
    /// The variables that differ from this process's. Spark does not load its own again.
    pub(super) env: BTreeMap<String, String>,
}

impl Installation {
    pub(super) fn find() -> Result<Self> {
        let scripts = match std::env::var_os("SPARK_HOME").filter(|home| !home.is_empty()) {
            Some(home) => {
                let home = Path::new(&home);
                ensure!(
                    home.join("bin/spark-submit").exists(),
                    "SPARK_HOME is {}, which holds no Spark",
                    home.display()
                );
                home.join("bin")
            }
            None => which::which("spark-submit").ok().context(NO_SPARK)?.canonicalize()?.with_file_name(""),
        };
        let env = inquire(&scripts)?;
        let variable = |name| variable(&env, name).filter(|value| !value.is_empty());
        let home = std::path::absolute(variable("SPARK_HOME").context(NO_SPARK)?)?;
        let java = variable("JAVA_HOME").map_or("java".into(), |home| Path::new(&home).join("bin/java"));
        let java = which::which_in(java, variable("PATH"), ".").ok().context(NO_JAVA)?;
        Ok(Installation { home, java, env })
    }

    /// The value of a variable for Spark's tools.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        variable(&self.env, name)
    }
}

fn variable(changes: &BTreeMap<String, String>, name: &str) -> Option<String> {
    changes.get(name).cloned().or_else(|| std::env::var(name).ok())
}

/// Asks Spark's own scripts, which are in this directory, where Spark is and what `spark-env.sh` sets.
fn inquire(scripts: &Path) -> Result<BTreeMap<String, String>> {
    // `find-spark-home` looks beside `$0`, and exits if it has nothing to do.
    let script = r#"
        if [ -z "$SPARK_HOME" ]; then . "$(dirname "$0")/find-spark-home"; fi >&2
        . "$SPARK_HOME/bin/load-spark-env.sh" >&2
        exec env -0 -u _ -u SHLVL -u PWD -u OLDPWD
    "#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).arg(scripts.join("spark-submit")).stdin(Stdio::null());
    let output = bash.output().context("cannot run bash, which Spark's tools need")?;
    let text = String::from_utf8_lossy(&output.stdout);
    let is_new = |(name, value): &(&str, &str)| {
        std::env::var_os(name).is_none_or(|old| old.to_string_lossy() != *value)
    };
    let variables = text.split('\0').filter_map(|entry| entry.split_once('=')).filter(is_new);
    Ok(variables.map(|(name, value)| (name.into(), value.into())).collect())
}

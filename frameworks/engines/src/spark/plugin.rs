//! The plugin that makes Tender one of Spark's cluster managers.
//!
//! It extends classes whose binary form changes from release to release. So it comes as source, and is compiled once for
//! each Spark, with the Scala compiler that Spark brings.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use tender_framework_base::say;
use tender_sdk::program::about;

use super::installation::Installation;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../spark/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "Bridge.scala",
    "Defaults.scala",
    "ExecutorSpec.scala",
    "Retirements.scala",
    "TenderBackend.scala",
    "TenderClusterManager.scala",
    "executor.sh",
    "META-INF/services/org.apache.spark.scheduler.ExternalClusterManager"
];

/// The directory of the plugin for this Spark, to put on the driver's class path.
pub(super) fn compiled_for(spark: &Installation) -> Result<PathBuf> {
    let cache = etcetera::choose_base_strategy()?.cache_dir().join("tender");
    let dir = cache.join(format!("spark-{:016x}", fingerprint(spark)?));
    if dir.exists() {
        return Ok(dir);
    }
    say(format_args!(
        "compiling the plugin for the Spark in {}, which is done only once",
        spark.home.display()
    ));
    let draft = fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
    let draft = draft.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME", cache.display()))?;
    compile(spark, draft.path())?;
    match fs::rename(draft.path(), &dir) {
        // Another process may have been quicker.
        Err(error) if !dir.exists() => Err(about("cannot create", &dir)(error).into()),
        _ => Ok(dir),
    }
}

/// A number that changes with the plugin's source and with the names of Spark's jars, which hold their versions.
fn fingerprint(spark: &Installation) -> Result<u64> {
    let dir = spark.home.join("jars");
    let jars = fs::read_dir(&dir).and_then(|jars| jars.map(|jar| Ok(jar?.file_name())).collect());
    let mut jars: Vec<_> = jars.map_err(about("cannot list", &dir))?;
    jars.sort();
    let mut hasher = DefaultHasher::new();
    (FILES, jars).hash(&mut hasher);
    Ok(hasher.finish())
}

fn compile(spark: &Installation, dir: &Path) -> Result<()> {
    for (name, content) in FILES {
        let path = dir.join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, content)?;
    }
    let hadoop = spark.variable("SPARK_DIST_CLASSPATH");
    let class_path = format!("{}/jars/*:{}", spark.home.display(), hadoop.unwrap_or_default());
    let output = Command::new(&spark.java)
        // The run is too short for the optimising compiler to pay.
        .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &class_path])
        .args(["scala.tools.nsc.Main", "-usejavacp", "-nowarn"])
        .args(FILES.iter().map(|(name, _)| name).filter(|name| name.ends_with(".scala")))
        .current_dir(dir)
        .stdin(Stdio::null())
        .output()
        .map_err(about("cannot run", &spark.java))?;
    ensure!(
        output.status.success(),
        "cannot compile the plugin, which needs Spark 3.5 or 4, and Java 17 or later:\n{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim()
    );
    Ok(())
}

//! Cluster mode: the same `spark-submit`, in client mode, under a driver that the cluster runs.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tender_framework_base::detach::{self, Detach};
use tender_framework_base::{fit_for_name, framework};
use tender_sdk::program::about;
use tender_sdk::{Access, Amount, Driver, FrameworkId, Kind, Resources};

use super::DRIVE;
use super::arguments::Arguments;
use super::installation::Installation;

/// The directory in a driver's sandbox that holds the plugin's.
const PLUGIN_DIR: &str = "plugin";
/// The one that holds the files of the command line.
const SHIPPED_DIR: &str = "shipped";
/// The submitter's variables that say which Spark, Java and Python to use.
const PASSED_ON: [&str; 7] = [
    "PATH",
    "JAVA_HOME",
    "SPARK_HOME",
    "SPARK_CONF_DIR",
    "HADOOP_CONF_DIR",
    "PYSPARK_PYTHON",
    "PYSPARK_DRIVER_PYTHON",
];
/// What a driver holds beside its heap, in MiB: the least overhead, as in Spark, and for a Python program.
const LEAST_OVERHEAD: u64 = 384;
const PYTHON_MEM: u64 = 512;

/// The settings that Spark will find, some of which are needed before it runs.
struct Settings<'a> {
    arguments: &'a Arguments,
    of_file: HashMap<String, String>,
}

impl Settings<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.arguments.setting(key).or_else(|| Some(self.of_file.get(key)?.trim()))
    }
}

/// Reads the properties file that the line names, or else Spark's own if it has one.
fn read_properties(arguments: &Arguments, spark: &Installation) -> Result<HashMap<String, String>> {
    let dir = spark.variable("SPARK_CONF_DIR").map_or_else(|| spark.home.join("conf"), PathBuf::from);
    let own = Some(dir.join("spark-defaults.conf")).filter(|path| path.exists());
    let Some(path) = arguments.option("--properties-file").map(PathBuf::from).or(own) else {
        return Ok(HashMap::new());
    };
    let file = File::open(&path).map_err(about("cannot read", &path))?;
    java_properties::read(BufReader::new(file)).with_context(|| format!("cannot read {}", path.display()))
}

/// Hands an application to the cluster, with the files of this machine that its command line names.
pub(super) async fn submit(
    mut arguments: Arguments,
    spark: &Installation,
    plugin: &Path,
    access: &Access,
) -> Result<FrameworkId> {
    let settings = Settings { arguments: &arguments, of_file: read_properties(&arguments, spark)? };
    let file = arguments.application().and_then(|path| path.rsplit('/').next());
    let name = arguments.option("--name").or(settings.get("spark.app.name")).or(arguments.option("--class"));
    let pool = settings.get("spark.tender.pool").map(str::parse).transpose()?;
    let mut framework = framework(&fit_for_name(name.or(file).unwrap_or("spark")), pool.as_ref(), None);
    if let Some(priority) = settings.get("spark.tender.priority") {
        framework = framework.priority(priority.parse()?);
    }

    let mut driver = Driver::this_program().file_in(PLUGIN_DIR, plugin).resources(resources(&settings)?);
    driver = driver.keep_all_output().outstay_drains();
    for name in PASSED_ON {
        driver = spark.variable(name).into_iter().fold(driver, |driver, value| driver.env(name, value));
    }
    let mut files = Vec::new();
    arguments.map_files(|name| Ok(ship(name, &mut files)))?;
    driver = files.into_iter().fold(driver, |driver, (dir, path)| driver.file_in(dir, path));
    arguments.is_detached = false;
    Ok(Detach::default().driver(driver, DRIVE, &arguments, &[], access)?.submit(access, framework).await?.id)
}

/// Reads, in a driver, the command line and the plugin that were given to [`submit`], and lays out the files.
pub(super) fn take_up() -> Result<(Arguments, PathBuf)> {
    let plugin = std::fs::read_dir(PLUGIN_DIR)?.next().context("the driver has no plugin")??.path();
    let arguments = detach::read_submission()?.0;
    lay_out(&arguments)?;
    Ok((arguments, std::path::absolute(plugin)?))
}

/// Puts the shipped files in the driver's directory and unpacks the archives there, as under YARN and Kubernetes.
fn lay_out(arguments: &Arguments) -> Result<()> {
    for (path, name) in arguments.files("--files", "spark.files").filter_map(shipped) {
        std::os::unix::fs::symlink(path, name).map_err(about("cannot create", name))?;
    }
    for (path, name) in arguments.files("--archives", "spark.archives").filter_map(shipped) {
        unpack(path, name)
            .with_context(|| format!("cannot unpack {} into {}", path.display(), name.display()))?;
    }
    Ok(())
}

/// Where a file is that [`ship`] has named, and what the application calls it.
fn shipped(file: &str) -> Option<(&Path, &Path)> {
    let (path, name) = file.split_once('#').or_else(|| Some((file, file.rsplit('/').next()?)))?;
    Some((Path::new(path), Path::new(name))).filter(|(path, _)| path.starts_with(SHIPPED_DIR))
}

fn unpack(archive: &Path, dir: &Path) -> Result<()> {
    std::fs::create_dir(dir)?;
    if archive.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip") || it.eq_ignore_ascii_case("jar"))
    {
        return Ok(zip::ZipArchive::new(File::open(archive)?)?.extract(dir)?);
    }
    let status = Command::new("tar").arg("-xof").arg(archive).arg("-C").arg(dir).status();
    ensure!(status.context("cannot run tar")?.success(), "tar has failed");
    Ok(())
}

/// Notes a file of this machine with its directory in the driver's sandbox, and gives its name there. Each has a
/// directory of its own, as two may have one name. Any other URL stays as it is.
fn ship(name: &str, files: &mut Vec<(String, PathBuf)>) -> String {
    let local = name.strip_prefix("file://").or(name.strip_prefix("file:")).unwrap_or(name);
    if local.contains(":/") {
        return name.into();
    }
    let (path, alias) = local.split_at(local.find('#').unwrap_or(local.len()));
    let dir = format!("{SHIPPED_DIR}/{}", files.len());
    let name = format!("{dir}/{}{alias}", Path::new(path).file_name().unwrap_or_default().display());
    files.push((dir, path.into()));
    name
}

fn resources(settings: &Settings<'_>) -> Result<Resources> {
    let arguments = settings.arguments;
    let cores = arguments.option("--driver-cores").or(settings.get("spark.driver.cores"));
    let heap = arguments.option("--driver-memory").or(settings.get("spark.driver.memory"));
    let heap = mebibytes(heap.unwrap_or("1g"))?;
    let overhead = settings.get("spark.driver.memoryOverhead").map(mebibytes).transpose()?;
    let python = if arguments.is_python() { PYTHON_MEM } else { 0 };
    let mem = heap + overhead.unwrap_or(LEAST_OVERHEAD.max(heap / 10) + python);
    let cpus = Kind::Cpus.parse_amount(cores.unwrap_or("1"))?;
    Ok(Resources::default().with(Kind::Cpus, cpus).with(Kind::Mem, Amount::whole(mem)))
}

/// Reads a size as Spark writes one, in which every unit is a power of two and none stands for MiB.
fn mebibytes(size: &str) -> Result<u64> {
    let lower = size.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let units =
        [("k", 0), ("kb", 0), ("", 10), ("m", 10), ("mb", 10), ("g", 20), ("gb", 20), ("t", 30), ("tb", 30)];
    let shift = units.iter().find(|(name, _)| *name == unit).map(|(_, shift)| shift);
    let (number, shift) = number
        .parse::<u32>()
        .ok()
        .zip(shift)
        .with_context(|| format!("{size} is not a size such as 512m or 4g"))?;
    Ok((u64::from(number) << shift) >> 10)
}

#[cfg(test)]
mod tests {
    use super::super::arguments::Tool;
    use super::*;

    #[test]
    fn a_driver_holds_its_heap_its_overhead_and_room_for_python() {
        for (line, expected) in [
            ("a.jar", "cpus:1;mem:1408"),
            ("--driver-memory 10G --driver-cores 2 a.py", "cpus:2;mem:11776"),
            ("--conf spark.driver.memoryOverhead=100 a.py", "cpus:1;mem:1124"),
        ] {
            let arguments =
                Arguments::parse(Tool::Submit, line.split(' ').map(String::from).collect()).unwrap();
            let settings = Settings { arguments: &arguments, of_file: HashMap::new() };
            assert_eq!(resources(&settings).unwrap(), expected.parse().unwrap(), "{line}");
        }
        assert!(mebibytes("1.5g").is_err());
    }

    #[test]
    fn the_command_line_overrides_the_properties_file() {
        let arguments = Arguments::parse(Tool::Submit, ["-c", "a=line"].map(String::from).into()).unwrap();
        let of_file = [("a".into(), "file".into()), ("b".into(), "8g ".into())].into();
        let settings = Settings { arguments: &arguments, of_file };
        assert_eq!(["a", "b", "c"].map(|key| settings.get(key)), [Some("line"), Some("8g"), None]);
    }

    #[test]
    fn only_files_of_this_machine_are_shipped() {
        let mut files = Vec::new();
        let names = ["a/x.zip#env", "file:///b/x.zip", "s3a://b/y", "local:/opt/z"]
            .map(|name| ship(name, &mut files));
        assert_eq!(names, ["shipped/0/x.zip#env", "shipped/1/x.zip", "s3a://b/y", "local:/opt/z"]);
        assert_eq!(files, [("shipped/0".into(), "a/x.zip".into()), ("shipped/1".into(), "/b/x.zip".into())]);
    }
}

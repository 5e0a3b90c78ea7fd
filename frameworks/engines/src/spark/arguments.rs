//! The command line of one of Spark's tools. Most of it is passed on unread.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// The master's URL. `spark-submit` takes none that does not begin like one of its own.
pub(super) const MASTER: &str = "spark-tender://cluster";

/// The options of `spark-submit` that take a value.
const VALUED: [&str; 31] = [
    "--archives",
    "--class",
    "--conf",
    "--deploy-mode",
    "--driver-class-path",
    "--driver-cores",
    "--driver-default-class-path",
    "--driver-java-options",
    "--driver-library-path",
    "--driver-memory",
    "--exclude-packages",
    "--executor-cores",
    "--executor-memory",
    "--extra-properties-file",
    "--files",
    "--jars",
    "--keytab",
    "--kill",
    "--master",
    "--name",
    "--num-executors",
    "--packages",
    "--principal",
    "--properties-file",
    "--proxy-user",
    "--py-files",
    "--queue",
    "--remote",
    "--repositories",
    "--status",
    "--total-executor-cores",
];
/// The options that Spark drops unless the master is YARN or Kubernetes, and the settings that stand for them.
const AS_SETTINGS: [(&str, &str); 2] =
    [("--num-executors", "spark.executor.instances"), ("--queue", "spark.tender.pool")];
/// The options and the settings whose values are files of this machine, with commas between.
const FILE_OPTIONS: [&str; 7] = [
    "--archives",
    "--extra-properties-file",
    "--files",
    "--jars",
    "--keytab",
    "--properties-file",
    "--py-files",
];
const FILE_SETTINGS: [&str; 4] = ["spark.archives", "spark.files", "spark.jars", "spark.submit.pyFiles"];

/// One of Spark's programs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Tool {
    Submit,
    Pyspark,
    Shell,
    Sql,
}

impl Tool {
    pub(super) fn program(self) -> &'static str {
        match self {
            Tool::Submit => "spark-submit",
            Tool::Pyspark => "pyspark",
            Tool::Shell => "spark-shell",
            Tool::Sql => "spark-sql",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Arguments {
    pub(super) tool: Tool,
    /// Whether the driver is to run on the cluster.
    pub(super) is_detached: bool,
    /// Spark's options that have values, and those that have none.
    options: Vec<(String, String)>,
    switches: Vec<String>,
    /// The application with its arguments, or the options of a shell itself.
    rest: Vec<String>,
}

impl Arguments {
    pub(super) fn parse(tool: Tool, words: Vec<String>) -> Result<Self> {
        let mut this = Arguments {
            tool,
            is_detached: false,
            options: Vec::new(),
            switches: Vec::new(),
            rest: Vec::new(),
        };
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let (name, value) =
                word.split_once('=').map_or((&word[..], None), |(name, value)| (name, Some(value)));
            let name = if name == "-c" { "--conf" } else { name };
            if VALUED.contains(&name) {
                let value = value.map(String::from).or_else(|| words.next());
                this.take(name, value.with_context(|| format!("{name} needs a value"))?)?;
            } else if tool != Tool::Submit {
                this.rest.push(word);
            } else if word.starts_with('-') {
                ensure!(
                    word != "--supervise",
                    "Tender does not restart a Spark driver that fails; leave out --supervise"
                );
                this.switches.push(word);
            } else {
                this.rest.extend(std::iter::once(word).chain(words.by_ref()));
            }
        }
        ensure!(!this.is_detached || tool == Tool::Submit, "only `tender spark submit` has a cluster mode");
        Ok(this)
    }

    fn take(&mut self, name: &str, value: String) -> Result<()> {
        let (subject, choice) = value.split_once('=').filter(|_| name == "--conf").unwrap_or((name, &value));
        match (subject, choice) {
            ("--deploy-mode" | "spark.submit.deployMode", "client" | "cluster") => {
                self.is_detached = choice == "cluster";
            }
            ("--deploy-mode" | "spark.submit.deployMode", _) => {
                bail!("{subject} must be client or cluster, not {choice}")
            }
            ("--master" | "spark.master", MASTER) => {}
            ("--master" | "spark.master" | "--remote" | "spark.remote", _) => {
                bail!("`tender spark` runs on Tender's cluster, and not on {choice}; leave out {subject}")
            }
            ("--kill" | "--status", _) => {
                bail!("{subject} is not supported; use `tender kill` or `tender inspect`")
            }
            _ => self.options.push(match AS_SETTINGS.iter().find(|(option, _)| *option == name) {
                Some((_, setting)) => ("--conf".into(), format!("{setting}={value}")),
                None => (name.into(), value),
            }),
        }
        Ok(())
    }

    /// Whether the tool will only describe itself, which needs no cluster.
    pub(super) fn is_inquiry(&self) -> bool {
        let own = if self.tool == Tool::Submit { &self.switches } else { &self.rest };
        own.iter().any(|word| ["--help", "-h", "--version"].contains(&&word[..]))
            || (self.tool == Tool::Submit && self.rest.is_empty())
    }

    /// Whether the application is in Python, so that its executors need memory for Python's workers.
    pub(super) fn is_python(&self) -> bool {
        self.tool == Tool::Pyspark || self.application().is_some_and(|file| file.ends_with(".py"))
    }

    pub(super) fn application(&self) -> Option<&str> {
        self.rest.first().filter(|_| self.tool == Tool::Submit).map(String::as_str)
    }

    /// The value that the line gives an option.
    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(given, _)| given == name).map(|(_, value)| &value[..])
    }

    /// The value that the line gives a setting.
    pub(super) fn setting(&self, key: &str) -> Option<&str> {
        let mut settings = self.options.iter().rev().filter(|(name, _)| name == "--conf");
        settings.find_map(|(_, setting)| setting.strip_prefix(key)?.strip_prefix('='))
    }

    /// The files that the line gives Spark by an option, or else by the setting that stands for it.
    pub(super) fn files(&self, option: &str, key: &str) -> impl Iterator<Item = &str> {
        self.option(option).or(self.setting(key)).into_iter().flat_map(|list| list.split(','))
    }

    /// Replaces the name of each file that the line gives Spark.
    pub(super) fn map_files(&mut self, mut replace: impl FnMut(&str) -> Result<String>) -> Result<()> {
        if let Some(application) = self.rest.first_mut() {
            *application = replace(application)?;
        }
        for (name, value) in &mut self.options {
            let start = match value.split_once('=') {
                _ if FILE_OPTIONS.contains(&&name[..]) => 0,
                Some((key, _)) if name == "--conf" && FILE_SETTINGS.contains(&key) => key.len() + 1,
                _ => continue,
            };
            let files = value[start..].split(',').map(str::trim).filter(|file| !file.is_empty());
            let files = files.map(&mut replace).collect::<Result<Vec<_>>>()?;
            value.replace_range(start.., &files.join(","));
        }
        Ok(())
    }

    /// What the tool is called with.
    pub(super) fn words(&self) -> Vec<&str> {
        let options = self.options.iter().flat_map(|(name, value)| [name, value]);
        let given = options.chain(&self.switches).chain(&self.rest).map(String::as_str);
        ["--master", MASTER, "--deploy-mode", "client"].into_iter().chain(given).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(tool: Tool, line: &str) -> Result<Arguments> {
        Arguments::parse(tool, line.split(' ').map(String::from).collect())
    }

    fn given(arguments: &Arguments) -> String {
        arguments.words()[4..].join(" ")
    }

    #[test]
    fn options_that_spark_would_drop_become_settings_and_the_application_keeps_its_own() {
        let line =
            "--name --queue -v --num-executors=3 --queue a/b --deploy-mode cluster app.py --queue x --help";
        let arguments = parse(Tool::Submit, line).unwrap();
        assert_eq!(
            given(&arguments),
            "--name --queue --conf spark.executor.instances=3 --conf spark.tender.pool=a/b -v app.py --queue x --help"
        );
        assert!(arguments.is_detached && arguments.is_python() && !arguments.is_inquiry());
        assert_eq!(arguments.setting("spark.tender.pool"), Some("a/b"));
    }

    #[test]
    fn a_shell_takes_sparks_options_among_its_own() {
        let arguments = parse(Tool::Sql, "-f a.sql -c k=v --queue q").unwrap();
        assert_eq!(given(&arguments), "--conf k=v --conf spark.tender.pool=q -f a.sql");
    }

    #[test]
    fn what_would_run_elsewhere_or_do_nothing_is_refused() {
        for line in
            ["--master yarn a.py", "--conf spark.master=local a.py", "--deploy-mode clustr a.py", "--queue"]
        {
            assert!(parse(Tool::Submit, line).is_err(), "{line}");
        }
        assert!(parse(Tool::Pyspark, "--deploy-mode cluster").is_err());
    }

    #[test]
    fn only_the_names_of_files_are_replaced() {
        let mut arguments = parse(Tool::Submit, "--jars a,b --conf spark.files=c --name d e f").unwrap();
        arguments.map_files(|file| Ok(file.to_uppercase())).unwrap();
        assert_eq!(given(&arguments), "--jars A,B --conf spark.files=C --name d E f");
    }
}

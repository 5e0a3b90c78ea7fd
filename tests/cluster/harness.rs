//! A scratch folder, and programs that run in it and end with it.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, File, Permissions};
use std::io::{PipeWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tender_sdk::Access;

pub(crate) const PROGRAMS: &str = env!("CARGO_BIN_EXE_under-test");
/// Only a test that is about to fail waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn next_number() -> u32 {
    static NUMBER: AtomicU32 = AtomicU32::new(0);
    NUMBER.fetch_add(1, Ordering::Relaxed)
}

/// Waits until `read` gives what is expected.
#[track_caller]
pub(crate) fn until<T: PartialEq<E> + Debug, E: Debug>(read: impl FnMut() -> T, expected: E) {
    within(PATIENCE, read, expected);
}

#[track_caller]
fn within<T: PartialEq<E> + Debug, E: Debug>(patience: Duration, mut read: impl FnMut() -> T, expected: E) {
    let deadline = Instant::now() + patience;
    loop {
        let seen = read();
        if seen == expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected:?}, and still see {seen:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn is_running(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) struct Scratch {
    dir: tempfile::TempDir,
    /// On a loopback address of its own, so that a master can restart on it while other tests run.
    pub(crate) address: String,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let [.., high, low] = std::process::id().to_be_bytes();
        static CLUSTERS: AtomicU32 = AtomicU32::new(0);
        let own = CLUSTERS.fetch_add(1, Ordering::Relaxed) % 250 + 1;
        Scratch { dir, address: format!("127.{high}.{low}.{own}:25050") }
    }

    /// With a master, and an agent `a1` of four CPUs.
    pub(crate) fn with_cluster() -> (Self, [Process; 2]) {
        let scratch = Self::new();
        let daemons = [scratch.master(""), scratch.agent("a1", "")];
        (scratch, daemons)
    }

    /// On the same host, with a port that no master has.
    pub(crate) fn spare_address(&self) -> String {
        self.address.replace(":25050", ":25049")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The names in a folder, sorted.
    pub(crate) fn entries(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().flatten();
        itertools::sorted(entries.map(|entry| entry.file_name().into_string().unwrap())).collect()
    }

    /// The files below a folder that hold this text, if they can be read.
    pub(crate) fn files_with(&self, dir: &str, text: &str) -> String {
        self.shell(&format!("grep -rlsF -D skip {text} {dir} || true"))
    }

    /// Runs a script in the scratch folder, and returns its output.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        let mut command = self.command_from("sh".as_ref(), "sh -ec");
        command.arg(script);
        self.spawn(command).succeeds()
    }

    /// The numbers that tasks have written to a file, sorted.
    pub(crate) fn numbers(&self, name: &str) -> Vec<i32> {
        let mut numbers: Vec<_> =
            self.read(name).split_whitespace().map(|word| word.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub(crate) fn access(&self, file: &str) -> Access {
        Access::load(self.path("master").join(file)).unwrap()
    }

    /// The line is split at spaces. Its first word is one of Tender's programs.
    pub(crate) fn command(&self, line: &str) -> Command {
        self.command_from(Path::new(PROGRAMS), line)
    }

    pub(crate) fn command_from(&self, file: &Path, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(file);
        command.arg0(words.next().unwrap()).args(words).current_dir(self.dir.path()).stdin(Stdio::null());
        command
            .env("TENDER_ACCESS", self.path("master/access.toml"))
            .env("XDG_STATE_HOME", self.path("state"));
        command.env("TMPDIR", self.dir.path()).env_remove("TENDER_LOG");
        command
    }

    /// `tender run` of a shell script, which has the scratch folder in `$S`.
    pub(crate) fn script(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("tender run {flags} --env"));
        command.arg(format!("S={}", self.dir.path().display())).args(["--", "sh", "-c", script]);
        command
    }

    pub(crate) fn spawn(&self, mut command: Command) -> Process {
        let output = self.path(&format!("output-{}", next_number()));
        let file = |extension| File::create(output.with_extension(extension)).unwrap();
        Process { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    /// Starts a command, and gives the pipe to its standard input.
    pub(crate) fn spawn_piped(&self, mut command: Command) -> (Process, PipeWriter) {
        let (from, to) = std::io::pipe().unwrap();
        command.stdin(from);
        (self.spawn(command), to)
    }

    /// Starts a command that is piped this input, of which it need not read all.
    pub(crate) fn feed(&self, command: Command, input: impl AsRef<[u8]>) -> Process {
        let (process, mut pipe) = self.spawn_piped(command);
        let _ = pipe.write_all(input.as_ref());
        process
    }

    /// Waits until a task is running that is not a driver, and gives its id.
    pub(crate) fn running_task(&self) -> String {
        let running = || self.tasks(false).into_iter().find(|task| task["state"] == "running");
        until(|| running().is_some(), true);
        running().unwrap()["id"].as_str().unwrap().into()
    }

    pub(crate) fn start(&self, line: &str) -> Process {
        self.spawn(self.command(line))
    }

    /// Returns the standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.start(line).succeeds()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, naming: &str) {
        self.start(line).fails(naming);
    }

    pub(crate) fn master(&self, flags: &str) -> Process {
        let master = self.start(&format!("tender-master --dir master --listen {} {flags}", self.address));
        master.await_log("ready; ");
        master
    }

    pub(crate) fn agent(&self, name: &str, flags: &str) -> Process {
        let resources = if flags.contains("--resources") { "" } else { "--resources cpus:4;mem:4096" };
        let agent = self.start(&format!(
            "tender-agent --dir {name} --name {name} --access master/agent-access.toml {resources} {flags}"
        ));
        agent.await_log("joined the cluster");
        agent
    }

    /// Emulated agents: how many, and perhaps what each has.
    pub(crate) fn swarm(&self, arguments: &str) -> Process {
        let mut command = self.command(&format!("load agents {arguments}"));
        command.env("TENDER_ACCESS", self.path("master/agent-access.toml"));
        let swarm = self.spawn(command);
        // Thousands of handshakes can take an unoptimised build a minute.
        within(4 * PATIENCE, || swarm.stdout(), "all registered\n");
        swarm
    }

    /// The flag for an agent with ports that no other agent of these tests has. Health checks are all on 127.0.0.1.
    pub(crate) fn resources_with_ports(&self, cpus: &str) -> String {
        static RANGES: AtomicU32 = AtomicU32::new(0);
        let first = 21000 + 10 * RANGES.fetch_add(1, Ordering::Relaxed);
        format!("--resources cpus:{cpus};mem:4096;ports:[{first}-{}]", first + 9)
    }

    /// Gives one of the test programs a path, for a task to run it by.
    pub(crate) fn install(&self, program: &str) -> String {
        let _ = std::os::unix::fs::symlink(PROGRAMS, self.path(program));
        self.path(program).display().to_string()
    }

    /// Kills the processes of a task, as a crash would.
    pub(crate) fn crash(&self, task: &str) {
        let start = format!("TENDER_SANDBOX={}/", self.dir.path().canonicalize().unwrap().display());
        let end = format!("/{task}");
        let process = |entry: fs::DirEntry| {
            let variables = fs::read_to_string(entry.path().join("environ")).ok()?;
            let is_its = variables.split('\0').any(|it| it.starts_with(&start) && it.ends_with(&end));
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_its)
        };
        let processes = || fs::read_dir("/proc").unwrap().flatten().filter_map(process);
        until(|| processes().filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() > 0, true);
    }

    /// The live tasks that are drivers, or that are not.
    pub(crate) fn tasks(&self, are_drivers: bool) -> Vec<Value> {
        self.listing("tasks").into_iter().filter(|task| (task["kind"] == "driver") == are_drivers).collect()
    }

    /// A job whose tasks write their process ids to the file `name`, and run until they are killed.
    pub(crate) fn sleepers(&self, name: &str, flags: &str) -> Process {
        let job = self.spawn(
            self.script(&format!("--name {name} {flags}"), &format!("echo $$ >> $S/{name}; exec sleep 600")),
        );
        let has_demand = |row: &Value| row["name"] == name && (row["pending"] != 0 || row["running"] != 0);
        until(|| self.listing("frameworks").iter().any(has_demand), true);
        job
    }

    /// How many of those tasks have a process now.
    pub(crate) fn alive(&self, name: &str) -> usize {
        self.numbers(name).into_iter().filter(|&pid| is_running(pid)).count()
    }

    pub(crate) fn listing(&self, what: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&format!("tender {what} --json"))).unwrap()
    }

    /// One key of every row of a listing, as text.
    pub(crate) fn column(&self, what: &str, key: &str) -> Vec<String> {
        let text = |row: &Value| row[key].as_str().map_or_else(|| row[key].to_string(), String::from);
        self.listing(what).iter().map(text).collect()
    }

    /// Some keys of every row of a listing, each row as an array.
    pub(crate) fn columns(&self, what: &str, keys: &[&str]) -> Vec<Value> {
        self.listing(what).iter().map(|row| keys.iter().map(|&key| row[key].clone()).collect()).collect()
    }

    /// One column of a listing's table. Neither it nor one before it may have a blank or a space.
    pub(crate) fn cells(&self, what: &str, title: &str) -> Vec<String> {
        let table = self.ok(&format!("tender {what}"));
        let mut rows = table.lines().map(str::split_whitespace);
        let column = rows.next().unwrap().position(|it| it == title).unwrap();
        rows.map(|mut row| row.nth(column).unwrap().into()).collect()
    }

    /// The keepers that this folder's agents have started.
    pub(crate) fn keepers(&self) -> Vec<Pid> {
        let prefix =
            format!("tender-keeper\0--keeper\0{}/", self.dir.path().canonicalize().unwrap().display());
        let keeper = |entry: fs::DirEntry| {
            let is_ours = fs::read(entry.path().join("cmdline")).ok()?.starts_with(prefix.as_bytes());
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_ours)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(keeper).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A keeper outlives its agent, and takes its tasks with it when it is told to stop.
        for keeper in self.keepers() {
            let _ = kill_process(keeper, Signal::TERM);
        }
    }
}

/// Dropping it kills it with SIGKILL.
pub(crate) struct Process {
    child: Child,
    output: PathBuf,
}

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn stdout(&self) -> String {
        self.printed("out")
    }

    pub(crate) fn stderr(&self) -> String {
        self.printed("err")
    }

    fn printed(&self, extension: impl AsRef<OsStr>) -> String {
        String::from_utf8_lossy(&fs::read(self.output.with_extension(extension)).unwrap_or_default())
            .into_owned()
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        until(|| Some(self.stderr()).filter(|log| !log.contains(text)), None);
    }

    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> i32 {
        until(|| self.child.try_wait().unwrap().is_some(), true);
        self.child.wait().unwrap().code().unwrap()
    }

    #[track_caller]
    pub(crate) fn succeeds(mut self) -> String {
        assert_eq!(self.exit_code(), 0);
        self.stdout()
    }

    /// Returns the exit code of a command that must fail with one error that says `naming`.
    #[track_caller]
    pub(crate) fn fails(mut self, naming: &str) -> i32 {
        let code = self.exit_code();
        let stderr = self.stderr();
        let errors: Vec<_> = stderr.split("error: ").skip(1).collect();
        assert!(
            code != 0 && errors.len() == 1 && errors[0].contains(naming),
            "exit code {code}, and no {naming:?}"
        );
        code
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let stderr = self.stderr();
        if std::thread::panicking() {
            eprintln!("--- standard error of process {}\n{stderr}", self.child.id());
        } else {
            assert!(!stderr.contains("panicked"), "{stderr}");
        }
    }
}

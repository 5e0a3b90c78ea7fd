//! The bytes of every variant of every message. `golden/wire-N.txt` has the lines that are new in version N, and never
//! changes once that version has been released.

mod gpus;
mod jobs;
mod past;

use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::agent::*;
use super::autoscale::*;
use super::executor::{self, FromExecutor, Outcome, ToExecutor};
use super::history::{self, AgentChange, EventId, EventKind, FrameworkChange, Span, Totals};
use super::request::*;
use super::scheduler::*;
use super::submission::*;
use super::views::*;
use super::*;
use crate::compat::*;
use crate::*;

const TASK: TaskId = TaskId { framework: FrameworkId(7), incarnation: 2, number: 300 };
const AGENT: AgentId = AgentId(3);
const VOLUME: VolumeId = VolumeId(12);
const EPOCH: AgentEpoch = AgentEpoch { agent: AGENT, number: 4 };
const OFFER: OfferId = OfferId { term: Term(5), number: 6 };
const EVENT: EventId = EventId { term: Term(5), number: 13 };
const LEVEL: Level = Level { demand: DemandId(8), tasks: 9 };
const INSTANCE: Instance = Instance { framework: FrameworkId(7), incarnation: 2 };
const BLOB: Blob = Blob { digest: Digest([0xab; 32]), size: 10 };
const AT: Time = Time(1_700_000_000_000_000);
const WHILE: Duration = Duration::from_millis(1500);
const DATA: Bytes = Bytes::from_static(b"\x00\xff");

fn of<T: std::str::FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn resources() -> Resources {
    of::<Resources>("cpus:0.5;ports:[1-2];x:1").with_volume(VOLUME)
}

fn cpus(count: u64) -> Quantities {
    [(Kind::Cpus, Amount::whole(count))].into_iter().collect()
}

fn process() -> Process {
    Process {
        program: "p".into(),
        arg0: Some("0".into()),
        executor_api: Some(ExecutorApi::Mesos(DATA)),
        dir: None,
        keeps_stdout: true,
        args: vec!["a".into()],
        env: vec![("k".into(), "v".into())],
        files: vec![ShippedFile { path: of("f"), blob: BLOB, executable: true, withheld: 0o007 }],
        grace: WHILE,
        announce_output: false,
        image: Some(Box::new(Image {
            login: Some(Login { user: "u".into(), password: Secret("s".into()) }),
            ..Image::new(of("r.x/i:1"))
        })),
        remote_files: vec![of(&format!("http://h/a.tar#extract&sha256={}", BLOB.digest))],
        mounts: vec![Mount { volume: VOLUME, path: "m".into() }],
        supervision: Supervision {
            health_check: Some(Box::new(HealthCheck::tcp(Port::Own(1)))),
            max_time: Some(WHILE),
            stop_delay: 2 * WHILE,
            plain_check: None,
        },
        results: vec![of("r")],
        stdin: Stdin::Null,
        prefers_pipe: true,
        secrets: Vec::new(),
    }
}

fn usage() -> Usage {
    Usage { cpus: Some(of("0.5")), mem: None, cpu_seconds: Some(of("2")) }
}

fn spec() -> TaskSpec {
    TaskSpec {
        note: DATA,
        unreserved: Some(Box::default()),
        id: TASK,
        name: Some(of("t")),
        resources: resources(),
        work: Work::Command(process()),
    }
}

fn status() -> Status {
    Status {
        task: TASK,
        sequence: 1,
        state: TaskState::Failed,
        reason: Some(Reason::Exited(-1)),
        at: AT,
        data: DATA,
        cost: past::cost(),
    }
}

struct Sample {
    line: String,
    bytes: Vec<u8>,
    /// Whether some bytes decode as this sample's type.
    decode: fn(Version, &[u8]) -> bool,
}

/// The files keep the names that types and variants had when they were released: today's name, and the files'.
const RENAMED: [(&str, &str); 6] = [
    ("EventKind::", "Happening::"),
    ("Greeting::Heartbeat", "Greeting::Pulse"),
    ("PeerKind::", "Role::"),
    ("Request::Submit", "Request::Deposit"),
    ("Submission::Framework", "Deposit::Submission"),
    ("Submission::Files", "Deposit::Files"),
];

fn label_in_file(label: &str) -> String {
    let renamed = RENAMED.iter().find_map(|(now, then)| Some(format!("{then}{}", label.strip_prefix(now)?)));
    renamed.unwrap_or_else(|| label.to_owned())
}

/// What one version has.
struct Samples {
    version: Version,
    all: Vec<Sample>,
}

impl Samples {
    fn add<T: Serialize + DeserializeOwned + PartialEq + Debug>(&mut self, label: &str, value: T) {
        let newest = codec::encode(Version::NEWEST, &value).unwrap();
        assert_eq!(codec::decode::<T>(Version::NEWEST, &newest).unwrap(), value);
        let Ok(bytes) = codec::encode(self.version, &value) else { return };
        let read = codec::decode::<T>(self.version, &bytes).unwrap();
        assert_eq!(codec::encode(self.version, &read).unwrap(), bytes);
        // A variant that is written as its stand-in is not one of this version's.
        if bytes[0] == newest[0] {
            let line = format!("{} {}", label_in_file(label), hex::encode(&bytes));
            self.all.push(Sample {
                line,
                bytes,
                decode: |version, bytes| codec::decode::<T>(version, bytes).is_ok(),
            });
        }
    }

    /// Takes every variant of an enum, in order, and checks that none is left out.
    fn variants<T: Serialize + DeserializeOwned + PartialEq + Debug>(&mut self, name: &str, all: Vec<T>) {
        let beyond = codec::decode::<T>(Version::NEWEST, &[all.len() as u8]).expect_err(name).to_string();
        assert!(beyond.contains("variant index"), "{name} has a variant with no sample");
        for (index, value) in all.into_iter().enumerate() {
            assert_eq!(
                usize::from(codec::encode(Version::NEWEST, &value).unwrap()[0]),
                index,
                "{value:?} has moved"
            );
            let debug = format!("{value:?}");
            self.add(&format!("{name}::{}", debug.split(['(', ' ']).next().unwrap()), value);
        }
    }

    #[rustfmt::skip]
    fn values(&mut self) {
        let text = || "why".to_owned();
        let standing = Box::new(Standing::new(of("p"), (cpus(3), cpus(4)), (cpus(1), cpus(2))));
        let contended = Box::new(Standing {
            contention: Contention::Next, starts_in: Some(WHILE), preempts_in: Some(2 * WHILE), occupant: Some(of("f")), ..*standing.clone()
        });
        self.variants("Kind", vec![Kind::Cpus, Kind::Mem, Kind::Disk, Kind::Gpus, Kind::Ports, of("x")]);
        self.variants::<Constraint>("Constraint", vec![of("a=b,c"), of("a!=b"), of("a"), of("!a"), of("a>=1")]);
        self.variants("Filter", vec![Filter::Brief, Filter::For(WHILE)]);
        self.variants("Output", vec![Output::Stdout, Output::Stderr]);
        self.variants("TaskKind", vec![TaskKind::Command, TaskKind::Executor, TaskKind::Assigned(TASK)]);
        self.variants("Work", vec![
            Work::Command(process()), Work::Executor(process()), Work::Assigned { executor: TASK, data: DATA },
        ]);
        self.add("Process", Process { dir: Some("/d".into()), ..process() });
        self.variants("TaskState", vec![
            TaskState::Staging, TaskState::Running, TaskState::Finished, TaskState::Failed, TaskState::Killed,
            TaskState::Invalid, TaskState::NeverStarted, TaskState::Lost, TaskState::Preempted, TaskState::Unreachable,
        ]);
        self.variants("Reason", vec![
            Reason::Exited(1), Reason::Signalled(9), Reason::CannotStart(text()), Reason::Invalid(text()),
            Reason::Reported(text()), Reason::Wrote(Output::Stderr), Reason::KilledEarly, Reason::OfferGone,
            Reason::NotDelivered, Reason::Overloaded, Reason::AgentLost, Reason::KeeperLost,
            Reason::ExecutorEnded, Reason::ExecutorSilent, Reason::RoomNeeded(of("p")), Reason::GangBroken,
            Reason::MemoryLimit(of("1")), Reason::DiskLimit(of("2")), Reason::VolumeLimit(VOLUME, of("3")), Reason::Drained,
            Reason::Healthy, Reason::Unhealthy(text()), Reason::Stopping, Reason::TimeLimit(WHILE), Reason::Found(Finding::Connected(None)),
            Reason::AgentTooOld(Version(2)), Reason::AgentFault(text()), Reason::DiskFull(of("4")),
            Reason::NoContainers(text()),
        ]);
        self.variants("Waiting", vec![
            Waiting::NoAgents, Waiting::UserNotServed(of("u")), Waiting::Constraints(vec![of("a")]),
            Waiting::TooLarge { kind: Kind::Mem, needed: of("2"), largest: of("1") },
            Waiting::NoSuchCombination(resources()), Waiting::Busy { shape: resources(), standing },
            Waiting::Declining, Waiting::BackedOff(WHILE), Waiting::Suppressed,
            Waiting::AtMaximum { pool: of("p"), kind: Kind::Mem, held: of("1"), needed: of("3"), maximum: of("2") },
            Waiting::AtUserLimit { pool: of("p"), kind: Kind::Mem, held: of("2"), limit: of("1") },
            Waiting::PoolJobLimit(of("p"), 1), Waiting::UserJobLimit(of("u"), 1),
            Waiting::GangIncomplete { placed: 1, members: 2, standing: None }, Waiting::GangTooLarge { placed: 1, members: 2 },
            Waiting::Gathering { agent: of("n"), held: cpus(1), shape: resources(), standing: None }, Waiting::Preempting(1),
            Waiting::NothingToPreempt { pool: of("p"), standing: Box::new(Standing::new(of("p"), (cpus(1), cpus(2)), (cpus(3), cpus(4)))) },
            Waiting::HeldForAnother { agent: of("n"), framework: of("f"), held: cpus(1), lends_for: None }, Waiting::Recovering,
            Waiting::Draining(of("n")), Waiting::Reserved(of("n")), Waiting::VolumeInUse(VOLUME), Waiting::VolumeMissing(VOLUME),
            Waiting::DriverLimit { pool: Some(of("p")), kind: Kind::Mem, held: of("1"), limit: of("2") },
            Waiting::DriverBehind(TASK.framework), Waiting::DriverCrashed(WHILE), Waiting::DriverInTheWay(of("n")),
            Waiting::ForWorkers, Waiting::NoWorkerFits, Waiting::ForItsTurn,
            Waiting::AgentsTooOld { agent: of("n"), needed: Version(2) }, Waiting::NewerAgentsBusy { agent: of("n"), needed: Version(2) },
            Waiting::AgentFault { agent: of("n"), why: text() },
            Waiting::AtUserMaximum { user: of("u"), pool: of("p"), kind: Kind::Mem, held: of("1"), needed: of("3"), maximum: of("2") },
            Waiting::AtMostWorkers { workers: 2, otherwise: Box::new(Waiting::Busy { shape: resources(), standing: contended }) },
            Waiting::BeyondMaxTime { asked: WHILE, most: WHILE }, Waiting::After { frameworks: vec![(TASK.framework, of("f"))], count: 2 },
        ].into_iter().chain(gpus::reasons()).chain([Waiting::NoContainers { agent: of("n"), why: text() }]).collect());
        // Only fields that the first version leaves out have these types.
        if self.version > Version::FIRST {
            self.variants("Contention", vec![
                Contention::Unknown, Contention::OwnTasks, Contention::Offered(of("f")), Contention::Next,
                Contention::Behind { framework: TASK.framework, name: of("f"), user: of("u"), within: Some(of("p")), why: Precedence::Tie },
            ]);
            self.variants("Precedence", vec![
                Precedence::Minimum(of("p")), Precedence::NoWeight(of("p")), Precedence::Order(text()), Precedence::Share,
                Precedence::PastUse, Precedence::Tie,
            ]);
        }
        self.variants("Health", vec![
            Health::Unchecked, Health::Starting, Health::Healthy, Health::Unhealthy, Health::Stopping,
        ]);
        self.variants("Port", vec![Port::Own(1), Port::Number(2)]);
        self.variants("Probe", vec![Probe::Command(vec![text()]), Probe::Http(Port::Own(1), text()), Probe::Tcp(Port::Own(1)), Probe::Https(Port::Own(1), text())]);
        self.variants("Finding", vec![Finding::ExitCode(Some(1)), Finding::HttpStatus(Some(200)), Finding::Connected(Some(true))]);
        self.variants("Archive", vec![
            Archive::Zip, Archive::Tar, Archive::TarGzip, Archive::TarBzip2, Archive::TarXz, Archive::TarZstd,
        ]);
        self.variants("Priority", vec![
            Priority::VeryLow, Priority::Low, Priority::Normal, Priority::High, Priority::VeryHigh,
        ]);
        self.variants("GangTimeout", vec![GangTimeout::Hard(WHILE), GangTimeout::Soft(WHILE)]);
        self.variants("GangFailure", vec![
            GangFailure::TimedOut(WHILE), GangFailure::OverMaximum { pool: of("p"), needed: cpus(2), maximum: cpus(1) },
            GangFailure::OverUserLimit { pool: of("p"), needed: cpus(2), limit: cpus(1) },
            GangFailure::OverUserMaximum { pool: of("p"), needed: cpus(2), maximum: cpus(1) },
        ]);
        self.variants("Refusal", vec![
            Refusal::Version { oldest: 1, newest: 2 }, Refusal::UnknownToken, Refusal::Forbidden(text()),
            Refusal::NotFound(text()), Refusal::Invalid(text()), Refusal::Unavailable(text()),
            Refusal::Violation(text()), Refusal::FrameworkEnded(text()), Refusal::Superseded, Refusal::AgentGone,
        ]);
    }

    #[rustfmt::skip]
    fn handshakes(&mut self) {
        let (versions, secret) = (Versions { oldest: Version(1), newest: Version(2) }, || Secret("s".into()));
        self.variants("PeerKind", vec![PeerKind::Client, PeerKind::Agent, PeerKind::Scheduler, PeerKind::Master]);
        self.add("Hello", Hello { versions, token: secret(), kind: PeerKind::Agent, term: Term(5) });
        let master_list = MasterList { revision: (1, 2), addresses: vec!["m:1".into()] };
        self.variants("Greeting", vec![
            Greeting::Standby(master_list.clone()), Greeting::Welcome { version: Version(1), term: Term(5), master_list },
            Greeting::Heartbeat(Duration::from_secs(2)),
        ]);
        self.add("executor::Hello", executor::Hello { versions, executor: TASK, secret: secret() });
        self.add("executor::Welcome", executor::Welcome::Ok(Version(1)));
    }

    #[rustfmt::skip]
    fn agents_and_executors(&mut self) {
        let info = AgentInfo {
            name: of("n"), host: of("h"), total: resources(), attributes: of("a:b"), only_user: Some(of("u")),
            sandboxes: "/s".into(), reserved: [(of("p"), of("cpus:0.1"))].into(),
        };
        self.variants("ToMaster", vec![
            ToMaster::Holds(HeldTask {
                id: TASK, name: None, kind: TaskKind::Executor, resources: resources(), launched: AT,
                state: TaskState::Finished, sequence: 3, health: Health::Healthy, epoch: EPOCH, note: DATA, unreserved: Some(cpus(1).into()),
                eviction: Some(Reason::Drained.into()), command: past::command(), max_time: Some(WHILE),
            }, vec![1]),
            ToMaster::Register(Box::new(Registration { key: Secret("k".into()), incarnation: 2, state_lost: true, info, keeper: Version(2), fault: Some("f".into()), seat: Some(3), gpus: vec![gpus::gpu()], containers: ContainerSupport { obstacle: Some("o".into()), allowed: vec![of("/a:ro")] } })),
            ToMaster::Status(status()), ToMaster::Message { executor: TASK, data: DATA },
            ToMaster::Usage(vec![(TASK, usage())]), ToMaster::Erased(VOLUME), ToMaster::Resending(TASK.framework),
            ToMaster::Fault(Some("f".into())), ToMaster::Unrecorded(past::record().into()),
        ]);
        self.variants("ToAgent", vec![
            ToAgent::Registered(EPOCH),
            ToAgent::Launch { user: of("u"), task: spec().into(), volumes: vec![(VOLUME, of("3"))], token: Some(Secret("s".into())), secrets: vec![], gpus: vec![1] },
            ToAgent::Kill(TASK, Some(Reason::Drained)),
            ToAgent::Acknowledge { task: TASK, sequence: 1 }, ToAgent::Resend(TASK.framework),
            ToAgent::Message { executor: TASK, data: DATA }, ToAgent::KillNow(TASK), ToAgent::Keep(TASK),
            ToAgent::Erase(VOLUME), ToAgent::SetGrace(TASK, WHILE), ToAgent::Recorded(vec![TASK]),
            ToAgent::RepeatUnrecorded,
        ]);
        self.variants("Outcome", vec![Outcome::Finished(DATA), Outcome::Failed("why".into()), Outcome::Killed]);
        self.variants("FromExecutor", vec![
            FromExecutor::Subscribe(vec![TASK]), FromExecutor::Started(TASK),
            FromExecutor::Ended(TASK, Outcome::Killed), FromExecutor::Message(DATA), FromExecutor::Update(TASK, Some(Outcome::Killed), DATA),
        ]);
        self.variants("ToExecutor", vec![
            ToExecutor::Launch(TASK, DATA), ToExecutor::Kill(TASK), ToExecutor::Acknowledge(TASK),
            ToExecutor::Message(DATA), ToExecutor::SetGrace(TASK, WHILE),
        ]);
    }

    #[rustfmt::skip]
    fn schedulers(&mut self) {
        let info = FrameworkInfo {
            name: of("f"), pool: Some(of("a/b")), user: Some(of("u")), login: of("l"), failover_timeout: WHILE,
            priority: Priority::High, labels: of("a:b"), agent_wait: 2 * WHILE, key: 11, is_service: true,
            alias: Some(Alias { name: "a".into(), note: DATA }),
        };
        let driver = Driver { process: process(), resources: resources(), constraints: vec![of("a")], retries: 2, is_supervised: false, outstays_drains: true, after: [].into() };
        self.variants("Submission", vec![
            Submission::Framework(info.clone().into(), driver.clone().into()), Submission::Files([BLOB].into()),
            Submission::Schedule(info.clone().into(), driver.into(), jobs::timetable()),
        ]);
        self.variants("Submitted", vec![Submitted::New, Submitted::Changed, Submitted::Unchanged]);
        let demand = Demand { constraints: vec![of("a")], preferred: vec![of("n")], ..Demand::new(1, resources()) };
        self.add("Demand", Demand { version: Version(2), max_time: Some(WHILE), container: Some([of("/a")].into()), ..demand.clone() });
        let accept = Accept {
            agent: AGENT, offers: vec![OFFER], tasks: vec![spec()], levels: vec![LEVEL], filter: Filter::Brief,
        };
        self.variants("Subscription", vec![
            Subscription::New(info), Subscription::Resume(INSTANCE), Subscription::TakeOver { framework: TASK.framework, key: 11 },
        ]);
        let claim = Claim { task: TASK, kind: TaskKind::Command, epoch: EPOCH, gang: Some(TASK) };
        let recovered_task = RecoveredTask { claim, name: Some(of("t")), resources: resources(), state: TaskState::Running, health: Health::Healthy, sequence: 1, note: DATA };
        self.variants("Checkpoint", vec![Checkpoint::V1 { data: DATA, next: TASK, open: vec![claim] }]);
        self.variants("Call", vec![
            Call::Subscribe(Subscription::Resume(INSTANCE)), Call::Declare(LEVEL.demand, demand.clone()),
            Call::SetLevel(LEVEL), Call::Withdraw(LEVEL.demand), Call::Open, Call::Accept(accept),
            Call::Decline { offer: OFFER, filter: Filter::Brief }, Call::Suppress, Call::Revive, Call::Kill(TASK),
            Call::Acknowledge { task: TASK, agent: AGENT, sequence: 1 },
            Call::Reconcile(claim),
            Call::Message { executor: TASK, data: DATA },
            Call::Finish(Ending::Failed(3)),
            Call::DeclareGang(Gang { demands: vec![(LEVEL.demand, demand)], timeout: Some(GangTimeout::Soft(WHILE)), topology: Topology::ANY }),
            Call::AcceptGang { gang: LEVEL.demand, members: vec![(AGENT, spec())], offers: vec![OFFER] },
            Call::Checkpoint(DATA, true), Call::Inherit { after: Some(TASK) }, Call::ConfirmDrain(AGENT), Call::Publish(of("a:b")),
            Call::Watch, Call::Preload(spec().into()), Call::SetGrace(TASK, WHILE),
        ]);
        let reservation = ReservationView { agent: AGENT, agent_name: of("n"), pool: of("p"), resources: resources(), made_by: MadeBy::Agent };
        let volume = Volume::new(VOLUME, (of("v"), of("p"), None), of("3"), (AGENT, of("n")));
        let background = OfferContext { pool: of("p"), total: cpus(1), reservations: vec![(reservation, DATA)], volumes: vec![(volume, DATA)], neighbours: vec![DATA] };
        self.variants("Notice", vec![
            Notice::Subscribed(INSTANCE, Version::FIRST),
            Notice::Offer(Offer {
                id: OFFER, epoch: EPOCH, agent_name: of("n"), host: of("h"), attributes: of("a:b"),
                resources: resources(), cut: Some(LEVEL), background: Some(Box::new(background)),
            }),
            Notice::Rescind(OFFER), Notice::Status { agent: AGENT, status: status() },
            Notice::Message { executor: TASK, data: DATA },
            Notice::OverShare([(AGENT, resources().quantities().clone())].into()),
            Notice::Preempting { task: TASK, pool: of("p"), grace: WHILE }, Notice::Spared(TASK),
            Notice::GangFailed(LEVEL.demand, GangFailure::TimedOut(WHILE)), Notice::GangDissolved(LEVEL.demand),
            Notice::Checkpointed(Ok(())), Notice::Inherited { tasks: Page { rows: vec![recovered_task.clone()], next: None }, checkpoint: Some(DATA), is_complete: true },
            Notice::Drain(AGENT, Some(AT)), Notice::Found(recovered_task), Notice::Recovered, Notice::AgentLost(AGENT),
            Notice::VersionRaised(Version(2)),
        ]);
    }

    #[rustfmt::skip]
    fn requests(&mut self) {
        let (framework, log) = (TASK.framework, Target::Log(Output::Stderr, Follow::Closely));
        self.variants("Follow", vec![Follow::No, Follow::Yes, Follow::Closely]);
        self.variants("Target", vec![log.clone(), Target::File(of("f")), Target::Tail(Output::Stdout, Follow::No), Target::Outputs, jobs::listing()]);
        self.variants("Piece", vec![
            Piece::Data { offset: 1, bytes: DATA }, Piece::End, Piece::Failed(Refusal::Superseded),
        ]);
        self.variants("Rights", vec![
            Rights::Operator, Rights::User { name: of("u"), groups: vec![of("g")] }, Rights::Viewer, Rights::Agent,
            Rights::Driver { framework, user: of("u") },
        ]);
        let filter = TaskFilter {
            ended_too: false, framework: Some(framework), agent: Some(AGENT), state: Some(TaskState::Failed),
            name: Some(of("n")), is_reversed: true, is_recent_only: true, since: None, user: None,
        };
        let lookup = Lookup { login: Some(of("l")), is_for_listing: true };
        self.variants("Request", vec![
            Request::Agents { after: Some(AGENT) }, Request::Frameworks { after: None, ended_too: true, filter: Default::default(), is_recent_only: true },
            Request::Tasks { after: Some(TASK), filter },
            Request::Tokens { after: None }, Request::FindFramework(of("f"), lookup.clone()), Request::Inspect(TASK),
            Request::Why(framework), Request::KillTask(TASK), Request::KillFramework(framework),
            Request::CreateToken { digest: BLOB.digest, rights: Rights::Viewer },
            Request::RevokeToken { token: TokenId(1), spare_frameworks: true },
            Request::Upload(BLOB), Request::Fetch { task: TASK, blob: BLOB },
            Request::Read { agent: AGENT, read: Read { task: TASK, target: log, from: 1 } },
            Request::Pools { after: Some(of("p")) }, Request::Policy, Request::ApplyPolicy,
            Request::Override(Override::Pool(framework, None)), Request::Masters(MastersRequest::List),
            Request::FindAgent(of("n")), Request::Drain(AGENT, Some(WHILE)), Request::MarkGone(AGENT),
            Request::Reservations { after: Some(AGENT) }, Request::Volumes { after: Some(VOLUME) },
            Request::Reserve(Holder { pool: Some(of("p")), login: of("l") }, Reserve::Release(AGENT)),
            Request::Submit, Request::InspectFramework(framework), Request::Addresses { framework, after: Some(TASK) },
            Request::FindService(of("f"), lookup), Request::Totals, Request::History(Span::Hour, AT),
            Request::Events { after: Some(EVENT), of_tasks_too: true }, Request::SignIn(Secret("s".into())),
            Request::Forwarded(([127, 0, 0, 1], 7).into()), Request::Autoscale, Request::SetAutoscale(Some("t".into())), Request::Amend(of("f"), WHILE),
            Request::ResumeOutput(2), Request::Usage(past::usage_query()), Request::HistoryFault, Request::Attach(AGENT, jobs::attach()),
            jobs::set_secret(), Request::Schedules(Some(ScheduleId(1))), Request::FindSchedule(of("f"), Lookup::default()), Request::KillSchedule(ScheduleId(1)),
            Request::SignOut(AT),
        ]);
        self.variants("Reserve", vec![
            Reserve::Set(AGENT, resources()), Reserve::Release(AGENT),
            Reserve::CreateVolume { agent: AGENT, name: of("v"), size: of("3"), note: DATA }, Reserve::FindVolume(of("v")),
            Reserve::DestroyVolume(VOLUME), Reserve::DestroyVolumeNamed(of("v")),
            Reserve::Replace { agent: AGENT, resources: resources(), note: DATA, after: BLOB.digest },
        ]);
        self.variants("MastersRequest", vec![
            MastersRequest::List, MastersRequest::Authority, MastersRequest::Add { id: 1, address: "m:1".into() },
            MastersRequest::Remove { address: "m:1".into() }, MastersRequest::Backup,
        ]);
        self.variants("Override", vec![
            Override::Pool(framework, Some(of("p"))), Override::Priority(framework, Some(Priority::Low)),
            Override::Order(Some(of("p")), Some(of("o"))),
        ]);
    }

    #[rustfmt::skip]
    fn replies(&mut self) {
        let amounts = |text| of::<Resources>(text).quantities().clone();
        let agent = AgentView {
            id: AGENT, name: of("n"), host: of("h"), state: AgentState::Unreachable, total: amounts("cpus:2"),
            used: amounts("cpus:1"), attributes: of("a:b"), drain: Some(DrainView { deadline: AT, is_done: true }),
            version: Some(Version(2)), fault: Some("f".into()), gpus: vec![gpus::view()],
        };
        let reservation = ReservationView {
            agent: AGENT, agent_name: of("n"), pool: of("p"), resources: of("cpus:1"), made_by: MadeBy::Operator,
        };
        let volume = Volume::new(VOLUME, (of("v"), of("p"), Some(of("u"))), of("3"), (AGENT, of("n")));
        let framework = FrameworkView {
            id: TASK.framework, name: of("f"), user: of("u"), pool: of("p"), state: FrameworkState::Disconnected,
            submitted: AT, running: 2, pending: 3, used: amounts("cpus:1"), priority: Priority::High,
            is_detached: true, is_service: false, report: of("a:b"), finished: 4, failed: 5, fair_share: cpus(6),
            are_counts_partial: true, ended: Some(AT + WHILE), unlisted: 7, original_pool: Some(of("o")),
            original_priority: Some(Priority::Low), unconfirmed_replicas: 8,
        };
        let pool = PoolView {
            path: of("p"), order: of("o"), weight: of("2"), running: 3, queued: 4, used: cpus(5), demand: cpus(6),
            min: cpus(7), max: vec![(Kind::Mem, of("8"))], fair_share: cpus(9), is_order_overridden: true,
        };
        let policy = PolicyView {
            text: "t".into(), orders: vec![(None, of("o"))], warnings: vec!["w".into()], file_error: Some("e".into()),
            order: of("r"),
        };
        let task = TaskView {
            note: DATA,
            id: TASK, name: Some(of("t")), kind: TaskKind::Command, framework_name: Some(of("f")), agent: AGENT,
            agent_name: Some(of("n")), state: TaskState::Running, reason: None, resources: amounts("cpus:1"),
            launched: AT, usage: usage(), health: Some(Health::Healthy), user: Some(of("u")), command: past::command(),
            gang: Some(TASK), wanted: Some(AT), ended: Some(AT + WHILE), cost: past::cost(), is_unconfirmed: true,
        };
        let history = vec![Step { at: AT, state: TaskState::Running, reason: None }];
        let detail = TaskDetail { task: task.clone(), resources: resources(), sandbox: Some("/s".into()), history };
        let driver_runs = vec![DriverRun { task: TASK, epoch: EPOCH, end: Some(Reason::Signalled(9)), output_from: Some(2) }];
        let address = AddressView {
            task: TASK, name: Some(of("t")), agent_name: of("n"), host: of("h"), ports: resources().ports().clone(),
        };
        self.variants("AgentState", vec![AgentState::Active, AgentState::Reconnecting, AgentState::Unreachable]);
        self.variants("MasterState", vec![
            MasterState::Leader, MasterState::Follower, MasterState::CatchingUp, MasterState::Unreachable,
        ]);
        self.variants("MadeBy", vec![MadeBy::Agent, MadeBy::Operator, MadeBy::User(of("u"))]);
        self.variants("Ending", vec![Ending::Finished, Ending::Killed, Ending::TimedOut, Ending::Failed(3), Ending::Cancelled(TASK.framework)]);
        self.variants("FrameworkState", vec![
            FrameworkState::Active, FrameworkState::Disconnected, FrameworkState::Ended(Ending::Killed),
            FrameworkState::Queued, FrameworkState::Starting,
        ]);
        self.variants("Span", Span::ALL.into());
        self.variants("AgentChange", vec![
            AgentChange::Connected, AgentChange::Disconnected, AgentChange::Unreachable, AgentChange::Draining,
            AgentChange::Drained, AgentChange::Undrained, AgentChange::Reserved, AgentChange::Gone,
        ]);
        self.variants("FrameworkChange", vec![
            FrameworkChange::Submitted, FrameworkChange::Connected, FrameworkChange::Disconnected,
            FrameworkChange::Changed, FrameworkChange::Ended(Ending::Killed),
        ]);
        self.variants("EventKind", vec![
            EventKind::Agent(AGENT, Some(of("n")), AgentChange::Gone),
            EventKind::Framework(TASK.framework, of("f"), FrameworkChange::Changed),
            EventKind::Task(TASK, AGENT, TaskState::Running), EventKind::Policy,
        ]);
        let totals = Totals { total: cpus(2), used: cpus(1), running: 3 };
        let sample = history::Sample { at: AT, totals: totals.clone(), pools: vec![(of("p"), cpus(1))] };
        let events = vec![history::Event { number: 13, at: AT, what: EventKind::Policy }];
        self.variants("Group", Group::ALL.into());
        self.variants("Mode", vec![Mode::Off, Mode::DryRun, Mode::On]);
        self.variants("WorkerState", WorkerState::ALL.into());
        let inputs = Some(Inputs { workers: 1, needed: 2, pending: cpus(3), used: cpus(4), blocked: 5, unfit: 6 });
        let autoscale = AutoscaleView {
            mode: Mode::On, text: "t".into(), changing: vec![(of("n"), Group::Secondary, WorkerState::Held)],
            groups: vec![GroupView { group: Group::Primary, min: 1, max: 2, weight: 3, size: cpus(4), workers: [5, 6, 7, 8, 9] }],
            next_decision: Some(AT), decisions: vec![Decision { at: AT, change: [1, -2], why: "y".into(), inputs }],
            warnings: vec!["w".into()], worker_prefix: Some("p-".into()),
        };
        self.variants("Reply", vec![
            Reply::Done, Reply::Proceed, Reply::Agents(Page { rows: vec![agent.clone()], next: Some(AGENT) }),
            Reply::Frameworks(Page { rows: vec![framework.clone()], next: None }),
            Reply::Tasks(Page { rows: vec![task], next: None }),
            Reply::Tokens(Page { rows: vec![TokenView { id: TokenId(1), rights: Rights::Agent, created: AT }], next: None }),
            Reply::Framework(TASK.framework), Reply::Task(Box::new(detail)), Reply::Why(Some(Waiting::Declining)),
            Reply::Token(TokenId(1)), Reply::Pools(Page { rows: vec![pool], next: Some(of("p")) }), Reply::Policy(policy),
            Reply::Masters(vec![MasterView { address: "m:1".into(), state: MasterState::Leader, release: Some("1".into()) }]),
            Reply::Authority(Secret("s".into())), Reply::Blob(BLOB), Reply::Agent(Box::new(agent)),
            Reply::Reservations(Page { rows: vec![reservation], next: None }),
            Reply::Volumes(Page { rows: vec![(volume.clone(), Some(TASK))], next: Some(VOLUME) }), Reply::Volume(Some(volume)),
            Reply::Missing(vec![BLOB]), Reply::Submitted(Receipt::new(TASK.framework, Submitted::Changed, 2)),
            Reply::FrameworkDetail(Box::new(FrameworkDetail { framework, driver_runs, revision: 2, command: past::command(), cost: past::cost() })),
            Reply::Addresses(Page { rows: vec![address], next: Some(TASK) }), Reply::Totals(totals),
            Reply::History(vec![sample]), Reply::Events(history::Events { follow_gap: true, events, next: EVENT }),
            Reply::Link(Secret("s".into())), Reply::Autoscale(Box::new(autoscale)), Reply::Usage(past::usage_report()),
            Reply::HistoryFault(Some("why".into())), Reply::Attached(3), jobs::secrets(),
            Reply::Schedules(Page { rows: vec![jobs::schedule()], next: Some(ScheduleId(1)) }), Reply::Schedule(Some(jobs::schedule().into())),
        ]);
        self.add("Answer::Ok", Answer::Ok(Reply::Done));
        self.add("Answer::Err", Answer::Err(Refusal::UnknownToken));
    }
}

fn samples(version: Version) -> Vec<Sample> {
    let mut samples = Samples { version, all: Vec::new() };
    samples.values();
    samples.handshakes();
    samples.agents_and_executors();
    samples.schedulers();
    samples.requests();
    samples.replies();
    samples.past();
    samples.jobs();
    samples.gpus();
    samples.all
}

fn lines(version: Version) -> Vec<String> {
    samples(version).into_iter().map(|sample| sample.line).collect()
}

#[test]
fn the_wire_format_of_each_version_is_unchanged() {
    let golden: [&str; Version::NEWEST.0 as usize] =
        [include_str!("../../golden/wire-1.txt"), include_str!("../../golden/wire-2.txt")];
    let mut earlier = Vec::new();
    for (version, golden) in Version::all().zip(golden) {
        let all = lines(version);
        let new: Vec<_> = all.iter().filter(|line| !earlier.contains(*line)).map(String::as_str).collect();
        assert!(
            new == Vec::from_iter(golden.lines()),
            "version {version} has these lines:\n{}\n",
            new.join("\n")
        );
        earlier = all;
    }
}

#[test]
fn what_is_sent_before_a_version_is_agreed_is_the_same_in_all() {
    let of_greetings = |version| {
        let mut samples = Samples { version, all: Vec::new() };
        samples.handshakes();
        Vec::from_iter(samples.all.into_iter().map(|sample| sample.line))
    };
    assert_eq!(of_greetings(Version::FIRST), of_greetings(Version::NEWEST));
    for sample in samples(Version::NEWEST).iter().filter(|sample| sample.line.starts_with("Refusal::")) {
        let refusal: Refusal = codec::decode(Version::NEWEST, &sample.bytes).unwrap();
        assert_eq!(codec::version_needed(&refusal), Version::FIRST, "{refusal:?} needs an `instead`");
    }
}

#[test]
fn a_message_that_is_cut_short_is_an_error_and_no_damage_causes_a_panic() {
    for version in Version::all() {
        for Sample { line, bytes, decode } in samples(version) {
            for index in 0..bytes.len() {
                assert!(!decode(version, &bytes[..index]), "{line} decodes from {index} bytes");
                for byte in [0, 1, 0x7f, 0xfb, 0xfc, 0xfd, 0xfe, 0xff] {
                    decode(version, &[&bytes[..index], &[byte], &bytes[index + 1..]].concat());
                }
            }
        }
    }
}

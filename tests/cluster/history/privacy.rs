//! A task's command and files are for its owner and operators, wherever the leader finds it.

use std::collections::BTreeSet;

use serde_json::json;
use tender_net::LeaderDiscovery;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{Reply, Request, TaskFilter};
use tender_protocol::{FrameworkId, Term, limits};
use tender_sdk::{Access, Framework, Scheduler};
use tokio::task::JoinSet;

use crate::harness::{Scratch, until};

const SCRIPT: &str = "echo kept > out; cat out; until [ -e $S/go ]; do sleep 0.05; done; : swordfish";

/// Checks what each kind of token gets to see of the first job, which is `nobody`'s.
fn check_who_sees_what(scratch: &Scratch) {
    for access in ["master/access.toml", "nobody.toml"] {
        let listed =
            scratch.columns(&format!("--access {access} tasks --all --framework private"), &["command"]);
        assert_eq!(listed, [json!([["sh", "-c", SCRIPT]])], "{access}");
        assert!(scratch.ok(&format!("tender --access {access} inspect fw-1.1.0")).contains("swordfish"));
        for read in ["logs fw-1.1.0", "get fw-1.1.0 out"] {
            assert_eq!(scratch.ok(&format!("tender --access {access} {read}")), "kept\n");
        }
    }
    for access in ["daemon.toml", "viewer.toml"] {
        for question in ["tasks --all --framework private", "inspect fw-1.1.0", "inspect fw-1"] {
            let answer = scratch.ok(&format!("tender --access {access} {question} --json"));
            assert!(answer.contains("private") && !answer.contains("swordfish"), "{access}: {answer}");
        }
        scratch.fails(&format!("tender --access {access} get fw-1.1.0 out"), "token cannot");
    }
}

/// Has as many frameworks begin and end as the registry remembers.
async fn churn_frameworks(access: Access) {
    const AT_ONCE: usize = 8;
    let mut clients = JoinSet::new();
    for access in std::iter::repeat_n(access, AT_ONCE) {
        clients.spawn(async move {
            for _ in 0..limits::Stored::NEWEST.ended_frameworks.div_ceil(AT_ONCE) {
                let (scheduler, _events) =
                    Scheduler::connect(&access, Framework::new("brief")).await.unwrap();
                scheduler.finish().await.unwrap();
            }
        });
    }
    clients.join_all().await;
}

/// Whether the leader has the first job's task in memory, and whether it has that job.
async fn is_in_memory(access: Access) -> [bool; 2] {
    let mut discovery = LeaderDiscovery::start(access, PeerKind::Client, Term(0));
    let (link, _control) = discovery.leader().await.unwrap();
    let filter = TaskFilter { ended_too: true, is_recent_only: true, ..TaskFilter::default() };
    let tasks = link.request(&Request::Tasks { after: None, filter }).await.unwrap();
    let request = Request::Frameworks {
        after: None,
        ended_too: true,
        filter: Default::default(),
        is_recent_only: true,
    };
    let (Reply::Tasks(tasks), Reply::Frameworks(frameworks)) = (tasks, link.request(&request).await.unwrap())
    else {
        panic!("the replies do not fit the requests");
    };
    [tasks.rows[0].id.framework, frameworks.rows[0].id].map(|oldest| oldest == FrameworkId(1))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_a_neighbours_flood_has_pushed_out_of_memory_is_still_there_and_still_private() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--any-user")];
    for (file, flag) in [("nobody", "--user nobody"), ("daemon", "--user daemon"), ("viewer", "--viewer")] {
        scratch.write(&format!("{file}.toml"), scratch.ok(&format!("tender token create {flag}")));
    }
    let job = scratch.spawn(scratch.script("--access nobody.toml --name private", SCRIPT));
    until(|| job.stdout(), "kept\n");
    check_who_sees_what(&scratch);
    scratch.write("go", "");
    job.succeeds();
    check_who_sees_what(&scratch);
    assert_eq!(is_in_memory(scratch.access("access.toml")).await, [true; 2]);

    let _swarm = scratch.swarm("1 cpus:256;mem:64GiB;emulated:256");
    let flood = limits::ENDED_TASKS + 1;
    scratch.ok(&format!(
        "tender --access daemon.toml run --name flood --count {flood} --quiet --resources emulated:1 -- true"
    ));
    churn_frameworks(scratch.read("daemon.toml").parse().unwrap()).await;
    assert_eq!(is_in_memory(scratch.access("access.toml")).await, [false; 2]);

    check_who_sees_what(&scratch);
    assert!(scratch.ok("tender --access nobody.toml inspect private --json").contains("swordfish"));
    assert_eq!(scratch.columns("frameworks --all --user nobody", &["id", "finished"]), [json!(["fw-1", 1])]);
    let ids = scratch.column("tasks --all --framework flood --state finished", "id");
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (flood, flood));
}

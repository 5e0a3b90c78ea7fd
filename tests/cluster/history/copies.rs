//! The history on other masters, and in backups. The agent is stopped first, so that it cannot make up for a loss.

use serde_json::Value;

use crate::harness::{Scratch, until};
use crate::http::Http;
use crate::several::Masters;

#[test]
fn a_master_that_was_down_while_the_log_was_purged_and_one_that_joins_later_lead_with_the_whole_history() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let agent = scratch.agent("a1", "");
    scratch.ok("tender run --name early --count 5 -- true");
    masters.kill(2);
    masters.await_states(&["follower", "leader", "unreachable"]);
    scratch.ok("tender run --name missed --count 7 -- echo only-in-the-log");
    let logs_with_job =
        || scratch.files_with("master/store.redb m1/store.redb", "only-in-the-log").lines().count();
    assert_eq!(logs_with_job(), 2);
    // The end of a detached job has the log purged.
    scratch.ok(&format!("tender wait {}", scratch.detach("", "true")));
    until(|| (logs_with_job(), scratch.listing("tasks").len()), (0, 0));
    drop(agent);
    // What has ended is stored ahead of any other change.
    scratch.ok("tender token create --viewer");
    let past = scratch.past();
    assert_eq!(scratch.tasks_charged(), 13);

    masters.start(2, "");
    masters.join(3, "");
    masters.await_states(&["follower", "follower", "follower", "leader"]);
    until(|| masters.listed_in("master/access.toml").len(), 4);
    masters.remove(0);
    masters.await_states(&["follower", "follower", "leader"]);
    masters.remove(1);
    masters.await_states(&["follower", "leader"]);
    assert_eq!(scratch.past(), past);
    masters.remove(masters.leader());
    masters.await_states(&["leader"]);
    assert_eq!(scratch.past(), past);
}

#[test]
fn a_backup_and_a_stopped_masters_folder_each_restore_the_history_and_it_goes_on_from_there() {
    let (scratch, daemons) = Scratch::with_cluster();
    scratch.ok("tender run --name saved --count 3 -- true");
    let past = scratch.past();
    scratch.ok("tender backup file");
    // Nothing reads of these, so they are likely to be in the log alone.
    scratch.ok("tender run --name unsaved --count 2 -- true");
    drop(daemons);
    std::fs::rename(scratch.path("master"), scratch.path("folder")).unwrap();

    for (source, tasks) in [("file", 3), ("folder", 5)] {
        scratch.ok(&format!("tender-master --dir master --listen {} --restore {source}", scratch.address));
        let master = scratch.master("");
        assert_eq!(scratch.past()[..3], past[..3], "{source}");
        assert_eq!((scratch.listing("tasks --all").len(), scratch.tasks_charged()), (tasks, tasks as u64));

        let agent = scratch.agent(&format!("after-{source}"), "");
        scratch.ok("tender run -- true");
        drop((master, agent));
        let master = scratch.master("");
        assert_eq!(scratch.tasks_charged(), tasks as u64 + 1, "{source}");
        assert_eq!(Http::new(&scratch).get("summary")["history_fault"], Value::Null);
        drop(master);
        std::fs::remove_dir_all(scratch.path("master")).unwrap();
    }
}

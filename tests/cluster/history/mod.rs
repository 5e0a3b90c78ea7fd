//! What ran is remembered, with what it cost, whoever leads.

mod accounting;
mod copies;
mod limits;
mod listings;
mod outages;
mod output;
mod privacy;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::Scratch;

impl Scratch {
    /// What `tender inspect` says of a task or a framework.
    fn inspect(&self, what: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("tender inspect {what} --json"))).unwrap()
    }

    /// The number of tasks in each row of `tender usage`, by `user` or by `pool`.
    fn tasks_by(&self, key: &str) -> BTreeMap<String, u64> {
        let entry = |row: &Value| (row[key].as_str().unwrap().into(), row["tasks"].as_u64().unwrap());
        self.listing(&format!("usage --by {key}")).iter().map(entry).collect()
    }

    /// The number of tasks that `tender usage` has in all.
    fn tasks_charged(&self) -> u64 {
        self.tasks_by("user").values().sum()
    }

    /// All that is remembered of an idle cluster's past, for comparing one leader with another.
    fn past(&self) -> Vec<Value> {
        let task_keys =
            ["id", "name", "user", "agent", "state", "exit_code", "command", "cpu_seconds", "peak_mem"];
        let tasks = self.columns("tasks --all", &task_keys);
        let frameworks = self.columns("frameworks --all", &["id", "name", "state", "finished", "failed"]);
        [tasks, frameworks, self.listing("usage")].concat()
    }
}

fn counts<const N: usize>(rows: [(&str, u64); N]) -> BTreeMap<String, u64> {
    rows.map(|(name, tasks)| (name.into(), tasks)).into()
}

//! What the gateways put in the opaque bytes of Tender's own messages. Agents store all of it, so it is versioned.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tender_protocol::{Resources, TaskId, codec};

use crate::json;
use crate::scheduler::FrameworkInfo;
use crate::status::TaskStatus;
use crate::task::{ExecutorInfo, TaskInfo};
use crate::values::{Data, Id};

/// What a gateway must know to recover a task or an executor, and Tender's own records lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// The id that the framework has given to the task or executor.
    pub id: Id,
    pub name: String,
    /// The id of the task's executor.
    pub executor: Id,
    /// A hash of the `ExecutorInfo`, if this stands for an executor. It tells that from another of the same id.
    pub fingerprint: Option<u64>,
    /// The first task of the task's group.
    pub group: Option<TaskId>,
    /// What the task holds of each reservation, by the reservation's fingerprint.
    pub reserved: Vec<(u64, Resources)>,
}

/// The stored form of a [`Note`].
#[derive(Serialize, Deserialize)]
enum VersionedNote {
    V1(Note),
}

impl Note {
    pub fn pack(self) -> Bytes {
        codec::fixed::encode(&VersionedNote::V1(self)).into()
    }

    /// Decodes a note. It gives `None` for that of a task that is not Mesos's.
    pub fn unpack(bytes: &[u8]) -> Option<Self> {
        codec::fixed::decode(bytes).ok().map(|VersionedNote::V1(note)| note)
    }
}

/// What an executor is told as it subscribes, as far as the master knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecutorSetup {
    pub executor: ExecutorInfo,
    pub framework: FrameworkInfo,
    pub agent_id: Id,
    pub hostname: String,
}

/// A task on its way to an executor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub task: TaskInfo,
    /// The first task of the task's group, and the group's size.
    pub group: Option<(TaskId, usize)>,
}

/// A message between the gateways. It travels as JSON, with its `data` beside that to save the cost of base64.
pub trait Payload: Serialize + DeserializeOwned {
    /// The message's `data` field.
    fn data(&mut self) -> &mut Option<Data>;

    fn pack(mut self) -> Bytes {
        let data = self.data().take().map(|data| data.0);
        codec::fixed::encode(&Envelope::V1 { json: json::write(&self).to_string(), data }).into()
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        let Envelope::V1 { json, data } = codec::fixed::decode(bytes).ok()?;
        let mut payload: Self = serde_json::from_str(&json).ok()?;
        *payload.data() = data.map(Data);
        Some(payload)
    }
}

/// The stored form of a [`Payload`].
#[derive(Serialize, Deserialize)]
enum Envelope {
    V1 { json: String, data: Option<Bytes> },
}

impl Payload for ExecutorSetup {
    fn data(&mut self) -> &mut Option<Data> {
        &mut self.executor.data
    }
}

impl Payload for Assignment {
    fn data(&mut self) -> &mut Option<Data> {
        &mut self.task.data
    }
}

impl Payload for TaskStatus {
    fn data(&mut self) -> &mut Option<Data> {
        &mut self.data
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::FrameworkId;

    use super::*;
    use crate::status::{Source, State};

    #[test]
    fn the_stored_formats_are_unchanged() {
        let note = Note {
            id: "t".into(),
            name: "n".into(),
            executor: "e".into(),
            fingerprint: Some(1),
            group: Some(TaskId::of_driver(FrameworkId(2), 3)),
            reserved: vec![(4, "cpus:0.005".parse().unwrap())],
        };
        assert_eq!(hex::encode(note.clone().pack()), "000174016e016501010102000301040100050000");
        assert_eq!(Note::unpack(&note.clone().pack()), Some(note));

        let data = Some(Data(Bytes::from_static(b"\x00\xff")));
        let status = TaskStatus { data, ..TaskStatus::new("t".into(), State::TaskFailed, Source::Executor) };
        let stored = b"\x00\x4a{\"source\":\"SOURCE_EXECUTOR\",\"state\":\"TASK_FAILED\",\"task_id\":{\"value\":\"t\"}}\x01\x02\x00\xff";
        assert_eq!(TaskStatus::unpack(stored), Some(status.clone()));
        assert_eq!(TaskStatus::unpack(&status.clone().pack()), Some(status));
    }
}

//! Keeping one copy of each function, and sending it to each worker once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tender_sdk::Bytes;

use crate::wire::{FunctionId, ToWorker, Value};

/// How many functions a worker keeps, and how many bytes of them beside the latest.
pub(crate) const KEPT: usize = 64;
const KEPT_BYTES: usize = 32 << 20;

/// A function that calls can name. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Function(Arc<(FunctionId, Bytes)>);

impl Function {
    pub fn id(&self) -> FunctionId {
        self.0.0
    }

    fn code(&self) -> &Bytes {
        &self.0.1
    }
}

/// A caller's functions, by their code.
#[derive(Default)]
pub(crate) struct Functions {
    by_code: HashMap<Bytes, Function>,
    last_id: FunctionId,
    /// How many functions were in use at the last sweep, and the bytes that have been added since.
    swept: usize,
    added_bytes: usize,
}

impl Functions {
    pub(crate) fn intern(&mut self, code: Bytes) -> Function {
        if let Some(function) = self.by_code.get(&code) {
            return function.clone();
        }
        self.added_bytes += code.len();
        if self.by_code.len() > 2 * self.swept + KEPT || self.added_bytes > KEPT_BYTES {
            self.sweep();
        }
        self.last_id += 1;
        let function = Function(Arc::new((self.last_id, code.clone())));
        self.by_code.insert(code, function.clone());
        function
    }

    /// Drops the functions that no call and no worker has.
    pub(crate) fn sweep(&mut self) {
        self.by_code.retain(|_, function| Arc::strong_count(&function.0) > 1);
        (self.swept, self.added_bytes) = (self.by_code.len(), 0);
    }
}

/// The functions that one worker has, the most recently used first.
#[derive(Default)]
pub(crate) struct Known(VecDeque<Function>);

impl Known {
    /// Gives the messages after which the worker has this function.
    pub(crate) fn teach(&mut self, function: &Function) -> Vec<(ToWorker, Value)> {
        let position = self.0.iter().position(|known| known.id() == function.id());
        if let Some(known) = position.and_then(|position| self.0.remove(position)) {
            self.0.push_front(known);
            return Vec::new();
        }
        let mut bytes = 0;
        let fits = |known: &&Function| {
            bytes += known.code().len();
            bytes <= KEPT_BYTES
        };
        let kept = self.0.iter().take(KEPT - 1).take_while(fits).count();
        let forget = |old: Function| (ToWorker::Forget(old.id()), Value::default());
        let mut messages: Vec<_> = self.0.drain(kept..).map(forget).collect();
        messages.push((ToWorker::Learn(function.id()), Value::from_iter([function.code().clone()])));
        self.0.push_front(function.clone());
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_sent_once_until_the_worker_has_had_to_forget_it() {
        let (mut functions, mut known) = (Functions::default(), Known::default());
        let mut teach = |code: usize| {
            let messages = known.teach(&functions.intern(code.to_string().into()));
            messages.into_iter().map(|(message, _)| message).collect::<Vec<_>>()
        };
        for code in 1..=KEPT {
            assert_eq!(teach(code), [ToWorker::Learn(code as u64)]);
        }
        assert_eq!(teach(1), []);
        assert_eq!(teach(0), [ToWorker::Forget(2), ToWorker::Learn(KEPT as u64 + 1)]);
    }

    #[test]
    fn functions_that_are_out_of_use_do_not_pile_up() {
        let mut functions = Functions::default();
        let held = functions.intern("held".into());
        for code in 0..10_000 {
            functions.intern(code.to_string().into());
        }
        assert!(functions.by_code.len() < 2 * KEPT);
        assert_eq!(functions.intern("held".into()).id(), held.id());
    }
}

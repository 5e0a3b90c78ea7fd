//! Cutting a task's output into what can be printed between that of other tasks.

use tender_sdk::limits;

/// How the tasks' output is printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// As it comes.
    Bytes,
    /// By whole lines, so that several tasks do not mix within one.
    Lines,
    /// By whole lines, each after its task's index.
    Tagged,
}

impl Style {
    pub fn of(tasks: u64, is_tagged: bool) -> Self {
        match (is_tagged, tasks) {
            (true, _) => Style::Tagged,
            (false, 2..) => Style::Lines,
            (false, _) => Style::Bytes,
        }
    }
}

/// One stream on its way to being printed.
pub struct Lines {
    style: Style,
    /// What each line begins with, if anything.
    tag: Option<String>,
    pending: Vec<u8>,
    /// Whether a part of the present line has been given out, as it was too long to wait for.
    is_within_line: bool,
}

impl Lines {
    pub fn new(style: Style, index: Option<u64>) -> Self {
        Lines {
            style,
            tag: index.map(|index| format!("[{index}] ")),
            pending: Vec::new(),
            is_within_line: false,
        }
    }

    /// Takes the next bytes, and gives what need not wait for more.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let searched = self.pending.len().saturating_sub(1);
        self.pending.extend_from_slice(bytes);
        let all = self.pending.len();
        let length = match (searched..all).rfind(|&index| is_line_end(&self.pending, index)) {
            _ if self.style == Style::Bytes => all,
            Some(last) => last + 1,
            None if all > limits::LINE_BYTES => all,
            None => return Vec::new(),
        };
        self.take(length)
    }

    /// Gives the rest. A tagged line is ended, as the next task's tag must begin one.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut rest = self.take(self.pending.len());
        rest.extend((self.tag.is_some() && self.is_within_line).then_some(b'\n'));
        rest
    }

    /// How many of the bytes that it has taken it has not yet given.
    pub fn held_back(&self) -> usize {
        self.pending.len()
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let Some(tag) = &self.tag else {
            let rest = self.pending.split_off(length);
            return std::mem::replace(&mut self.pending, rest);
        };
        let mut tagged = Vec::with_capacity(length + tag.len());
        for index in 0..length {
            if !self.is_within_line {
                tagged.extend_from_slice(tag.as_bytes());
            }
            tagged.push(self.pending[index]);
            self.is_within_line = !is_line_end(&self.pending, index);
        }
        self.pending.drain(..length);
        tagged
    }
}

/// A carriage return ends a line of progress, unless a line feed follows it or may be about to.
fn is_line_end(bytes: &[u8], index: usize) -> bool {
    bytes[index] == b'\n'
        || (bytes[index] == b'\r' && bytes.get(index + 1).is_some_and(|&next| next != b'\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(style: Style, pieces: &[&str]) -> Vec<String> {
        let mut lines = Lines::new(style, (style == Style::Tagged).then_some(7));
        let mut all = Vec::from_iter(pieces.iter().map(|piece| lines.push(piece.as_bytes())));
        all.push(lines.finish());
        all.into_iter().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
    }

    #[test]
    fn only_whole_lines_are_given_and_each_has_its_tag() {
        let pieces = ["a\n\nb\r", "\n1%\r", "2%"];
        assert_eq!(printed(Style::Bytes, &pieces), ["a\n\nb\r", "\n1%\r", "2%", ""]);
        assert_eq!(printed(Style::Lines, &pieces), ["a\n\n", "b\r\n", "1%\r", "2%"]);
        assert_eq!(printed(Style::Tagged, &pieces), ["[7] a\n[7] \n", "[7] b\r\n", "[7] 1%\r", "[7] 2%\n"]);
    }

    #[test]
    fn a_line_that_is_too_long_to_wait_for_has_one_tag() {
        let long = "x".repeat(limits::LINE_BYTES + 1);
        assert!(
            printed(Style::Tagged, &[&long, "y\n"]) == [format!("[7] {long}"), "y\n".into(), String::new()]
        );
    }
}

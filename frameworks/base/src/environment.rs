//! Passing the submitter's environment on to tasks.

use crate::say;

/// What the variables that Tender sets begin with.
pub const OWN_PREFIX: &str = "TENDER_";
/// The variables that are true only of the submitter's machine or account.
const LOCAL_VARIABLES: [&str; 6] =
    ["TMPDIR", "HOSTNAME", "USER", "LOGNAME", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];

/// The variables of this process that are true on other machines too.
pub fn portable() -> Vec<(String, String)> {
    let mut portable = Vec::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        match value.into_string() {
            _ if LOCAL_VARIABLES.contains(&name.as_str()) || name.starts_with(OWN_PREFIX) => {}
            Ok(value) => portable.push((name, value)),
            Err(_) => {
                say(format_args!(
                    "the variable {name} is not passed to the tasks, as its value is not UTF-8"
                ));
            }
        }
    }
    portable
}

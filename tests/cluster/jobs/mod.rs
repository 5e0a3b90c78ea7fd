//! A day's work with `tender run`: its surroundings, sweeps, input, sessions, later runs and secrets.

mod input;
mod later;
mod secrets;
mod sessions;
mod surroundings;
mod sweeps;

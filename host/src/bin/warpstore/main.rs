//! The `warpstore` command. Each subcommand has its own file.

// These macros panic when their stream is closed; `console` does not.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod console;
mod csv;
mod demo;
mod describe;
mod device;
mod eval;
mod export;
mod flags;
mod footer;
mod generate;
mod import;
mod inspect;
mod lookup;
mod notes;
mod output;
mod paddle;
mod placement;
mod predict;
mod progress;
mod report;
mod sample;
mod save_folder;
mod saved;
mod shards;
mod temporary;
mod train;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Embedding tables and graph sampling on the GPU.
#[derive(Parser)]
#[command(name = "warpstore", version)]
enum Command {
    /// Train a factorization machine on click logs.
    Train(Box<train::flags::Arguments>),
    /// Score a saved model on click logs.
    Eval(eval::Arguments),
    /// Print a saved model's click probability for each row.
    Predict(predict::Arguments),
    /// Check a checkpoint and describe it.
    Inspect(inspect::Arguments),
    /// Print the vector that a saved model has for a cell's value.
    Lookup(lookup::Arguments),
    /// Turn vectors in Parquet, or Paddle's text tables, into a checkpoint.
    Import(import::Arguments),
    /// Write a checkpoint's keys and vectors as Parquet, or as Paddle's text tables.
    Export(export::Arguments),
    /// Generate a click log with pairwise effects, and train on it with and without vectors.
    Demo(demo::Arguments),
    /// Sample the neighbourhood of some nodes from an edge list.
    Sample(sample::Arguments),
    /// Write a made-up click log in Criteo's layout.
    Generate(generate::Arguments),
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run(std::env::args_os()))
}

/// Runs a command line, and gives the exit status. The Python package builds this file as a library
/// and starts here.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    console::show_warnings();
    let result = match Command::parse_from(words) {
        Command::Train(arguments) => train::run(&arguments),
        Command::Eval(arguments) => eval::run(&arguments),
        Command::Predict(arguments) => predict::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Lookup(arguments) => lookup::run(&arguments),
        Command::Import(arguments) => import::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Sample(arguments) => sample::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
    };
    if let Err(error) = &result {
        console::say(format_args!("error: {error:#}"));
    }
    u8::from(result.is_err())
}

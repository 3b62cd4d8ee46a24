//! The `warpstore` command. Each subcommand has its own file.

mod demo;
mod device;
mod generate;
mod progress;
mod sample;
mod train;

use std::process::ExitCode;

use clap::Parser;

/// Embedding tables and graph sampling on the GPU.
#[derive(Parser)]
#[command(name = "warpstore", version)]
enum Command {
    /// Train a factorization machine on click logs.
    Train(train::Arguments),
    /// Generate a click log with pairwise effects, and train on it with and without vectors.
    Demo(demo::Arguments),
    /// Sample the neighbourhood of some nodes from an edge list.
    Sample(sample::Arguments),
    /// Write a made-up click log in Criteo's layout.
    Generate(generate::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Train(arguments) => train::run(&arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Sample(arguments) => sample::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

//! The `warpstore` command. Each subcommand has its own file.

mod generate;

use std::process::ExitCode;

use clap::Parser;

/// Embedding tables and graph sampling on the GPU.
#[derive(Parser)]
#[command(name = "warpstore", version)]
enum Command {
    /// Write a made-up click log in Criteo's layout.
    Generate(generate::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Generate(arguments) => generate::run(&arguments),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

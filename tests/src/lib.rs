//! The integration tests: one binary, with a module for each subject.

#![cfg(test)]

#[macro_use]
mod command;
#[macro_use]
mod support;

mod ageing;
mod aggregate;
mod auto_traits;
mod bounded;
mod cached;
mod change;
#[macro_use]
mod checkpoint;
mod cluster;
mod device;
#[cfg(feature = "cuda")]
mod driver;
mod embedding;
mod files;
mod fuzz;
mod graph;
mod host_memory;
mod map;
mod map_add;
mod out_of_memory;
#[cfg(unix)]
mod outputs;
mod own_kernel;
mod paddle;
mod passes;
mod readers;
mod saved_models;
mod serving;
mod soak;
mod tables;
mod train;
mod train_model;
mod vectors;
mod warnings;

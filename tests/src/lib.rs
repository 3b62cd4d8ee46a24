//! The integration tests: one binary, with a module for each subject.

#![cfg(test)]

#[macro_use]
mod support;

mod ageing;
mod checkpoint;
mod command;
mod device;
mod embedding;
mod files;
mod graph;
mod map;
mod paddle;
mod passes;
mod readers;
mod saved_models;
mod tables;
mod train;
mod train_model;

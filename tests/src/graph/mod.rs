//! Graph tables, sampling, relabelling, their readers and their command.

mod batch;
mod command;
mod csc;
mod distribution;
mod golden;
mod model;
mod out_of_memory;
mod readers;
mod relabel;
mod table;
mod threads;

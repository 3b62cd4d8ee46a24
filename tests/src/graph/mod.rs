//! Graph tables, sampling, relabelling, their readers and their command.

mod batch;
mod blocks;
mod build;
mod chi_square;
mod command;
mod csc;
mod distribution;
mod edge_cases;
mod edge_doubts;
mod edge_reader;
mod features;
mod golden;
mod huge;
mod link_times;
mod links;
mod loaders;
mod matrix_files;
pub mod model;
mod out_of_memory;
mod readers;
mod relabel;
mod table;
mod threads;
pub mod typed;
pub mod typed_model;
mod weighted;

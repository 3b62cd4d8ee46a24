//! Relabelling.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use warpstore::graph::relabel;

use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, splitmix64, uniform};

pub fn run(suite: &mut Suite) -> Result<()> {
    let stream = suite.stream();
    for bits_of_n in [18, 22] {
        let (name, waiting) =
            (format!("reindex/{bits_of_n}"), format!("reindex/{bits_of_n}-and-wait"));
        if !suite.wants_any([&name, &waiting]) {
            continue;
        }
        let len = suite.size(1 << bits_of_n, 1 << (bits_of_n - 2));
        let ids = batches(&stream, len, |batch, at| splitmix64(uniform(bits(batch, at), len / 2)))?;
        suite.time_part(Row::new(name), |batch, timer| {
            timer.time(|| Ok(relabel(&stream, &ids[batch])?)).map(drop)
        })?;
        let call = |batch: usize| Ok(relabel(&stream, &ids[batch])?.into_parts(&stream)?);
        suite.time_part(Row::new(waiting), |batch, timer| timer.time(|| call(batch)).map(drop))?;

        let (nodes, index) = call(0)?;
        let (nodes, mut labels) = (nodes.to_vec(&stream)?, HashMap::new());
        for (id, label) in ids[0].to_vec(&stream)?.into_iter().zip(index.to_vec(&stream)?) {
            let next = labels.len() as u64;
            ensure!(*labels.entry(id).or_insert(next) == label, "id {id} has the wrong label");
            ensure!(nodes[label as usize] == id, "label {label} has the wrong id");
        }
        ensure!(nodes.len() == labels.len(), "the number of nodes is wrong");
    }
    Ok(())
}

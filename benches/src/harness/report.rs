//! The table that is printed, and `bench.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use serde_json::{Map, Value, json};
use warpstore::Device;

use super::peers::{FbgemmRow, Peers};

/// A benchmark that is timed.
#[derive(Clone)]
pub struct Row {
    pub(super) name: String,
    bytes: Option<usize>,
}

impl Row {
    /// A row with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), bytes: None }
    }

    /// The name, which is also the key in `bench.json` and `peers.json`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that one run must read and write, for a rate to compare with `floor/copy`.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { bytes: Some(bytes), ..self }
    }
}

#[derive(Clone)]
pub(super) struct Report {
    device: String,
    on_gpu: bool,
    peers: Peers,
    times: Vec<(Row, f64)>,
    /// By the name of our row. An error says why it was skipped.
    fbgemm: BTreeMap<String, Result<FbgemmRow, String>>,
    figures: Vec<(String, f64, String)>,
    notes: Vec<(String, String)>,
}

impl Report {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            device: device.name(),
            on_gpu: device.is_cuda(),
            peers: Peers::load()?,
            times: Vec::new(),
            fbgemm: BTreeMap::new(),
            figures: Vec::new(),
            notes: Vec::new(),
        })
    }

    pub fn time(&mut self, row: Row, microseconds: f64) {
        self.times.push((row, microseconds));
    }

    pub fn timed(&self) -> impl Iterator<Item = &str> {
        self.times.iter().map(|(row, _)| row.name())
    }

    pub fn fbgemm(&mut self, row: String, found: Result<FbgemmRow, String>) {
        self.fbgemm.insert(row, found);
    }

    pub fn figure(&mut self, name: &str, value: f64, unit: &str) {
        self.figures.push((name.into(), value, unit.into()));
    }

    pub fn note(&mut self, name: &str, text: &str) {
        self.notes.push((name.into(), text.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty() && self.figures.is_empty() && self.notes.is_empty()
    }

    pub fn to_json(&self) -> Value {
        let times: Map<_, _> = (self.times.iter())
            .map(|(row, time)| (row.name.clone(), json!((time * 10.0).round() / 10.0)))
            .collect();
        let figures: Map<_, _> = (self.figures.iter())
            .map(|(name, value, unit)| (name.clone(), json!({ "value": value, "unit": unit })))
            .collect();
        let bytes: Map<_, _> = (self.times.iter())
            .filter_map(|(row, _)| Some((row.name.clone(), json!(row.bytes?))))
            .collect();
        let fbgemm: Map<_, _> = (self.fbgemm.iter())
            .map(|(row, found)| match found {
                Ok(found) => (row.clone(), found.to_json()),
                Err(reason) => (row.clone(), json!({ "skipped": reason })),
            })
            .collect();
        let notes: BTreeMap<_, _> = self.notes.iter().cloned().collect();
        json!({
            "device": self.device,
            "microseconds": times,
            "bytes": bytes,
            "fbgemm": fbgemm,
            "figures": figures,
            "notes": notes,
        })
    }

    /// The report's last column.
    fn peer(&self, row: &str) -> Option<String> {
        let Some(found) = self.fbgemm.get(row) else {
            let (name, time) = self.peers.fastest(&self.device, row)?;
            return Some(format!("{time:>14.0} {name}"));
        };
        let Ok(found) = found else { return Some(format!("{:>14} FBGEMM", "skipped")) };
        let (setting, best) = found.best()?;
        let default = found.by_default().map(|time| format!("; {time:.0} by default"));
        Some(format!("{best:>14.0} FBGEMM ({setting}){}", default.unwrap_or_default()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.times.is_empty() {
            let caveat = if self.on_gpu { "" } else { "; workloads are smaller than on a GPU" };
            writeln!(f, "Median microseconds on {}{caveat}.", self.device)?;
            writeln!(f, "{:<32}{:>10}{:>8}{:>14}", "", "measured", "GB/s", "fastest peer")?;
        }
        for (row, time) in &self.times {
            let rate = row.bytes.map(|bytes| format!("{:.1}", bytes as f64 / time / 1e3));
            let [rate, peer] = [rate, self.peer(&row.name)].map(Option::unwrap_or_default);
            let line = format!("{:<32}{time:>10.1}{rate:>8}{peer}", row.name);
            writeln!(f, "{}", line.trim_end())?;
        }
        for (name, value, unit) in &self.figures {
            writeln!(f, "{name:<32}{value:>10.2} {unit}")?;
        }
        for reason in BTreeSet::from_iter(self.fbgemm.values().filter_map(|row| row.as_ref().err()))
        {
            writeln!(f, "{:<31} skipped: {reason}", "fbgemm")?;
        }
        self.notes.iter().try_for_each(|(name, text)| writeln!(f, "{name:<31} {text}"))
    }
}

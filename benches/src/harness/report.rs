//! The table that is printed, and `bench.json`.

use std::fmt;

use serde_json::{Map, Value, json};
use warpstore::Device;

/// What an H100 copies in a microsecond, counting bytes read and bytes written.
const BYTES_PER_MICROSECOND: f64 = 3.0e6;

/// A benchmark's name, and the times in microseconds on an H100 that it is compared with.
#[derive(Clone)]
pub struct Row {
    pub(super) name: String,
    floor: Option<f64>,
    peer: Option<(&'static str, f64)>,
    target: Option<f64>,
}

impl Row {
    /// A row with nothing to compare it with.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), floor: None, peer: None, target: None }
    }

    /// The name, which is also the key in `bench.json`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The time that no implementation is expected to beat.
    pub fn floor(self, microseconds: f64) -> Self {
        Self { floor: Some(microseconds), ..self }
    }

    /// Unless the row has a floor, sets it to the time that moving this many bytes takes.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { floor: self.floor.or(Some(bytes as f64 / BYTES_PER_MICROSECOND)), ..self }
    }

    /// The best other implementation, and its time.
    pub fn peer(self, name: &'static str, microseconds: f64) -> Self {
        Self { peer: Some((name, microseconds)), ..self }
    }

    /// The time to reach.
    pub fn target(self, microseconds: f64) -> Self {
        Self { target: Some(microseconds), ..self }
    }
}

#[derive(Clone)]
pub(super) struct Report {
    device: String,
    on_gpu: bool,
    times: Vec<(Row, f64)>,
    figures: Vec<(String, f64, String)>,
    notes: Vec<(String, String)>,
}

impl Report {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.name(),
            on_gpu: device.is_cuda(),
            times: Vec::new(),
            figures: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn time(&mut self, row: Row, microseconds: f64) {
        // The CPU runs smaller workloads, to which the comparisons do not apply.
        self.times.push((if self.on_gpu { row } else { Row::new(row.name) }, microseconds));
    }

    pub fn figure(&mut self, name: &str, value: f64, unit: &str) {
        self.figures.push((name.into(), value, unit.into()));
    }

    pub fn note(&mut self, name: &str, text: &str) {
        self.notes.push((name.into(), text.into()));
    }

    pub fn measured(&self, name: &str) -> Option<f64> {
        self.times.iter().find(|(row, _)| row.name == name).map(|&(_, time)| time)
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
        json!({ "device": self.device, "microseconds": times, "figures": figures })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.times.is_empty() {
            let caveat = match self.on_gpu {
                true => "floors, targets and peers are for an H100",
                false => "workloads are smaller than on a GPU",
            };
            writeln!(f, "Median microseconds on {}; {caveat}.", self.device)?;
            writeln!(f, "{:<28}{:>10}{:>8}{:>8}{:>15}", "", "measured", "floor", "target", "peer")?;
        }
        let cell = |time: Option<f64>| time.map_or(String::new(), |time| format!("{time:.0}"));
        for (row, time) in &self.times {
            let verdict =
                row.target.map_or("", |target| if *time <= target { "met" } else { "MISSED" });
            let line = format!(
                "{:<28}{time:>10.1}{:>8}{:>8} {verdict:<6}{:>8} {}",
                row.name,
                cell(row.floor),
                cell(row.target),
                cell(row.peer.map(|(_, time)| time)),
                row.peer.map_or("", |(name, _)| name),
            );
            writeln!(f, "{}", line.trim_end())?;
        }
        for (name, value, unit) in &self.figures {
            writeln!(f, "{name:<28}{value:>10.2} {unit}")?;
        }
        self.notes.iter().try_for_each(|(name, text)| writeln!(f, "{name:<27} {text}"))
    }
}

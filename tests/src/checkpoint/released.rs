//! Models that version 0.1.0 saved, with what it predicted for rows whose keys have since changed.

use std::fs;

use warpstore::Stream;

use crate::command::{Shell, device_flag};
use crate::files::Scratch;

on_cpu_and_gpu!(a_table_model_predicts_as_it_did, a_multislot_model_predicts_as_it_did);

fn a_table_model_predicts_as_it_did(stream: &Stream) {
    let folder = kept!("v1-model-table": "manifest.json", "part-95d17b6556235d0f-000-00000.safetensors", "rows.csv", "predictions.txt");
    assert_predicts_as_it_did(stream, folder, "rows.csv");
}

fn a_multislot_model_predicts_as_it_did(stream: &Stream) {
    let folder = kept!("v1-model-multislot": "manifest.json", "part-85a4ad891edc1a2f-000-00000.safetensors", "rows.txt", "predictions.txt");
    assert_predicts_as_it_did(stream, folder, "rows.txt");
}

fn assert_predicts_as_it_did(stream: &Stream, folder: Scratch, rows: &str) {
    let expected = fs::read_to_string(folder.path("predictions.txt")).unwrap();
    let mut shell = Shell::empty(device_flag(stream));
    shell.scratch = folder;
    let check = |model: &str, flags: &str| {
        let printed = shell.text(&format!("predict --model {model} --data {rows} {flags}"));
        // The predictions are the CPU's, from which a GPU's differ by rounding.
        let tolerance = if stream.device().is_cuda() { 1e-6 } else { 0.0 };
        let [found, expected] = [&printed, &expected]
            .map(|text| Vec::from_iter(text.lines().map(|line| line.parse::<f64>().unwrap())));
        let are_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance);
        assert!(are_close && found.len() == expected.len(), "{model} {flags}: {printed}");
    };
    let keys = shell.json("inspect .")["keys"].clone();
    for flags in ["", "--shards 3", "--device-memory 1kB", "--batch-size 1"] {
        check(".", flags);
        let resume = format!("train --data {rows} --resume . --rate 0 --save next --overwrite");
        assert_eq!(shell.json(&format!("{resume} {flags}"))["keys"], keys, "{flags}");
        check("next", "");
    }
}

//! Predicting from a serving table.

use warpstore::Stream;
use warpstore::data::{Dataset, Holdout, Schema};
use warpstore::embedding::{Encoding, ServingTable};
use warpstore::models::Predictor;

use super::with_days;
use crate::command::{device_flag, outcome};

on_cpu_and_gpu!(a_serving_table_predicts_as_the_model_or_nearly, a_predictor_shares_a_follower);

fn probabilities(text: &str) -> Vec<f32> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn a_serving_table_predicts_as_the_model_or_nearly(stream: &Stream) {
    let shell = with_days(device_flag(stream));
    shell.text("train --data day1.csv --epochs 3 --save m --save-base s");
    let predict =
        |flags: &str| probabilities(&shell.text(&format!("predict --data day2.csv {flags}")));
    let exact = predict("--model m");
    for (form, most) in [("f32", 0.0), ("f16", 1e-3), ("bf16", 1e-2), ("int8", 1e-2), ("int4", 0.1)]
    {
        let served = predict(&format!("--model s --serve-as {form}"));
        assert_eq!(served, predict(&format!("--model m --serve-as {form}")));
        let worst = served.iter().zip(&exact).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst <= most && (worst == 0.0) == (form == "f32"), "{form}: {worst}");
    }
    let [full, served] = ["", "--serve-as f32"]
        .map(|flag| shell.json(&format!("eval --model m --data day2.csv {flag}")));
    assert_eq!(outcome(&full)[..4], outcome(&served)[..4]);
    assert_eq!(full["unseen_key_share"], served["unseen_key_share"]);
    shell.refuses("eval --model m --data day2.csv --serve-as int8 --shards 2", "one shard");
}

fn a_predictor_shares_a_follower(stream: &Stream) {
    let (shell, flags) = (with_days(device_flag(stream)), "--continue --save m --save-delta s");
    shell.text(&format!("train --data day1.csv {flags}"));
    let server = ServingTable::follow(stream, shell.scratch.path("s"), Encoding::F32).unwrap();
    shell.text(&format!("train --data day2.csv {flags} --shrink"));
    server.update(shell.scratch.path("s")).unwrap();
    let schema: Schema =
        serde_json::from_value(server.metadata()["model"]["schema"].take()).unwrap();
    let dataset = Dataset::unlabelled(&[shell.scratch.path("day2.csv")], &schema).unwrap();
    let mut batches = dataset.batches(4096, Holdout::NONE).unwrap();
    let mut predictor = Predictor::new(stream).unwrap();
    let logits = predictor.predict(&server, batches.next_batch().unwrap().unwrap()).unwrap().logits;
    let probability = |logit: f32| (1.0 / (1.0 + f64::from(-logit).exp())) as f32;
    let found = Vec::from_iter(logits.to_vec(stream).unwrap().into_iter().map(probability));
    assert_eq!(found, probabilities(&shell.text("predict --model m --data day2.csv")));
}

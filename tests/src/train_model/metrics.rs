//! AUC and log loss, against their definitions.

use warpstore::Stream;
use warpstore::models::{Metrics, Scores};

use crate::support::Rng;

on_each_device!(
    metrics_match_their_definitions,
    metrics_take_soft_labels,
    metrics_cope_with_ties_and_extremes,
);

fn scores(stream: &Stream, logits: &[f32], labels: &[f32]) -> Scores {
    let mut metrics = Metrics::new(stream).unwrap();
    for (logits, labels) in logits.chunks(333).zip(labels.chunks(333)) {
        metrics.add(stream, logits, labels).unwrap();
    }
    metrics.scores(stream).unwrap()
}

fn metrics_match_their_definitions(stream: &Stream) {
    for (seed, spread) in [(1, 0.5), (2, 4.0), (3, 15.0)] {
        let mut rng = Rng::new(seed);
        let logits: Vec<_> = rng.floats(1000).iter().map(|value| value * spread).collect();
        let noisy = |(logit, noise): (&f32, f32)| f32::from(*logit > noise * spread);
        let labels: Vec<_> = logits.iter().zip(rng.floats(1000)).map(noisy).collect();
        let with =
            |label| logits.iter().zip(&labels).filter(move |row| *row.1 == label).map(|row| *row.0);
        let right: usize =
            with(1.0).map(|click| with(0.0).filter(|&other| other < click).count()).sum();
        let auc = right as f64 / (with(1.0).count() * with(0.0).count()) as f64;
        let wrong_by = with(0.0).chain(with(1.0).map(|logit| -logit));
        let loss = wrong_by.map(|by| f64::from(by).exp().ln_1p()).sum::<f64>() / 1000.0;

        let found = scores(stream, &logits, &labels);
        assert_eq!(found.rows, 1000);
        assert!((found.auc.unwrap() - auc).abs() < 1e-4, "{found:?} against {auc}");
        assert!((found.log_loss.unwrap() - loss).abs() < 1e-6, "{found:?} against {loss}");
    }
}

fn metrics_take_soft_labels(stream: &Stream) {
    let mut rng = Rng::new(1);
    let logits = Vec::from_iter(rng.floats(1000).iter().map(|value| value * 4.0));
    let labels = Vec::from_iter(rng.floats(1000).iter().map(|value| (value + 0.5).clamp(0.0, 1.0)));
    let mean = |term: &dyn Fn(f64, f64) -> f64| {
        logits.iter().zip(&labels).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>() / 1000.0
    };
    let loss = |rate: f64, label: f64| -label * rate.ln() - (1.0 - label) * (1.0 - rate).ln();

    let found = scores(stream, &logits, &labels);
    assert_eq!((found.rows, found.auc), (1000, None));
    for (found, expected) in [
        (found.log_loss, mean(&|logit, label| loss(1.0 / (1.0 + (-logit).exp()), label))),
        (found.click_rate, mean(&|_, label| label)),
        (found.constant_log_loss(0.2), mean(&|_, label| loss(0.2, label))),
    ] {
        assert!((found.unwrap() - expected).abs() < 1e-6, "{found:?} against {expected}");
    }
    assert_eq!(scores(stream, &[0.0; 3], &[0.0, 1.0, 1e-30]).auc, None);
}

fn metrics_cope_with_ties_and_extremes(stream: &Stream) {
    let none = Scores { rows: 0, auc: None, log_loss: None, click_rate: None };
    assert_eq!((scores(stream, &[], &[]), none.constant_log_loss(0.5)), (none, None));
    let clicks = scores(stream, &[0.0, 1.0], &[1.0, 1.0]);
    assert_eq!(clicks.auc, None);
    assert_eq!([0.0, 1.0].map(|rate| clicks.constant_log_loss(rate)), [Some(32.0), Some(0.0)]);
    assert_eq!(scores(stream, &[0.3; 3], &[1.0, 0.0, 0.0]).auc, Some(0.5));
    let certain = [1e30, f32::NEG_INFINITY];
    let right = Scores { rows: 2, auc: Some(1.0), log_loss: Some(0.0), click_rate: Some(0.5) };
    assert_eq!(scores(stream, &certain, &[1.0, 0.0]), right);
    let wrong = Scores { auc: Some(0.0), log_loss: Some(32.0), ..right };
    assert_eq!(scores(stream, &certain, &[0.0, 1.0]), wrong);
}

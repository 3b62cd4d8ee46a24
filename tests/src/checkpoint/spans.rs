//! Makes something happen at a chosen point of a call: the start of one of its `tracing` spans.

use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Metadata, Subscriber};

/// Runs `call`, and `action` when this thread first starts the span `name`, which it must.
pub fn at_span<R>(
    name: &'static str,
    action: impl FnOnce() + Send + 'static,
    call: impl FnOnce() -> R,
) -> R {
    // With a single subscriber, `tracing` lets a thread that has none turn a span off for all.
    let _second = Dispatch::new(NoSubscriber::new());
    let hook = Arc::new(Hook { name, action: Mutex::new(Some(action)) });
    let result = tracing::subscriber::with_default(hook.clone(), call);
    assert!(hook.action.lock().unwrap().is_none(), "there was no span `{name}`");
    result
}

struct Hook<Action> {
    name: &'static str,
    action: Mutex<Option<Action>>,
}

impl<Action: FnOnce() + 'static> Subscriber for Hook<Action> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.name() == self.name
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        let action = self.action.lock().unwrap().take();
        action.into_iter().for_each(|action| action());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

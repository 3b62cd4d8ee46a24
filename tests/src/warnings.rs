//! Collects the warnings that the library logs.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    static COLLECTED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// The warnings that `work` logs on this thread, each as its message and then `name=value` for its
/// other fields.
pub fn warnings_during(work: impl FnOnce()) -> Vec<String> {
    // tracing remembers for all threads whether anyone listens to an event. A subscriber for this
    // thread alone would miss the events that another test was the first to reach.
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Collector).unwrap();
        tracing::callsite::rebuild_interest_cache();
    });
    COLLECTED.set(Some(Vec::new()));
    work();
    COLLECTED.take().expect("calls do not nest")
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => text.insert_str(0, &format!("{value:?}")),
            name => write!(text, " {name}={value:?}").unwrap(),
        });
        // A thread that is ending has nobody to collect for.
        _ = COLLECTED.try_with(|all| all.borrow_mut().as_mut().map(|all| all.push(text)));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

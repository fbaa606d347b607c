//! Running models, as they are and with each ordering taken away.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use loom::thread;

use super::atomic::{self, Fences, Site};

/// Opening a port takes more than loom's usual stack.
const STACK_WORDS: usize = 1 << 16;

#[derive(Default)]
struct Findings {
    executions: usize,
    failures: usize,
    ordered: BTreeSet<Site>,
}

/// Runs two threads against each other, and gives what each returns. A model calls this once.
pub(super) fn race<A: 'static, B: 'static>(
    fences: Fences,
    first: impl FnOnce() -> A + 'static,
    second: impl FnOnce() -> B + 'static,
) -> (A, B) {
    atomic::start_race(fences);
    let (first, second) = (thread::spawn(first), thread::spawn(second));
    (first.join().unwrap(), second.join().unwrap())
}

/// Runs every execution of each of `models` on each of `inputs`.
fn explore<T: Copy + Send + Sync + 'static>(models: &[fn(T) -> bool], inputs: &[T]) -> Findings {
    let findings = Arc::new(Mutex::new(Findings::default()));
    for (&model, &input) in models.iter().flat_map(|model| inputs.iter().map(move |it| (model, it)))
    {
        let findings = Arc::clone(&findings);
        loom::model::Builder::new().check(move || {
            let body = thread::Builder::new().stack_size(STACK_WORDS).spawn(move || model(input));
            let held = body.unwrap().join().unwrap();
            let mut findings = findings.lock().unwrap();
            findings.executions += 1;
            findings.failures += usize::from(!held);
            findings.ordered.extend(atomic::end_race());
        });
    }
    std::mem::take(&mut findings.lock().unwrap())
}

/// Shows that the models always hold, and that they would notice the loss of any one ordering.
pub(super) fn prove<T: Copy + Send + Sync + 'static>(models: &[fn(T) -> bool], inputs: &[T]) {
    let Findings { executions, failures, ordered } = explore(models, inputs);
    println!("{executions} executions");
    assert_eq!(failures, 0, "of {executions} executions");
    assert!(!ordered.is_empty(), "the code under test does not use `crate::atomic`");
    let is_needless = |&site: &Site| {
        atomic::weaken(Some(site));
        let failures = explore(models, inputs).failures;
        println!("{failures} fail if {site} is relaxed");
        failures == 0
    };
    let needless = Vec::from_iter(ordered.into_iter().filter(is_needless).map(ToString::to_string));
    atomic::weaken(None);
    assert!(needless.is_empty(), "no model needs the ordering at {needless:?}");
}

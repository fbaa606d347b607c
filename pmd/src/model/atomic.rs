//! Stand-ins for the standard atomics, which pass each operation to loom during a race.
//!
//! loom's own cannot lie in mapped memory, nor start as zeros there. So these keep the standard
//! layout, and each is given a shadow in loom by its place in memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic as real;
pub(crate) use std::sync::atomic::Ordering;

use loom::thread::{self, ThreadId};

/// The most atomics that one race can touch.
const SHADOWS: usize = 64;

/// A place in the source.
pub(super) type Site = &'static Location<'static>;

/// A loom atomic that holds the difference, by exclusive or, from the value before the race.
#[derive(Clone)]
struct Shadow {
    difference: Rc<loom::sync::atomic::AtomicU64>,
    before: u64,
}

/// Whether fences take effect in a race.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fences {
    Kept,
    /// For a witness that is read after a call, and must not gain from a fence at the call's end.
    Dropped,
}

/// The state of one execution.
struct Race {
    fences: Fences,
    /// Made before the threads start, since loom takes a creation for an unordered write.
    spare: Vec<Rc<loom::sync::atomic::AtomicU64>>,
    /// By inode and offset, since each end of a ring maps it at an address of its own.
    shadows: HashMap<(usize, usize), Shadow>,
    /// The addresses of each shared mapping, and its inode.
    mappings: Vec<(Range<usize>, usize)>,
    /// Each thread's last operation, if that was a load: its site, address and result.
    last_loads: HashMap<ThreadId, (Site, usize, u64)>,
    ordered: BTreeSet<Site>,
}

thread_local! {
    /// loom runs all of a model's threads on one of the system's.
    static RACE: RefCell<Option<Race>> = const { RefCell::new(None) };
    static WEAKENED: Cell<Option<Site>> = const { Cell::new(None) };
}

/// Makes the operation at `site` relaxed in the races to come.
pub(super) fn weaken(site: Option<Site>) {
    WEAKENED.set(site);
}

/// Hands the atomics over to loom. Until now they were real, so that setting up costs it nothing.
pub(super) fn start_race(fences: Fences) {
    RACE.set(Some(Race {
        fences,
        spare: (0..SHADOWS).map(|_| Rc::default()).collect(),
        shadows: HashMap::new(),
        mappings: fs::read_to_string("/proc/self/maps")
            .unwrap()
            .lines()
            .filter_map(shared_mapping)
            .collect(),
        last_loads: HashMap::new(),
        ordered: BTreeSet::new(),
    }));
}

fn shared_mapping(line: &str) -> Option<(Range<usize>, usize)> {
    let [start, end, "rw", "s", _offset, _device, inode, ..] =
        line.split([' ', '-']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let hex = |text| usize::from_str_radix(text, 16).ok();
    Some((hex(start)?..hex(end)?, inode.parse().ok()?))
}

/// Takes them back, and gives the sites of the operations that were more than relaxed.
pub(super) fn end_race() -> BTreeSet<Site> {
    RACE.take().map(|race| race.ordered).unwrap_or_default()
}

/// Runs `step` if there is a race. No loom operation may be inside it, as those switch threads.
fn in_race<T>(step: impl FnOnce(&mut Race) -> T) -> Option<T> {
    RACE.with_borrow_mut(|race| race.as_mut().map(step))
}

impl Race {
    /// Notes an operation, and gives the ordering that it is to have.
    fn order(&mut self, site: Site, ordering: Ordering) -> Ordering {
        self.last_loads.remove(&thread::current().id());
        if ordering != Ordering::Relaxed {
            self.ordered.insert(site);
        }
        if WEAKENED.get() == Some(site) { Ordering::Relaxed } else { ordering }
    }
}

#[track_caller]
fn shadow(address: usize, before: u64, ordering: Ordering) -> Option<(Shadow, Ordering)> {
    let site = Location::caller();
    in_race(|race| {
        let mapping = race.mappings.iter().find(|(span, _)| span.contains(&address));
        let place = mapping.map_or((0, address), |(span, inode)| (*inode, address - span.start));
        let new = || Shadow { difference: race.spare.pop().expect("too few shadows"), before };
        (race.shadows.entry(place).or_insert_with(new).clone(), race.order(site, ordering))
    })
}

/// A load that is repeated at once gives the same value. That is always allowed, and it makes a spin
/// that the clock ends take the same steps in every execution, as loom requires.
#[track_caller]
fn load(address: usize, before: u64, ordering: Ordering) -> Option<u64> {
    let site = Location::caller();
    let last = in_race(|race| race.last_loads.get(&thread::current().id()).copied())?;
    if let Some((.., value)) = last.filter(|last| (last.0, last.1) == (site, address)) {
        return Some(value);
    }
    let (shadow, ordering) = shadow(address, before, ordering)?;
    let value = shadow.difference.load(ordering) ^ shadow.before;
    in_race(|race| race.last_loads.insert(thread::current().id(), (site, address, value)));
    Some(value)
}

macro_rules! stand_in {
    ($name:ident, $value:ty, $narrow:expr) => {
        #[derive(Debug, Default)]
        #[repr(transparent)]
        #[allow(unreachable_pub, reason = "memif shows its counters")]
        pub struct $name(real::$name);

        #[allow(dead_code, reason = "not every width has every use")]
        impl $name {
            fn place(&self) -> (usize, u64) {
                (self.0.as_ptr().addr(), self.0.load(Ordering::Relaxed).into())
            }

            #[track_caller]
            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                let (address, before) = self.place();
                load(address, before, ordering).map_or_else(|| self.0.load(ordering), $narrow)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, ordering: Ordering) {
                let (address, before) = self.place();
                match shadow(address, before, ordering) {
                    Some((Shadow { difference, before }, ordering)) => {
                        difference.store(u64::from(value) ^ before, ordering)
                    }
                    None => self.0.store(value, ordering),
                }
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, ordering: Ordering) -> $value {
                let (address, before) = self.place();
                match shadow(address, before, ordering) {
                    Some((Shadow { difference, before }, ordering)) => {
                        $narrow(difference.swap(u64::from(value) ^ before, ordering) ^ before)
                    }
                    None => self.0.swap(value, ordering),
                }
            }
        }
    };
}

stand_in!(AtomicBool, bool, |value| value != 0);
stand_in!(AtomicU16, u16, |value| value as u16);
stand_in!(AtomicU32, u32, |value| value as u32);
stand_in!(AtomicU64, u64, |value| value);

#[track_caller]
pub(crate) fn fence(ordering: Ordering) {
    let site = Location::caller();
    match in_race(|race| (race.fences, race.order(site, ordering))) {
        Some((Fences::Dropped, _) | (_, Ordering::Relaxed)) => {}
        Some((_, ordering)) => loom::sync::atomic::fence(ordering),
        None => real::fence(ordering),
    }
}

/// A memif receiver waits until a store before this must have become visible. loom has no time, so
/// that is modelled as the fence that it stands in for.
pub(crate) use fence as compiler_fence;

//! The destinations that a queue has open, their paths, and the frames that wait for one.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::hash::{Hash, Hasher};

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;

use super::Device;
use crate::{Burst, Destination, Duration, Instant, IpoibAddress, MAX_BURST, Packet};

/// How many frames can wait for paths. One destination gets a burst's worth.
pub(super) const WAITING_ROOM: usize = 256;
/// How long a frame waits, and how long a question stays open.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a destination with no path is left alone.
const HOLD_DOWN: Duration = Duration::from_secs(1);
/// How soon an answer can be doubted. It bounds the queries that forged frames can cause.
const TRUST: Duration = Duration::from_millis(100);
/// A peer's move raises no event here, so a path in use is looked up again at this age.
const MAX_AGE: Duration = Duration::from_secs(60);
/// How long a closed destination keeps working.
const LINGER: Duration = Duration::from_secs(1);
/// How many entries one call to `sweep` visits.
const SWEEP: usize = 64;

struct Entry<Path> {
    path: Option<Path>,
    /// The link's epoch when the fields on resolution were last right.
    epoch: u32,
    /// Whether a frame has used the path since it was found.
    used: bool,
    /// Whether the last answer was that there is no path.
    failed: bool,
    waiting: u8,
    users: u32,
    /// `None` in a free entry.
    address: Option<IpoibAddress>,
    next_question: Instant,
    stale_at: Instant,
    /// Set by the sweep that first finds no users.
    free_at: Option<Instant>,
}

impl<Path> Entry<Path> {
    fn new(address: Option<IpoibAddress>, epoch: u32) -> Self {
        Self {
            path: None,
            epoch,
            used: false,
            failed: false,
            waiting: 0,
            users: 0,
            address,
            next_question: Instant::ZERO,
            stale_at: Instant::ZERO,
            free_at: None,
        }
    }
}

pub(super) struct Destinations<D: Device> {
    entries: Vec<Entry<D::Path>>,
    capacity: usize,
    free: Vec<u32>,
    by_address: HashTable<u32>,
    /// Keyed, since addresses come from the wire.
    hasher: SipHasher13,
    /// Oldest first, each with its deadline.
    waiting: VecDeque<(Instant, Packet)>,
    next_swept: usize,
    pub(super) now: Instant,
    pub(super) epoch: u32,
    /// Frames whose wait is over, in order.
    pub(super) ready: Burst,
    /// Paths that no new send will use.
    pub(super) retired: Vec<D::Path>,
    /// Frames dropped for want of a path.
    pub(super) unreachable: u64,
}

impl<D: Device> Destinations<D> {
    pub(super) fn new(capacity: usize, hash_key: [u64; 2]) -> Self {
        Self {
            entries: Vec::with_capacity(capacity),
            capacity,
            free: Vec::with_capacity(capacity),
            by_address: HashTable::with_capacity(capacity),
            hasher: SipHasher13::new_with_keys(hash_key[0], hash_key[1]),
            waiting: VecDeque::with_capacity(WAITING_ROOM),
            next_swept: 0,
            now: Instant::ZERO,
            epoch: 0,
            ready: Vec::with_capacity(WAITING_ROOM),
            retired: Vec::with_capacity(2 * SWEEP),
            unreachable: 0,
        }
    }

    fn find(&self, address: &IpoibAddress) -> Option<usize> {
        let is_it = |&index: &u32| self.entries[index as usize].address == Some(*address);
        self.by_address.find(hash(self.hasher, Some(*address)), is_it).map(|&index| index as usize)
    }

    pub(super) fn open(&mut self, address: &IpoibAddress) -> Option<Destination> {
        let index = self.find(address).or_else(|| self.insert(*address))?;
        let entry = &mut self.entries[index];
        entry.users = entry.users.checked_add(1)?;
        entry.free_at = None;
        Some(Destination(index as u32))
    }

    fn insert(&mut self, address: IpoibAddress) -> Option<usize> {
        if self.free.is_empty() && self.entries.len() < self.capacity {
            self.free.push(self.entries.len() as u32);
            self.entries.push(Entry::new(None, self.epoch));
        }
        let index = self.free.pop()?;
        self.entries[index as usize] = Entry::new(Some(address), self.epoch);
        let hash_of = |&index: &u32| hash(self.hasher, self.entries[index as usize].address);
        self.by_address.insert_unique(hash_of(&index), index, hash_of);
        Some(index as usize)
    }

    pub(super) fn close(&mut self, destination: Destination) {
        if let Some(entry) = self.entries.get_mut(destination.0 as usize) {
            entry.users = entry.users.saturating_sub(1);
        }
    }

    #[inline]
    pub(super) fn path(&mut self, destination: Destination) -> Option<&D::Path> {
        let entry = self.entries.get_mut(destination.0 as usize)?;
        entry.used = true;
        entry.path.as_ref().filter(|_| entry.epoch == self.epoch)
    }

    /// Asks for the path that `destination` lacks, and says whether the device knew it at once.
    #[cold]
    pub(super) fn seek(&mut self, destination: Destination, device: &mut D) -> bool {
        let index = destination.0 as usize;
        if index < self.entries.len() {
            self.catch_up(index);
            self.ask(index, None, device);
        }
        self.path(destination).is_some()
    }

    /// Keeps a frame until its path is found.
    #[cold]
    pub(super) fn hold(&mut self, frame: Packet) {
        let can_wait = |entry: &&mut Entry<_>| {
            entry.address.is_some() && !entry.failed && usize::from(entry.waiting) < MAX_BURST
        };
        let Some(entry) = self.entries.get_mut(frame.peer.0 as usize).filter(can_wait) else {
            self.unreachable += 1;
            return;
        };
        entry.waiting += 1;
        // The oldest makes way, so that dead peers cannot keep live ones out.
        if self.waiting.len() + self.ready.len() >= WAITING_ROOM {
            self.give_up_oldest();
        }
        self.waiting.push_back((self.now + PATIENCE, frame));
    }

    /// Drops the frames that wait, since their questions are void.
    pub(super) fn give_up(&mut self) {
        (0..self.waiting.len()).for_each(|_| self.give_up_oldest());
    }

    fn give_up_oldest(&mut self) {
        if let Some((_, frame)) = self.waiting.pop_front() {
            self.entries[frame.peer.0 as usize].waiting -= 1;
            self.unreachable += 1;
        }
    }

    /// Forgets what was learned in an earlier epoch.
    fn catch_up(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if entry.epoch != self.epoch {
            self.retired.extend(entry.path.take());
            (entry.epoch, entry.failed, entry.next_question) = (self.epoch, false, self.now);
        }
    }

    fn ask(&mut self, index: usize, heard_at: Option<u16>, device: &mut D) {
        let entry = &mut self.entries[index];
        let Some(address) = entry.address.filter(|_| self.now >= entry.next_question) else {
            return;
        };
        (entry.failed, entry.next_question) = (false, self.now + PATIENCE);
        if let Some(path) = device.resolve(&address, heard_at) {
            self.settle(index, Some(path));
        }
    }

    pub(super) fn answer(&mut self, address: &IpoibAddress, path: Option<D::Path>) {
        match self.find(address) {
            Some(index) => self.settle(index, path),
            None => self.retired.extend(path),
        }
    }

    fn settle(&mut self, index: usize, path: Option<D::Path>) {
        let entry = &mut self.entries[index];
        self.retired.extend(entry.path.take());
        (entry.failed, entry.used, entry.epoch) = (path.is_none(), false, self.epoch);
        entry.next_question = self.now + if entry.failed { HOLD_DOWN } else { TRUST };
        entry.stale_at = self.now + MAX_AGE;
        entry.path = path;
        if core::mem::take(&mut entry.waiting) == 0 {
            return;
        }
        for _ in 0..self.waiting.len() {
            match self.waiting.pop_front() {
                Some((_, frame)) if frame.peer.0 as usize == index => match entry.failed {
                    true => self.unreachable += 1,
                    false => self.ready.push(frame),
                },
                other => self.waiting.extend(other),
            }
        }
    }

    pub(super) fn heard_from(&mut self, address: &IpoibAddress, source_lid: u16, device: &mut D) {
        let Some(index) = self.find(address) else { return };
        if self.entries[index].path.as_ref().is_some_and(|path| D::has_moved(path, source_lid)) {
            self.ask(index, Some(source_lid), device);
        }
    }

    /// Drops frames that have waited too long, and ages or frees the next few entries.
    pub(super) fn sweep(&mut self, device: &mut D) {
        while self.waiting.front().is_some_and(|(deadline, _)| *deadline <= self.now) {
            self.give_up_oldest();
        }
        for _ in 0..SWEEP.min(self.entries.len()) {
            self.next_swept = (self.next_swept + 1) % self.entries.len();
            let index = self.next_swept;
            self.catch_up(index);
            let entry = &mut self.entries[index];
            if entry.users == 0
                && entry.waiting == 0
                && self.ready.is_empty()
                && *entry.free_at.get_or_insert(self.now + LINGER) <= self.now
            {
                self.remove(index);
            } else if entry.path.is_some() && entry.used && entry.stale_at <= self.now {
                self.ask(index, None, device);
            }
        }
    }

    fn remove(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        let Some(address) = entry.address.take() else { return };
        self.retired.extend(entry.path.take());
        let hash = hash(self.hasher, Some(address));
        if let Ok(found) = self.by_address.find_entry(hash, |&other| other as usize == index) {
            self.free.push(found.remove().0);
        }
    }
}

fn hash(mut hasher: SipHasher13, address: Option<IpoibAddress>) -> u64 {
    address.hash(&mut hasher);
    hasher.finish()
}

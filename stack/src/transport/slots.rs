//! Tables of sockets, and queues of their indices. Both take their capacity when they are made.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use super::SocketError;

/// What a handle holds: a slot, and which of the slot's sockets is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

/// The low bits of a generation. They keep it from 0, and from matching another table's.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Stream = 1,
    Listener = 2,
    Udp = 3,
}

/// Sockets of one kind. A released slot keeps its value, buffers included, for the next socket.
pub(super) struct Slots<T> {
    values: Vec<T>,
    /// 0 where the application holds no handle.
    generations: Vec<u32>,
    /// Taken from the end, where the slot likeliest to be in cache is.
    free: Vec<u32>,
    limit: usize,
    next_generation: u32,
}

impl<T> Slots<T> {
    pub(super) fn new(kind: Kind, limit: usize) -> Self {
        Self {
            values: Vec::with_capacity(limit),
            generations: Vec::with_capacity(limit),
            free: Vec::with_capacity(limit),
            limit,
            next_generation: kind as u32,
        }
    }

    /// Makes every slot now, or as many as `make` has memory for.
    pub(super) fn fill(&mut self, mut make: impl FnMut() -> Option<T>) {
        while self.grow(&mut make).is_ok() {}
        self.free.extend((0..self.values.len() as u32).rev());
    }

    /// Takes a free slot, or a new one from `make`.
    pub(super) fn take(&mut self, make: impl FnOnce() -> Option<T>) -> Result<u32, SocketError> {
        self.free.pop().map_or_else(|| self.grow(make), Ok)
    }

    /// Whether every slot that the limit allows is taken.
    pub(super) fn is_full(&self) -> bool {
        self.free.is_empty() && self.values.len() == self.limit
    }

    fn grow(&mut self, make: impl FnOnce() -> Option<T>) -> Result<u32, SocketError> {
        if self.values.len() == self.limit {
            return Err(SocketError::TooManySockets);
        }
        self.values.push(make().ok_or(SocketError::OutOfMemory)?);
        self.generations.push(0);
        Ok(self.values.len() as u32 - 1)
    }

    /// Gives the application a handle to a taken slot.
    pub(super) fn issue(&mut self, index: u32) -> Key {
        let generation = self.next_generation;
        self.next_generation = generation.wrapping_add(4);
        self.generations[index as usize] = generation;
        Key { index, generation }
    }

    /// The handle that the application holds to a slot, if any.
    #[inline]
    pub(super) fn key(&self, index: u32) -> Option<Key> {
        let generation = *self.generations.get(index as usize)?;
        (generation != 0).then_some(Key { index, generation })
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Result<&T, SocketError> {
        if self.key(key.index) == Some(key) {
            Ok(&self[key.index])
        } else {
            Err(SocketError::Stale)
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Result<&mut T, SocketError> {
        self.get(key)?;
        Ok(&mut self[key.index])
    }

    /// Makes `key` stale. The slot stays taken until it is released.
    pub(super) fn revoke(&mut self, key: Key) -> Result<&mut T, SocketError> {
        self.get(key)?;
        self.generations[key.index as usize] = 0;
        Ok(&mut self[key.index])
    }

    /// How many slots have been made.
    #[cfg(feature = "std")]
    pub(super) fn len(&self) -> u32 {
        self.values.len() as u32
    }

    pub(super) fn release(&mut self, index: u32) {
        self.free.push(index);
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.values[index as usize]
    }
}

/// Slots waiting for their turn, each at most once.
pub(super) struct Worklist {
    queue: VecDeque<u32>,
    queued: Vec<bool>,
}

impl Worklist {
    pub(super) fn new(slots: usize) -> Self {
        Self { queue: VecDeque::with_capacity(slots), queued: vec![false; slots] }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, index: u32) {
        if !core::mem::replace(&mut self.queued[index as usize], true) {
            self.queue.push_back(index);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        self.queue.pop_front().inspect(|&index| self.queued[index as usize] = false)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

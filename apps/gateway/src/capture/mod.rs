//! Packet capture. Cores copy frames into rings, and the reader's own thread makes pcapng of them.

mod filter;
mod pcapng;
mod ring;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

pub use filter::{Filter, FilterError};
use ring::{Ring, Selection};

use crate::{Error, Handle};

/// Each capture costs the cores a test and a copy for every frame.
const MOST_CAPTURES: usize = 8;

/// One capture's rings share this many bytes, down to a minimum each.
const MEMORY: usize = 16 << 20;
const SMALLEST_RING: usize = 64 << 10;

/// What to capture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// One interface, or else every port that is open now.
    pub interface: Option<String>,
    /// The text of a [`Filter`].
    pub filter: String,
    /// How many bytes to keep of each frame.
    pub snap_len: Option<usize>,
    /// How many frames to stop after.
    pub count: Option<u64>,
}

/// How a capture went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Frames written.
    pub captured: u64,
    /// Frames that passed the filter, but that the reader was too slow for.
    pub missed: u64,
}

/// A running capture. Dropping this ends it.
pub(crate) struct Capture {
    handle: Handle,
    key: u64,
    /// For each port, each core's ring.
    rings: Vec<Vec<Ring>>,
    writer: pcapng::Writer,
    captured: u64,
    limit: u64,
    _slot: Arc<()>,
}

impl Capture {
    pub(crate) fn start(handle: &Handle, options: &Options) -> Result<Self, Error> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let slot = handle.capture_slots().clone();
        // The handle holds one reference itself.
        if Arc::strong_count(&slot) > MOST_CAPTURES + 1 {
            return Err(Error::Refused(format!("{MOST_CAPTURES} captures are running; end one")));
        }
        let (config, control) = (handle.config(), handle.control());
        let only = options.interface.as_ref().map(|name| config.interface(name)).transpose()?;
        let filter =
            options.filter.parse().map_err(|it: FilterError| Error::Refused(it.to_string()))?;
        let selection = Selection {
            filter: Arc::new(filter),
            vlan: only.map(|interface| interface.id.vlan),
            snap_len: options.snap_len.unwrap_or(usize::MAX),
        };
        let mut ports = config.ports.clone();
        ports.retain(|&id, _| only.is_none_or(|interface| interface.id.port == id));
        let size = (MEMORY / ports.len() / control.cores().len()).max(SMALLEST_RING);

        let mut capture = Self {
            handle: handle.clone(),
            key: KEYS.fetch_add(1, Ordering::Relaxed),
            rings: Vec::new(),
            writer: pcapng::Writer::new()?,
            captured: 0,
            limit: options.count.unwrap_or(u64::MAX),
            _slot: slot,
        };
        for (id, port) in ports {
            let Some((link, _)) = control.call(0, move |stack| stack.port(id))? else { continue };
            let users = config.topology.interfaces.iter();
            let users = users.filter(|it| it.id.port == id && only.is_none_or(|only| only == *it));
            let names: Vec<_> = users.map(|interface| interface.name.as_str()).collect();
            capture.writer.interface(
                &names.join("+"),
                &port.spec.to_string(),
                link.address.kind(),
            )?;
            let watch = |core| {
                let ((ring, monitor), key) = (Ring::new(size, selection.clone()), capture.key);
                control.call(core, move |stack| stack.add_monitor(id, key, monitor)).map(|()| ring)
            };
            let rings = (0..control.cores().len()).map(watch).collect::<Result<_, _>>()?;
            capture.rings.push(rings);
        }
        Ok(capture)
    }

    /// Whether the count has been reached, or the ports have all closed.
    pub(crate) fn is_over(&self) -> bool {
        self.captured == self.limit || self.rings.iter().flatten().all(Ring::is_abandoned)
    }

    /// The next piece of the file, which is empty if nothing has happened.
    pub(crate) fn read(&mut self) -> io::Result<Vec<u8>> {
        self.write_frames()?;
        Ok(self.writer.take())
    }

    /// The last piece of the file.
    pub(crate) fn finish(mut self) -> io::Result<(Vec<u8>, Totals)> {
        self.remove_monitors();
        self.write_frames()?;
        let mut totals = Totals { captured: self.captured, missed: 0 };
        for (id, rings) in (0..).zip(&self.rings) {
            let missed = rings.iter().map(Ring::missed).sum();
            self.writer.missed(id, missed)?;
            totals.missed += missed;
        }
        Ok((self.writer.take(), totals))
    }

    fn write_frames(&mut self) -> io::Result<()> {
        let mut frames = Vec::new();
        for (id, rings) in (0..).zip(&mut self.rings) {
            frames.extend(rings.iter_mut().flat_map(Ring::drain).map(|(note, it)| (id, note, it)));
        }
        frames.sort_by_key(|(_, note, _)| note.at);
        for ((id, note, frame), _) in frames.into_iter().zip(self.captured..self.limit) {
            self.writer.frame(id, note, frame)?;
            self.captured += 1;
        }
        Ok(())
    }

    fn remove_monitors(&self) {
        let key = self.key;
        // Cores that have stopped have dropped them already.
        let _ = self.handle.control().call_each(move |stack| stack.remove_monitors(key));
    }
}

impl Drop for Capture {
    /// The rings outlive the monitors, so that their memory is freed here and not on a poll core.
    fn drop(&mut self) {
        self.remove_monitors();
    }
}

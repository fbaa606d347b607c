//! A listening socket, shared by all the ports of this process that name it.
//!
//! A caller says which id it wants only after the greeting. So whichever port is served first
//! greets it, and puts it through to the port with that id.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::endpoint::{Endpoint, out_of_descriptors};
use super::message::{Init, Message};
use super::session::{PATIENCE, say_goodbye};
use crate::os::{Channel, Listener, Poller};
use crate::{OpenError, SocketFile, Wakeup};

/// Callers that have yet to name an id. One more displaces the oldest.
const MOST_CALLERS: usize = 64;

static SWITCHBOARDS: Mutex<BTreeMap<PathBuf, Switchboard>> = Mutex::new(BTreeMap::new());

fn switchboards() -> MutexGuard<'static, BTreeMap<PathBuf, Switchboard>> {
    SWITCHBOARDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A caller that has been put through, or why one was turned away.
pub(super) type Arrival = io::Result<(Channel, Init)>;

/// One port's place on a switchboard. The socket closes with the last of them.
pub(super) struct Extension {
    identity: PathBuf,
    id: u32,
    activity: Arc<Poller>,
    bell: Arc<Wakeup>,
}

impl Extension {
    /// Takes `endpoint`'s id, for a port that can poll `rings` rings each way.
    pub(super) fn open(endpoint: &Endpoint, rings: u16) -> Result<Self, OpenError> {
        let bell = Arc::new(Wakeup::new().map_err(out_of_descriptors)?);
        let (identity, id) = (endpoint.identity(), endpoint.id);
        let mut boards = switchboards();
        if !boards.contains_key(&identity) {
            boards.insert(identity.clone(), Switchboard::open(endpoint, &identity)?);
        }
        let board = boards.get_mut(&identity).expect("it was there or has been put there");
        if board.desks.contains_key(&id) {
            let cause = format!("another port already serves id {id} on this socket");
            return Err(OpenError::new(cause, "give each its own id=, or make one role=client"));
        }
        if let (Some(file), Some(_)) = (&board.file, endpoint.guest) {
            // A mode cannot name one user, so the check of credentials alone keeps others out.
            let _ = fs::set_permissions(file.path(), Permissions::from_mode(0o666));
        }
        let desk =
            Desk { endpoint: endpoint.clone(), rings, arrival: None, bell: Arc::clone(&bell) };
        board.desks.insert(id, desk);
        Ok(Self { identity, id, activity: Arc::clone(&board.activity), bell })
    }

    /// One of these is readable whenever [`answer`](Self::answer) has work.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.activity.as_fd(), self.bell.as_fd()]
    }

    /// Runs the switchboard, and takes what it has for this port.
    pub(super) fn answer(&self) -> Option<Arrival> {
        let mut boards = switchboards();
        let board = boards.get_mut(&self.identity)?;
        board.greet();
        board.put_through();
        self.bell.clear();
        board.desks.get_mut(&self.id)?.arrival.take()
    }
}

impl Drop for Extension {
    fn drop(&mut self) {
        let mut boards = switchboards();
        if let Some(board) = boards.get_mut(&self.identity) {
            board.desks.remove(&self.id);
            if board.desks.is_empty() {
                boards.remove(&self.identity);
            }
        }
    }
}

struct Desk {
    endpoint: Endpoint,
    rings: u16,
    arrival: Option<Arrival>,
    bell: Arc<Wakeup>,
}

impl Desk {
    /// Never displaces a caller that is waiting to be answered.
    fn leave(&mut self, arrival: Arrival) {
        match (&self.arrival, arrival) {
            (Some(Ok(_)), Ok((channel, _))) => {
                say_goodbye(&channel, &"this id is already connected")
            }
            (Some(Ok(_)), Err(_)) => {}
            (_, arrival) => self.arrival = Some(arrival),
        }
        self.bell.ring();
    }
}

struct Switchboard {
    /// Removed before the listener closes, or a successor's file could be taken for ours.
    file: Option<SocketFile>,
    listener: Listener,
    /// Holds the listener and the callers.
    activity: Arc<Poller>,
    callers: VecDeque<(Channel, Instant)>,
    desks: BTreeMap<u32, Desk>,
}

impl Switchboard {
    fn open(endpoint: &Endpoint, identity: &Path) -> Result<Self, OpenError> {
        let listener = listen(endpoint)?;
        let file = endpoint.path().map(|_| SocketFile::new(identity));
        let activity = Poller::new().map_err(out_of_descriptors)?;
        activity.add(&listener).map_err(out_of_descriptors)?;
        Ok(Self {
            file,
            listener,
            activity: activity.into(),
            callers: VecDeque::new(),
            desks: BTreeMap::new(),
        })
    }

    fn greet(&mut self) {
        let Ok(Some(channel)) = self.listener.accept() else { return };
        // A stranger gets no further than this, and so cannot crowd out those who are welcome.
        let verdicts = self.desks.values().map(|desk| desk.endpoint.admit(&channel));
        if let Some(Err(error)) = verdicts.reduce(Result::or) {
            return self.turn_away(&channel, error);
        }
        let rings = self.desks.values().map(|desk| desk.rings).min().unwrap_or(1);
        if Message::hello(rings).send(&channel, None).is_ok() && self.activity.add(&channel).is_ok()
        {
            self.callers.push_back((channel, Instant::now()));
        }
    }

    fn put_through(&mut self) {
        let crowded = self.callers.len() > MOST_CALLERS;
        for (place, (channel, since)) in std::mem::take(&mut self.callers).into_iter().enumerate() {
            let outcome = match Message::receive(&channel) {
                Ok(None) if since.elapsed() < PATIENCE && !(crowded && place == 0) => {
                    self.callers.push_back((channel, since));
                    continue;
                }
                Ok(None) => Err(io::Error::other("no id was named in time")),
                Ok(Some((Message::Init(init), _))) => Ok(init),
                Ok(Some((message, _))) => Err(message.unexpected()),
                Err(error) => Err(error),
            };
            self.activity.remove(&channel);
            match outcome {
                Ok(init) => match self.desks.get_mut(&init.id) {
                    Some(desk) => desk.leave(Ok((channel, init))),
                    None => self.turn_away(
                        &channel,
                        io::Error::other(format!("no port has id {}", init.id)),
                    ),
                },
                // The caller hung up without a word.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                Err(error) => self.turn_away(&channel, error),
            }
        }
    }

    fn turn_away(&mut self, channel: &Channel, error: io::Error) {
        say_goodbye(channel, &error);
        for desk in self.desks.values_mut() {
            desk.leave(Err(io::Error::other(error.to_string())));
        }
    }
}

/// Binds the socket, in place of a file that a dead server left behind.
fn listen(endpoint: &Endpoint) -> Result<Listener, OpenError> {
    let way = endpoint.path().map_or(Ok(()), SocketFile::make_way);
    let bound = way.and_then(|()| Listener::bind(&endpoint.address));
    bound.map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::AddrInUse => "stop the server that has it, or add role=client to join it",
            ErrorKind::AlreadyExists => "choose another path",
            ErrorKind::NotFound => "create the socket's folder",
            _ => "choose a path that this user may write, or an abstract @name",
        };
        OpenError::new(format!("cannot listen: {error}"), fix)
    })
}

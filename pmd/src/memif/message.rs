//! Control messages: 128 bytes each, packed, in the machine's byte order.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::os::Channel;

pub(super) const VERSION: u16 = 0x0200;
pub(super) const MOST_REGIONS: u16 = 16;
pub(super) const MOST_RINGS: u16 = 256;
pub(super) const MOST_LOG2_SLOTS: u8 = 14;
pub(super) const ETHERNET_MODE: u8 = 0;

const SIZE: usize = 128;
const OUR_NAME: &str = concat!("pollwire ", env!("CARGO_PKG_VERSION"));
const NAME: usize = 32;
const SECRET: usize = 24;
const REASON: usize = 96;

/// Which way a ring carries frames. As a number it is the flags of `AddRing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    ToClient = 0,
    ToServer = 1,
}

/// Where a ring lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) region: u16,
    pub(super) offset: u32,
    pub(super) log2_slots: u8,
}

/// What a server can take. Each ring field is the highest index, and so one less than a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) program: String,
    pub(super) versions: [u16; 2],
    /// By [`Direction`].
    pub(super) last_ring: [u16; 2],
    pub(super) log2_slots: u8,
}

/// Which interface a client wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Init {
    pub(super) version: u16,
    pub(super) id: u32,
    pub(super) mode: u8,
    pub(super) program: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Ack,
    Hello(Hello),
    Init(Init),
    /// Comes with the memory file.
    AddRegion {
        index: u16,
        size: u64,
    },
    /// Comes with the ring's eventfd.
    AddRing {
        direction: Direction,
        index: u16,
        place: Place,
        private_header: u16,
    },
    Connect,
    Connected,
    Disconnect(String),
}

impl Message {
    pub(super) fn hello(rings: u16) -> Self {
        Self::Hello(Hello {
            program: OUR_NAME.into(),
            versions: [VERSION; 2],
            last_ring: [rings - 1; 2],
            log2_slots: MOST_LOG2_SLOTS,
        })
    }

    pub(super) fn init(id: u32) -> Self {
        Self::Init(Init { version: VERSION, id, mode: ETHERNET_MODE, program: OUR_NAME.into() })
    }

    pub(super) fn send(&self, channel: &Channel, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        channel.send(&self.encode(), file.as_slice())
    }

    /// Takes the next message, if one waits. A `Disconnect` or a hang-up comes as an error.
    pub(super) fn receive(channel: &Channel) -> io::Result<Option<(Self, Option<OwnedFd>)>> {
        let mut bytes = [0; SIZE];
        let received = channel.receive(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the peer hung up"),
            _ => error,
        });
        let Some((len, mut files)) = received? else { return Ok(None) };
        match Self::decode(&bytes).filter(|_| len == SIZE) {
            None => Err(io::Error::other("the peer does not speak memif")),
            Some(Self::Disconnect(reason)) => Err(io::Error::new(
                io::ErrorKind::ConnectionAborted,
                format!("the peer says: {reason}"),
            )),
            Some(message) => Ok(Some((message, files.pop()))),
        }
    }

    /// The error for a message that is out of turn.
    pub(super) fn unexpected(&self) -> io::Error {
        io::Error::other(format!("message {} came out of turn", self.number()))
    }

    fn number(&self) -> u16 {
        match self {
            Self::Ack => 1,
            Self::Hello(_) => 2,
            Self::Init(_) => 3,
            Self::AddRegion { .. } => 4,
            Self::AddRing { .. } => 5,
            Self::Connect => 6,
            Self::Connected => 7,
            Self::Disconnect(_) => 8,
        }
    }

    fn encode(&self) -> Vec<u8> {
        let words = |words: &[u16]| words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let fields: Vec<Vec<u8>> = match self {
            Self::Ack => vec![],
            Self::Hello(Hello { program, versions, last_ring, log2_slots }) => vec![
                padded(program, NAME),
                words(versions),
                words(&[MOST_REGIONS - 1]),
                words(last_ring),
                vec![*log2_slots],
            ],
            Self::Init(Init { version, id, mode, program }) => vec![
                words(&[*version]),
                id.to_ne_bytes().into(),
                vec![*mode],
                padded("", SECRET),
                padded(program, NAME),
            ],
            Self::AddRegion { index, size } => vec![words(&[*index]), size.to_ne_bytes().into()],
            Self::AddRing { direction, index, place, private_header } => vec![
                words(&[*direction as u16, *index, place.region]),
                place.offset.to_ne_bytes().into(),
                vec![place.log2_slots],
                words(&[*private_header]),
            ],
            Self::Connect | Self::Connected => vec![padded(OUR_NAME, NAME)],
            Self::Disconnect(reason) => vec![0u32.to_ne_bytes().into(), padded(reason, REASON)],
        };
        let mut bytes = [words(&[self.number()]), fields.concat()].concat();
        bytes.resize(SIZE, 0);
        bytes
    }

    fn decode(bytes: &[u8; SIZE]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(match fields.word()? {
            1 => Self::Ack,
            2 => {
                let program = fields.text::<NAME>()?;
                let versions = [fields.word()?, fields.word()?];
                let _last_region = fields.word()?;
                let last_ring = [fields.word()?, fields.word()?];
                Self::Hello(Hello { program, versions, last_ring, log2_slots: fields.byte()? })
            }
            3 => {
                let (version, id, mode) = (fields.word()?, fields.long()?, fields.byte()?);
                fields.take::<SECRET>()?;
                Self::Init(Init { version, id, mode, program: fields.text::<NAME>()? })
            }
            4 => {
                Self::AddRegion { index: fields.word()?, size: u64::from_ne_bytes(fields.take()?) }
            }
            5 => Self::AddRing {
                direction: [Direction::ToClient, Direction::ToServer]
                    [usize::from(fields.word()? & 1)],
                index: fields.word()?,
                place: Place {
                    region: fields.word()?,
                    offset: fields.long()?,
                    log2_slots: fields.byte()?,
                },
                private_header: fields.word()?,
            },
            6 => Self::Connect,
            7 => Self::Connected,
            8 => {
                let _code = fields.long()?;
                Self::Disconnect(fields.text::<REASON>()?)
            }
            _ => return None,
        })
    }
}

/// `text` in a C string field of `len` bytes.
fn padded(text: &str, len: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = text.bytes().take(len - 1).collect();
    bytes.resize(len, 0);
    bytes
}

/// The fields of a message that are still to be read.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_ne_bytes)
    }

    fn word(&mut self) -> Option<u16> {
        self.take().map(u16::from_ne_bytes)
    }

    fn long(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }

    /// A peer's text ends up in logs and on terminals, so only printable ASCII is kept.
    fn text<const N: usize>(&mut self) -> Option<String> {
        let bytes = self.take::<N>()?.into_iter().take_while(|&byte| byte != 0);
        Some(
            bytes.map(|byte| if matches!(byte, b' '..=b'~') { byte.into() } else { '?' }).collect(),
        )
    }
}

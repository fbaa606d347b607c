//! The RMPP header: bytes 24 to 35 of a MAD.

use crate::ib::field::Field;
use crate::ib::mad::{DATA_LEN, HEADERS_LEN, Header, MAD_LEN};

const VERSION: Field = Field::first(24, 8);
const TYPE: Field = VERSION.then(8);
const RESPONSE_TIME: Field = TYPE.then(5);
const LAST: Field = RESPONSE_TIME.then(1);
const FIRST: Field = LAST.then(1);
const ACTIVE: Field = FIRST.then(1);
const STATUS: Field = ACTIVE.then(8);
const SEGMENT: Field = STATUS.then(32);
const LENGTH_OR_WINDOW: Field = SEGMENT.then(32);

const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;
const ABORT: u8 = 4;
const NO_RESPONSE_TIME: u8 = 0x1f;

/// A payload length counts the class's header too, once for each segment.
const CLASS_HEADER_LEN: usize = HEADERS_LEN - LENGTH_OR_WINDOW.end();

/// Why a transfer was ended early. The values are the statuses of STOP and ABORT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::FromRepr)]
#[repr(u8)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Fault {
    #[error("the receiver has no room for the message")]
    NoRoom = 1,
    #[error("the transfer took too long")]
    TooSlow = 118,
    #[error("the segments do not add up to the stated length")]
    BadLength = 119,
    #[error("a segment's number contradicts its flags")]
    BadSegment = 120,
    #[error("a packet is of no known type")]
    BadType = 121,
    #[error("a window ends before the segment that it acknowledges")]
    WindowTooSmall = 122,
    #[error("a segment was acknowledged that had not been sent")]
    SegmentTooBig = 123,
    #[error("a packet has a status that its type does not allow")]
    BadStatus = 124,
    #[error("a packet is of an unknown RMPP version")]
    BadVersion = 125,
    #[error("segments were resent too often")]
    TooManyRetries = 126,
    #[error("no reason was given")]
    Unspecified = 127,
}

/// A piece of a message. Segments count from 1.
#[derive(Clone, Copy, Debug)]
pub(in crate::ib) struct Segment<'a> {
    pub(super) number: u32,
    pub(super) last: bool,
    /// The length of the whole message's data, which a first segment may state.
    pub(super) total: Option<usize>,
    pub(super) data: &'a [u8],
}

/// Every segment up to `segment` has arrived, and those up to `window` may be sent.
#[derive(Clone, Copy, Debug)]
pub(in crate::ib) struct Ack {
    pub(super) segment: u32,
    pub(super) window: u32,
}

impl Ack {
    /// Turns a transaction round: the request is over, and the response may start.
    pub(in crate::ib) const SWITCH: Self = Self { segment: 0, window: 1 };
}

/// A MAD that is part of a transfer.
#[derive(Clone, Copy, Debug)]
pub(in crate::ib) enum Packet<'a> {
    Data(Segment<'a>),
    Ack(Ack),
    /// STOP or ABORT, as the fault requires.
    Halt(Fault),
}

impl<'a> Packet<'a> {
    /// Reads a MAD that has all its headers. A plain one gives `None`.
    pub(in crate::ib) fn parse(mad: &'a [u8]) -> Result<Option<Self>, Fault> {
        let (version, kind, status) = (VERSION.get(mad), TYPE.get(mad), STATUS.get(mad));
        // A program that leaves RMPP to its kernel sets only the flag. A simulator passes that on.
        if ACTIVE.get::<u8>(mad) == 0 || (version, kind) == (0, 0) {
            return Ok(None);
        }
        if version != 1u8 {
            return Err(Fault::BadVersion);
        }
        let packet = match (kind, status, Fault::from_repr(status)) {
            (DATA, 0, _) => Self::Data(Self::parse_segment(mad)?),
            (ACK, 0, _) => {
                let ack = Ack { segment: SEGMENT.get(mad), window: LENGTH_OR_WINDOW.get(mad) };
                if ack.window < ack.segment {
                    return Err(Fault::WindowTooSmall);
                }
                Self::Ack(ack)
            }
            (STOP | ABORT, _, Some(fault)) if kind == halt_type(fault) => Self::Halt(fault),
            (DATA..=ABORT, ..) => return Err(Fault::BadStatus),
            _ => return Err(Fault::BadType),
        };
        Ok(Some(packet))
    }

    fn parse_segment(mad: &'a [u8]) -> Result<Segment<'a>, Fault> {
        let number = SEGMENT.get(mad);
        let [first, last] = [FIRST, LAST].map(|flag| flag.get::<u8>(mad) != 0);
        if number == 0 || first != (number == 1) {
            return Err(Fault::BadSegment);
        }
        let payload: usize = LENGTH_OR_WINDOW.get(mad);
        let len = if last { payload.checked_sub(CLASS_HEADER_LEN) } else { Some(DATA_LEN) };
        let data = len.and_then(|len| mad[HEADERS_LEN..].get(..len)).ok_or(Fault::BadLength)?;
        let headers = payload.div_ceil(CLASS_HEADER_LEN + DATA_LEN) * CLASS_HEADER_LEN;
        let total = (first && payload != 0).then(|| payload.saturating_sub(headers));
        Ok(Segment { number, last, total, data })
    }

    /// The MAD that carries this packet under `header`.
    pub(in crate::ib) fn emit(&self, header: &Header) -> [u8; MAD_LEN] {
        let mut mad = header.emit(if let Self::Data(segment) = self { segment.data } else { &[] });
        VERSION.put(&mut mad, 1u8);
        RESPONSE_TIME.put(&mut mad, NO_RESPONSE_TIME);
        ACTIVE.put(&mut mad, true);
        match *self {
            Self::Data(Segment { number, last, total, data }) => {
                TYPE.put(&mut mad, DATA);
                FIRST.put(&mut mad, number == 1);
                LAST.put(&mut mad, last);
                SEGMENT.put(&mut mad, number);
                if let Some(len) = total.or(last.then_some(data.len())) {
                    let payload = len + segments_in(len) as usize * CLASS_HEADER_LEN;
                    LENGTH_OR_WINDOW.put(&mut mad, payload as u32);
                }
            }
            Self::Ack(ack) => {
                TYPE.put(&mut mad, ACK);
                SEGMENT.put(&mut mad, ack.segment);
                LENGTH_OR_WINDOW.put(&mut mad, ack.window);
            }
            Self::Halt(fault) => {
                TYPE.put(&mut mad, halt_type(fault));
                STATUS.put(&mut mad, fault as u8);
            }
        }
        mad
    }
}

/// The segments that `len` bytes take. An empty message still takes one.
pub(super) fn segments_in(len: usize) -> u32 {
    len.div_ceil(DATA_LEN).max(1) as u32
}

fn halt_type(fault: Fault) -> u8 {
    if fault == Fault::NoRoom { STOP } else { ABORT }
}

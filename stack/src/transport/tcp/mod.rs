//! TCP: a table of connections, each with a smoltcp socket of its own behind a guard.
//!
//! Nothing here scans. A connection is touched when a segment names it, when the application calls,
//! when its alarm rings, or when it is in the queue of those with something to send.
//!
//! | Way | The core's part | One connection's part |
//! |---|---|---|
//! | A segment in | [`dispatch`], or [`greet`] for a stranger | [`input`], [`guard`], [`tray`], [`engine`] |
//! | The application | [`stream`], [`accept`], [`events`] | [`engine`] |
//! | Segments out | [`poll`], [`gate`] | [`sender`], [`output`] |

mod accept;
mod congestion;
mod connection;
mod cores;
mod device;
mod dispatch;
mod engine;
mod events;
mod flows;
mod footprint;
mod gate;
mod greet;
mod guard;
mod handshake;
mod input;
mod listener;
mod output;
mod poll;
mod scoreboard;
mod segment;
mod sender;
mod stamps;
mod stream;
mod table;
mod time_wait;
mod timeout;
mod timers;
mod tray;

pub(crate) use events::Readiness;
pub(crate) use listener::DEFAULT_BACKLOG;
pub(crate) use stream::Source;
pub use stream::StreamStats;
pub(crate) use table::Tcp;

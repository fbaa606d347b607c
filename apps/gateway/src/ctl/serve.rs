//! The gateway's end of the control socket.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use pollwire_pmd::SocketFile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, fchmod};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;

use super::protocol::{Piece, Refusal, Request, receive, send};
use crate::capture::Capture;
use crate::server::Place;
use crate::{Error, Handle};

const MAX_REQUEST: u64 = 64 << 10;
const BACKLOG: i32 = 128;

/// How often a capture's rings are emptied.
const CAPTURE_INTERVAL: Duration = Duration::from_millis(5);

/// Makes the socket, open to its owner and root alone, in place of one that a dead gateway left.
pub(crate) fn listen(path: &Path) -> Result<(SocketFile, OwnedFd), Error> {
    let bind = || -> io::Result<_> {
        SocketFile::make_way(path)?;
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // The file takes the socket's mode, so there is no moment at which it is more open.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, BACKLOG)?;
        Ok((SocketFile::new(path), socket))
    };
    bind().map_err(|cause| Error::Listen {
        place: path.display().to_string(),
        fix: match cause.kind() {
            ErrorKind::AddrInUse => "stop the gateway that has it, or give `control` another path",
            ErrorKind::NotFound => "create its folder",
            _ => "give `control` another path, in a folder that this user may write",
        },
        cause,
    })
}

/// Answers one request.
pub(crate) fn serve(handle: &Handle, client: UnixStream, place: Place) -> io::Result<()> {
    let mut line = BufReader::new((&client).take(MAX_REQUEST));
    let request = match receive(&mut line) {
        Ok(request) => request,
        Err(error) => {
            let refusal = match line.get_ref().limit() {
                0 => format!("the request is longer than {} KiB; shorten it", MAX_REQUEST >> 10),
                _ => format!("the request is not understood: {error}; use the gateway's release"),
            };
            return answer::<()>(&client, Err(Error::Refused(refusal)));
        }
    };
    match request {
        Request::Status => answer(&client, handle.status()),
        Request::Health { interfaces } => answer(&client, handle.check_health(&interfaces)),
        Request::Counters => answer(&client, handle.counters()),
        Request::Neighbors => answer(&client, handle.neighbors()),
        Request::Routes => answer(&client, Ok(handle.routes())),
        Request::SkippedRoutes => answer(&client, handle.skipped_routes()),
        Request::Explain { address } => answer(&client, handle.explain(address)),
        Request::Reload => answer(&client, handle.reload()),
        Request::AddAddress { address, prefix_len, interface } => {
            answer(&client, handle.add_address(address, prefix_len, interface.as_deref()))
        }
        Request::RemoveAddress { address, interface } => {
            answer(&client, handle.remove_address(address, interface.as_deref()))
        }
        Request::Capture(options) => match Capture::start(handle, &options) {
            Ok(capture) => {
                // Captures have a limit of their own, and may rightly run or pause for hours.
                drop(place);
                client.set_write_timeout(None)?;
                answer(&client, Ok(()))?;
                stream(&client, capture)
            }
            Err(error) => answer::<()>(&client, Err(error)),
        },
    }
}

fn answer<T: Serialize>(client: &UnixStream, outcome: Result<T, Error>) -> io::Result<()> {
    let refuse = |error: Error| Refusal { message: error.to_string(), is_usage: error.is_usage() };
    send(client, &outcome.map_err(refuse))
}

fn stream(mut client: &UnixStream, mut capture: Capture) -> io::Result<()> {
    let interval = Timespec::try_from(CAPTURE_INTERVAL).ok();
    let mut from_client = [PollFd::new(client, PollFlags::IN)];
    let mut deliver = |bytes: Vec<u8>| match bytes.len() {
        0 => Ok(()),
        len => send(client, &Piece::Bytes(len)).and_then(|()| client.write_all(&bytes)),
    };
    while !capture.is_over() && poll(&mut from_client, interval.as_ref()).unwrap_or(0) == 0 {
        deliver(capture.read()?)?;
    }
    let (rest, totals) = capture.finish()?;
    deliver(rest)?;
    send(client, &Piece::End(totals))
}

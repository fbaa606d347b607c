//! The operator's end of the control socket.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::protocol::{Piece, Refusal, Request, receive, send};
use crate::capture::{Options, Totals};

/// Enough for a reload that opens adapters, or for a full routing table.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks the gateway at `socket`. [`Request`] says what `T` is.
pub fn ask<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, Refusal> {
    open(socket, request).map(|(answer, _)| answer)
}

/// Starts a capture. Every frame that passes after this returns is in it.
pub fn capture(socket: &Path, options: Options) -> Result<CaptureStream, Refusal> {
    let ((), stream) = open(socket, &Request::Capture(options))?;
    let prepare = || {
        stream.get_ref().set_read_timeout(None)?;
        stream.get_ref().try_clone()
    };
    let sender = prepare().map_err(|error| broken(socket, &error))?.into();
    Ok(CaptureStream { socket: socket.into(), stream, sender, totals: Totals::default() })
}

fn open<T: DeserializeOwned>(
    socket: &Path,
    request: &Request,
) -> Result<(T, BufReader<UnixStream>), Refusal> {
    let exchange = || -> io::Result<(Result<T, Refusal>, _)> {
        let mut stream = BufReader::new(UnixStream::connect(socket)?);
        stream.get_ref().set_read_timeout(Some(PATIENCE))?;
        send(stream.get_ref(), request)?;
        Ok((receive(&mut stream)?, stream))
    };
    let (answer, stream) = exchange().map_err(|error| broken(socket, &error))?;
    Ok((answer?, stream))
}

fn broken(socket: &Path, error: &io::Error) -> Refusal {
    let (cause, fix) = match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => (
            "no gateway listens there".into(),
            "start one with `control` set in its file, and give that path with --socket",
        ),
        ErrorKind::PermissionDenied => (error.to_string(), "run as the gateway's user, or as root"),
        ErrorKind::WouldBlock => ("the gateway does not answer".into(), "see its log"),
        ErrorKind::UnexpectedEof => ("the gateway hung up".into(), "see its log"),
        _ => (error.to_string(), "check that it is the socket of a gateway of this release"),
    };
    Refusal { message: format!("{}: {cause}; {fix}", socket.display()), is_usage: false }
}

/// A pcapng file as it is being made.
pub struct CaptureStream {
    socket: PathBuf,
    stream: BufReader<UnixStream>,
    sender: Arc<UnixStream>,
    totals: Totals,
}

impl CaptureStream {
    /// Waits for the next whole blocks. After `None`, the [`totals`](Self::totals) are known.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        let mut read = || match receive(&mut self.stream)? {
            Piece::Bytes(len) => {
                let mut bytes = vec![0; len];
                self.stream.read_exact(&mut bytes).map(|()| Some(bytes))
            }
            Piece::End(totals) => {
                self.totals = totals;
                Ok(None)
            }
        };
        read().map_err(|error| broken(&self.socket, &error))
    }

    /// Gives what any thread can call to end the capture. The remaining pieces still come.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let sender = self.sender.clone();
        move || _ = sender.shutdown(Shutdown::Write)
    }

    /// How the capture went.
    pub fn totals(&self) -> Totals {
        self.totals
    }
}

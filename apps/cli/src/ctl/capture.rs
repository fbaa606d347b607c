//! `pollwire ctl capture`.

use std::fs::{File, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::value_parser;
use pollwire_gateway::capture::Options;
use pollwire_gateway::ctl::capture;

use crate::failure::Failure;
use crate::signals;

/// How every pcapng file starts.
const MAGIC: [u8; 4] = *b"\n\r\r\n";
const PRIVATE: u32 = 0o600;

/// Record frames as pcapng, until Ctrl-C. A slow reader misses copies, and traffic goes on
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Which frames, as in tcpdump: host 198.18.0.7 and (arp or tcp port 2049)
    filter: Vec<String>,
    /// The interface [default: all]
    #[arg(long, short, value_name = "NAME")]
    interface: Option<String>,
    /// The file to write [default: standard output]
    #[arg(long, short = 'w', short_alias = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this many frames
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep only this much of each frame; 0 keeps all
    #[arg(long, short, value_name = "BYTES")]
    snap_len: Option<usize>,
}

pub(super) fn run(socket: &Path, arguments: Arguments, json: bool) -> Result<(), Failure> {
    let Arguments { filter, interface, output, count, snap_len } = arguments;
    let output = output.filter(|path| path != Path::new("-"));
    if output.is_none() && io::stdout().is_terminal() {
        return Err(Failure::usage(
            "a capture is not text; add -w FILE, or pipe it into `wireshark -k -i -` or `tshark -r -`",
        ));
    }
    let snap_len = snap_len.filter(|&len| len > 0);
    let mut stream =
        capture(socket, Options { interface, filter: filter.join(" "), snap_len, count })?;
    let mut out: Box<dyn Write> = match output {
        Some(path) => Box::new(create(&path)?),
        None => Box::new(io::stdout().lock()),
    };
    signals::on_stop(stream.stopper())?;
    tracing::info!("capturing");
    while let Some(piece) = stream.next_piece()? {
        out.write_all(&piece)?;
        out.flush()?;
    }
    let totals = stream.totals();
    if json {
        eprintln!("{}", serde_json::json!(totals));
    } else {
        eprintln!("{} frames captured, {} missed", totals.captured, totals.missed);
    }
    Ok(())
}

/// Makes a file that only its owner can read. The only file that it replaces is a capture.
fn create(path: &Path) -> Result<File, Failure> {
    let name = path.display();
    let old = path.metadata().ok().filter(|file| file.is_file());
    if old.as_ref().is_some_and(|file| file.len() > 0) {
        let mut start = [0; 4];
        if File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_err() || start != MAGIC
        {
            return Err(Failure::usage(format!(
                "{name} exists and is no capture; name another file"
            )));
        }
    }
    let open = || -> io::Result<_> {
        let file =
            File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(path)?;
        // One that was there has kept its mode. A pipe or a device is not ours to change.
        if old.is_some() {
            file.set_permissions(Permissions::from_mode(PRIVATE))?;
        }
        Ok(file)
    };
    open().map_err(|error| {
        Failure::failed(format!("cannot write {name}: {error}; name another file"))
    })
}

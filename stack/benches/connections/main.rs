//! What connections cost: `cargo bench -p pollwire-stack --bench connections [-- NAME]`.
//!
//! A client and a server spin on a core each, over shared memory. The comparison with Linux needs
//! root. It exits with 1 if a target is missed.

mod linux;
mod pair;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use pollwire_stack::runtime::{Core, available_cores};
use pollwire_stack::{Event, SocketLimits, TcpStream};

use pair::{connect, echo, idle, with_server};

fn main() -> ExitCode {
    let [.., client, server] = available_cores()[..] else {
        eprintln!("this benchmark needs two cores");
        return ExitCode::FAILURE;
    };
    let wanted =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let benchmarks =
        [("crowd", crowd as fn(_) -> _), ("busy", busy), ("memory", memory), ("churn", churn)];
    let chosen = benchmarks.into_iter().filter(|(name, _)| name.contains(&wanted));
    let missed = chosen.filter(|(_, meets_target)| !meets_target([client, server])).count();
    ExitCode::from(u8::from(missed > 0))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median round trip of 64 bytes, in nanoseconds.
fn round_trip(core: &mut Core, stream: TcpStream) -> f64 {
    let time = |_| {
        let start = Instant::now();
        echo(core, stream, &mut [0; 64]);
        start.elapsed().as_nanos() as f64
    };
    median((0..20_000).map(time).collect())
}

/// One flow's round trip, alone and beside idle connections, in turn.
fn crowd(cores: [usize; 2]) -> bool {
    const IDLE: usize = 100_000;
    let round = |_| {
        with_server(cores, |core| {
            let stream = connect(core, 0);
            let alone = round_trip(core, stream);
            (0..IDLE).for_each(|index| _ = connect(core, index));
            (alone, round_trip(core, stream))
        })
    };
    let rounds: Vec<_> = (0..5).map(round).collect();
    let ratio = median(rounds.iter().map(|(alone, beside)| beside / alone).collect());
    println!("round trip in ns, alone and beside {IDLE} idle connections: {rounds:?}");
    println!("  {ratio:.2} times as long; the target is at most 1.2");
    ratio <= 1.2
}

/// Millions of round trips a second, when each of `COUNT` connections writes again on its reply.
fn rate_with<const COUNT: usize>(core: &mut Core) -> f64 {
    let streams: Vec<_> = (0..COUNT).map(|index| connect(core, index)).collect();
    let mut message = [1; 64];
    streams.iter().for_each(|stream| _ = stream.write(core, &message).unwrap());
    let mut count_for = |span: Duration| {
        let (end, mut replies) = (core.now() + span.into(), 0);
        while core.turn() && core.now() < end {
            while let Some(Event::Readable(stream)) = core.next_event() {
                assert_eq!(stream.read(core, &mut message), Ok(message.len()));
                stream.write(core, &message).unwrap();
                replies += 1;
            }
        }
        f64::from(replies) / span.as_secs_f64() / 1e6
    };
    // The first rounds touch each connection's pages.
    count_for(Duration::from_micros(100_000 + 40 * COUNT as u64));
    count_for(Duration::from_millis(300))
}

/// What a round trip costs as more connections are busy at once.
fn busy(cores: [usize; 2]) -> bool {
    let clients = [rate_with::<100>, rate_with::<1000>, rate_with::<10_000>, rate_with::<100_000>];
    let rates = clients.map(|client| with_server(cores, client));
    println!("million round trips a second, on 100, 1,000, 10,000 and 100,000 busy connections:");
    let ratio = rates[3] / rates[1];
    println!("  {rates:.2?}: the last is {ratio:.2} of the second; the target is at least 0.5");
    ratio >= 0.5
}

/// This process's resident memory and page tables, in bytes.
fn resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let sizes = status
        .lines()
        .filter_map(|line| line.strip_prefix("VmRSS:").or(line.strip_prefix("VmPTE:")));
    sizes.map(|size| size.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10).sum()
}

/// What a connection still holds after filling both of its buffers and going idle.
fn memory(cores: [usize; 2]) -> bool {
    const CONNECTIONS: usize = 10_000;
    let each = with_server(cores, |core| {
        let limits = SocketLimits::default();
        let mut message = vec![1; limits.receive_buffer];
        let before = resident();
        for index in 0..CONNECTIONS {
            let stream = connect(core, index);
            message.chunks_mut(limits.send_buffer).for_each(|part| echo(core, stream, part));
        }
        idle(core, Duration::from_secs(2));
        // Both ends of each are in this process.
        resident().saturating_sub(before) / (2 * CONNECTIONS)
    });
    println!(
        "resident memory of an idle connection, over {CONNECTIONS} that each carried a full buffer:"
    );
    println!("  {each} bytes; the target is under 8192 on 4 KiB pages");
    each < 8192
}

/// Connections opened and closed a second, one after another, by us and by Linux in turn.
fn churn(cores: [usize; 2]) -> bool {
    // Few enough that Linux never waits for a port to leave TIME-WAIT.
    const CONNECTIONS: usize = 10_000;
    let round = |_| {
        let ours = with_server(cores, |core| {
            connect(core, 0).close(core).unwrap();
            let start = Instant::now();
            (0..CONNECTIONS).for_each(|_| connect(core, 0).close(core).unwrap());
            start.elapsed()
        });
        [ours, linux::churn(cores, CONNECTIONS)].map(|took| CONNECTIONS as f64 / took.as_secs_f64())
    };
    let rounds: Vec<_> = (0..5).map(round).collect();
    let ratio = median(rounds.iter().map(|[ours, linux]| ours / linux).collect());
    println!("connections a second, on shm and on Linux over veth: {rounds:.0?}");
    println!("  {ratio:.1} times as many; the target is at least 5");
    ratio >= 5.0
}

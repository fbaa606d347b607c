//! `pcap:IN[,out=FILE]`: replays a capture as fast as it is taken, and records the answers.

mod belt;
mod capture;
mod framing;
mod names;
mod port;
mod queue;
mod recording;

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Arc;

use self::capture::{Capture, Record};
use self::names::Names;
use self::port::{PcapPort, Recorder, Replay, Shared};
use self::queue::PcapQueue;
use self::recording::Recording;
use crate::driver::{Driver, Settings};
use crate::frame::{self, MAX_MTU};
use crate::{
    IpoibAddress, LinkAddress, LinkKind, Losses, MacAddress, OpenError, OpenOptions, Opened, Port,
    QueueSeed, SpecError, Status, Wakeup,
};

/// How many records are searched for the address that the capture speaks to.
const LOOKAHEAD: usize = 1000;

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let unicast = |text: &str| text.parse().ok().filter(|it: &LinkAddress| !it.is_multicast());
    Ok(Arc::new(Pcap {
        input: name.into(),
        output: settings.get("out", "a file's name", |it| (!it.is_empty()).then(|| it.into()))?,
        address: settings.get("address", "a unicast address of 6 or 20 hex bytes", unicast)?,
        mtu: settings.number("mtu", 68..=MAX_MTU)?,
    }))
}

#[derive(Debug)]
struct Pcap {
    input: PathBuf,
    output: Option<PathBuf>,
    address: Option<LinkAddress>,
    mtu: Option<u16>,
}

impl Pcap {
    fn status(&self, options: &OpenOptions) -> Result<Status, OpenError> {
        let capture = Capture::open(&self.input)?;
        let link = capture.link()?;
        let (own, broadcast, usual_mtu) = match link {
            LinkKind::Ethernet => {
                let own = MacAddress([2, 0, 0, 0, 0, 1]);
                (LinkAddress::Ethernet(own), LinkAddress::Ethernet(MacAddress::BROADCAST), 1500)
            }
            LinkKind::Ipoib => {
                let own = IpoibAddress::new(0x48, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));
                (LinkAddress::Ipoib(own), LinkAddress::Ipoib(IpoibAddress::broadcast(0xffff)), 2044)
            }
        };
        let chosen = options.mac.map(LinkAddress::Ethernet).or(self.address);
        let address = chosen.or_else(|| addressee(capture, link)).unwrap_or(own);
        if address.kind() != link {
            let cause = format!("{address} is not an address of the capture's link");
            return Err(OpenError::new(cause, format!("write {} bytes", link.address_len())));
        }
        frame::check_buffers_hold(options.mtu)?;
        let mtu = self.mtu.or(options.mtu).unwrap_or(usual_mtu);
        if let Some(wanted) = options.mtu.filter(|wanted| *wanted > mtu) {
            let cause = format!("an MTU of {wanted} is wanted, but the port has mtu={mtu}");
            return Err(OpenError::new(cause, "leave one of them out"));
        }
        Ok(Status { up: true, epoch: 1, address, broadcast, mtu })
    }
}

/// The first unicast destination other than the station that speaks first.
fn addressee(mut capture: Capture, link: LinkKind) -> Option<LinkAddress> {
    let (mut record, mut speaker) = (Vec::new(), None);
    for _ in 0..LOOKAHEAD {
        if capture.next(&mut record, framing::longest(link)).ok()?? == Record::Frame
            && let Some((frame, destination)) = framing::split(&record, link)
        {
            if link == LinkKind::Ethernet && speaker.is_none() {
                speaker = LinkAddress::from_bytes(&frame[6..12]);
            }
            let blank = destination.as_bytes().iter().all(|byte| *byte == 0);
            if !blank && !destination.is_multicast() && Some(destination) != speaker {
                return Some(destination);
            }
        }
    }
    None
}

impl Driver for Pcap {
    fn link(&self) -> Option<LinkKind> {
        None
    }

    fn most_mtu(&self) -> u16 {
        self.mtu.unwrap_or(MAX_MTU)
    }

    fn claim(&self) -> Option<String> {
        self.output.as_ref().map(|file| format!("file {}", file.display()))
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        let status = self.status(options)?;
        let link = status.address.kind();
        let bell = || {
            let fix = "raise `ulimit -n`";
            Wakeup::new()
                .map_err(|cause| OpenError::new(format!("cannot make an eventfd: {cause}"), fix))
        };
        let shared = Arc::new(Shared {
            port_bell: bell()?,
            queue_bell: bell()?,
            unusable: 0.into(),
            unwritten: 0.into(),
        });
        let (reading, incoming) = belt::belt();
        let replay = Replay::new(Capture::open(&self.input)?, reading);
        let (mut recorder, mut outgoing) = (None, None);
        if let Some(path) = &self.output {
            let recording = Ok(Recording::create(path, &self.input, link)?);
            let (sending, belt) = belt::belt();
            (recorder, outgoing) = (Some(Recorder { recording, belt }), Some(sending));
        }
        let (name, address) = (format!("pcap:{}", self.input.display()), status.address);
        let mut port = PcapPort { name, address, replay, recorder, shared: Arc::clone(&shared) };
        port.service();

        let destinations = options.destinations;
        let seed: QueueSeed = Box::new(move |pool| {
            let names = (link == LinkKind::Ipoib).then(|| Names::new(destinations));
            let (pool, losses) = (pool.clone(), Losses::default());
            Ok(Box::new(PcapQueue { incoming, outgoing, names, status, pool, losses, shared }))
        });
        Ok(Opened { port: Box::new(port), queues: vec![seed], buffers: 0 })
    }
}

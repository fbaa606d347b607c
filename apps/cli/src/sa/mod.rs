//! `pollwire sa`: questions for an InfiniBand subnet's administrator.

mod rows;

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use pollwire_pmd::ib::sa::{
    CutShort, Group, JoinState, Node, Path, Query, Record, Refusal, SaError,
};
use pollwire_pmd::ib::{LocalPort, Obstacle, PortState, Session, Umad};
use pollwire_pmd::{FULL_MEMBER, IpoibAddress, LinkAddress, needs_grh};

use self::rows::{Row, print};
use crate::failure::Failure;

const DEFAULT_PKEY: u16 = 0xffff;

/// Ask an InfiniBand subnet's administrator about its nodes, groups and paths
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    question: Question,
    /// The adapter to ask through [default: the first with an active port]
    #[arg(long, global = true, value_name = "NAME[/PORT]", value_parser = parse_device)]
    device: Option<(String, Option<u8>)>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Question {
    /// List the ports of every adapter, switch and router
    Nodes,
    /// List the multicast groups
    Groups,
    /// Show the path to a port
    Path {
        /// The port's GID, or an IPoIB link address
        #[arg(value_parser = parse_gid)]
        gid: Ipv6Addr,
        /// The partition
        #[arg(long, value_parser = parse_pkey, default_value = "0xffff")]
        pkey: u16,
    },
    /// Join a multicast group. The port stays a member when the command ends
    Join {
        #[command(flatten)]
        membership: Membership,
        /// The partition [default: the one that an IPoIB MGID names, or else 0xffff]
        #[arg(long, value_parser = parse_pkey)]
        pkey: Option<u16>,
        /// Create the group if need be, in the likeness of the partition's broadcast group
        #[arg(long, conflicts_with = "send_only")]
        create: bool,
    },
    /// Take the whole port out of a group, the kernel's IPoIB interface included
    Leave {
        #[command(flatten)]
        membership: Membership,
        /// Leave even a broadcast group, which cuts this port off from that IPoIB link
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Membership {
    /// The group, such as ff12:401b:ffff::ffff:ffff
    #[arg(value_parser = parse_mgid)]
    mgid: Ipv6Addr,
    /// As a member that only sends
    #[arg(long)]
    send_only: bool,
}

impl Membership {
    fn state(&self) -> JoinState {
        if self.send_only { JoinState::SendOnly } else { JoinState::Full }
    }

    /// The partition that an IPoIB MGID names (RFC 4391 §4).
    fn pkey(&self) -> u16 {
        match self.mgid.segments() {
            [_, 0x401b | 0x601b, pkey, ..] => pkey,
            _ => DEFAULT_PKEY,
        }
    }
}

fn parse_device(text: &str) -> Result<(String, Option<u8>), &'static str> {
    let text = text.trim().trim_start_matches("verbs:");
    let Some((device, port)) = text.split_once('/') else { return Ok((text.into(), None)) };
    let port = port.parse().ok().filter(|&port| port > 0);
    let port = port.ok_or("write only a name and a port, numbered from 1, such as mlx5_0/1")?;
    Ok((device.into(), Some(port)))
}

fn parse_any_gid(text: &str) -> Option<Ipv6Addr> {
    match text.trim().parse() {
        Ok(LinkAddress::Ipoib(address)) => Some(address.gid()),
        _ => text.trim().parse().ok(),
    }
}

fn parse_gid(text: &str) -> Result<Ipv6Addr, &'static str> {
    let gid = parse_any_gid(text).filter(|gid| !gid.is_multicast() && !gid.is_unspecified());
    gid.ok_or("write a port's GID, such as fe80::2:c903:1:2; `pollwire sa nodes` lists them")
}

fn parse_mgid(text: &str) -> Result<Ipv6Addr, &'static str> {
    let mgid = parse_any_gid(text).filter(Ipv6Addr::is_multicast);
    mgid.ok_or("write a group's GID, which starts with ff; `pollwire sa groups` lists them")
}

fn parse_pkey(text: &str) -> Result<u16, &'static str> {
    let pkey = match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => u16::from_str_radix(hex, 16),
        None => text.trim().parse(),
    };
    pkey.ok().filter(|pkey| pkey << 1 != 0).ok_or("write a partition's key, such as 0x8001")
}

pub(crate) fn run(Arguments { question, device, json }: Arguments) -> Result<(), Failure> {
    let (name, number) = device.unzip();
    let mut port = LocalPort::find(name.as_deref(), number.flatten()).map_err(Failure::failed)?;
    port.state.needs_grh = needs_grh(&port.device, port.number);
    let place = format!("{}/{}", port.device, port.number);
    let sa =
        port.state.administrator().map_err(|why| Failure::failed(format!("{place}: {why}")))?;
    let umad = Umad::open(&port.device, port.number).map_err(Failure::failed)?;
    let mut asker = Asker { session: Session::new(umad, sa), port: port.state };
    let row = match question {
        Question::Nodes => {
            let own_gid = asker.port.gid;
            return asker.list(json, |node: &Node| (node.lid, rows::node(node, own_gid)));
        }
        Question::Groups => {
            return asker.list(json, |group: &Group| (group.mgid, rows::group(group)));
        }
        Question::Path { gid, pkey } => rows::path(&asker.path(gid, pkey)?),
        Question::Join { membership, pkey, create } => {
            rows::membership(&asker.join(&membership, pkey.unwrap_or(membership.pkey()), create)?)
        }
        Question::Leave { membership, force } => rows::departure(&asker.leave(&membership, force)?),
    };
    Ok(print(&[row], json)?)
}

struct Asker {
    session: Session,
    port: PortState,
}

fn trouble(error: SaError) -> Failure {
    Failure::failed(Obstacle::Administrator(error))
}

impl Asker {
    fn record<R: Record>(&mut self, query: Query) -> Result<R, SaError> {
        self.session.ask(query)?.record()
    }

    /// Prints one row for each key, in order: an SA may list a group once for each member.
    fn list<R: Record, K: Ord>(
        &mut self,
        json: bool,
        row: impl Fn(&R) -> (K, Row),
    ) -> Result<(), Failure> {
        let table = self.session.ask(Query::table::<R>()).map_err(trouble)?.table();
        let (Ok(records) | Err(CutShort(records))) = &table;
        let rows: BTreeMap<K, Row> = records.iter().map(row).collect();
        print(&Vec::from_iter(rows.into_values()), json)?;
        if table.is_ok() {
            return Ok(());
        }
        Err(Failure::failed(format!(
            "the table was cut short after {} of its records; a simulated fabric does that, as \
             it cannot carry a long message",
            records.len()
        )))
    }

    fn path(&mut self, gid: Ipv6Addr, pkey: u16) -> Result<Path, Failure> {
        self.port.pkey_index(pkey).map_err(Failure::failed)?;
        self.record(Path::find(self.port.gid, gid, pkey, 0)).map_err(|error| match error {
            SaError::Refused(Refusal::INVALID_GID) => Failure::failed(format!(
                "the subnet has no port {gid}; `pollwire sa nodes` lists those it has"
            )),
            SaError::Refused(Refusal::NO_RECORDS) => Failure::failed(format!(
                "there is no path to {gid} in partition {pkey:#06x}; check that it is up and \
                 in that partition, and that one of the two ports is a full member"
            )),
            _ => trouble(error),
        })
    }

    fn find_group(&mut self, mgid: Ipv6Addr) -> Result<Option<Group>, Failure> {
        let table = self.session.ask(Group::find(mgid)).map_err(trouble)?.table();
        Ok(table.unwrap_or_else(|CutShort(some)| some).pop())
    }

    fn join(&mut self, wish: &Membership, pkey: u16, create: bool) -> Result<Group, Failure> {
        self.port.pkey_index(pkey).map_err(Failure::failed)?;
        let (mgid, broadcast) = (wish.mgid, IpoibAddress::broadcast(pkey).gid());
        // partitions.conf writes keys without their top bit, and such a group would be of no use.
        if wish.pkey() & FULL_MEMBER == 0 {
            return Err(Failure::failed(format!(
                "an IPoIB group names its partition with the top bit set; write {:x} for the {:x} \
                 in {mgid}",
                wish.pkey() | FULL_MEMBER,
                wish.pkey()
            )));
        }
        let no_broadcast = || Failure::failed(Obstacle::NoGroup(broadcast));
        // A request to create is refused by a group that exists on other terms.
        let create = create && self.find_group(mgid)?.is_none();
        let query = if create {
            let model = self.find_group(broadcast)?.ok_or_else(no_broadcast)?;
            model.join_or_create(mgid, self.port.gid)
        } else {
            Group::join(mgid, self.port.gid, pkey, wish.state())
        };
        self.record(query).or_else(|error| {
            // The status does not always tell a missing group from a closed one.
            let refused = matches!(error, SaError::Refused(_));
            Err(if create || !refused || self.find_group(mgid)?.is_some() {
                Failure::failed(Obstacle::of_join(mgid, error))
            } else if mgid == broadcast {
                no_broadcast()
            } else {
                Failure::failed(format!("the group {mgid} does not exist; join it with --create"))
            })
        })
    }

    fn leave(&mut self, wish: &Membership, force: bool) -> Result<Group, Failure> {
        if wish.mgid == IpoibAddress::broadcast(wish.pkey()).gid() && !wish.send_only && !force {
            return Err(Failure::usage(format!(
                "{} is a broadcast group, and the kernel's IPoIB interface on this port would lose \
                 it too; add --force if you mean that",
                wish.mgid
            )));
        }
        let query = Group::leave(wish.mgid, self.port.gid, wish.state());
        self.record(query).map_err(|error| match error {
            SaError::Refused(Refusal::INVALID) => Failure::failed(format!(
                "the port is not that kind of member of {}; there is nothing to leave",
                wish.mgid
            )),
            _ => trouble(error),
        })
    }
}

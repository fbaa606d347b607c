//! Leases from a real dnsmasq, to IPoIB clients that write their own frames and to BusyBox's client.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use pollwire_hugepages::Pool;
use pollwire_pmd::{Burst, Flags, Instant, MAX_BURST, Packet, Port, PortSpec, Queue};
use pollwire_rig::{Child, Namespace, output, program, wait_until};
use pollwire_stack::runtime::available_cores;

use crate::POLLWIRE;

/// The IPoIB, IP and UDP headers.
const HEADERS: usize = 4 + 20 + 8;
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const NAK: u8 = 6;

/// A host on a fabric that has no IP address yet (RFC 4390).
struct Client {
    queue: Box<dyn Queue>,
    port: Box<dyn Port>,
    pool: Pool,
    id: u8,
    asked: u8,
}

impl Client {
    fn join(fabric: &str, id: u8) -> Self {
        let mut opened = fabric.parse::<PortSpec>().unwrap().open(&Default::default()).unwrap();
        let pool = Pool::map(opened.buffers + MAX_BURST).unwrap();
        Self {
            queue: opened.queues.remove(0)(&pool).unwrap(),
            port: opened.port,
            pool,
            id,
            asked: 0,
        }
    }

    fn broadcast(&mut self, kind: u8, options: &[u8]) {
        let mut message = vec![1, 32, 0, 0, 0, 0, self.id, self.asked, 0, 0, 0x80, 0];
        message.resize(236, 0);
        message.extend([99, 130, 83, 99, 53, 1, kind]);
        // RFC 4361: an IAID, and a DUID made of the port's GUID.
        message.extend([61, 17, 255, 0, 0, 0, 1, 0, 3, 0, 32, 2, 0, 0, 0, 0, 0, 0, self.id]);
        message.extend(options.iter().chain(&[255]));
        let len = |headers: u16| (headers + message.len() as u16).to_be_bytes();
        let ip =
            [&[0x45, 0][..], &len(28), &[0, 0, 0, 0, 64, 17, 0, 0], &[0; 4], &[255; 4]].concat();
        let udp = [[0, 68], [0, 67], len(8), [0, 0]].concat();

        let mut buffer = self.pool.take().unwrap();
        buffer.extend_from_slice(&[&[8, 0, 0, 0][..], &ip, &udp, &message].concat());
        let peer = self.queue.open_destination(&self.queue.status().broadcast).unwrap();
        self.queue.transmit(&mut Burst::from([Packet { buffer, flags: Flags::UNFILLED, peer }]));
        self.queue.close_destination(peer);
    }

    /// Asks until an answer comes, and gives its type, its address and its server.
    fn ask(&mut self, kind: u8, options: &[u8]) -> (u8, Ipv4Addr, Vec<u8>) {
        self.asked += 1;
        let (mut turn, mut answer, ours) = (0, None, [0, 0, self.id, self.asked]);
        wait_until("the server answers", || {
            self.port.service();
            self.queue.maintain(Instant::from_millis(turn));
            if turn % 100 == 1 {
                self.broadcast(kind, options);
            }
            turn += 1;
            let mut burst = Burst::new();
            self.queue.receive(&mut burst, MAX_BURST);
            let mut messages = burst.iter().filter(|it| it.len() > 240).map(|it| &it[HEADERS..]);
            answer = messages.find(|it| it[0] == 2 && it[4..8] == ours).map(<[u8]>::to_vec);
            answer.is_some()
        });
        let answer = answer.unwrap();
        assert_eq!((answer[1], answer[2], &answer[28..44]), (32, 0, &[0; 16][..]));
        assert_eq!(option(&answer[240..], 82), None);
        let [kind, server] = [53, 54].map(|code| option(&answer[240..], code).unwrap());
        (kind[0], Ipv4Addr::from_octets(answer[16..20].try_into().unwrap()), server.into())
    }

    fn request(&mut self, address: Ipv4Addr, server: &[u8]) -> u8 {
        self.ask(REQUEST, &[&[50, 4][..], &address.octets(), &[54, 4], server].concat()).0
    }
}

fn option(options: &[u8], wanted: u8) -> Option<&[u8]> {
    let (&[code, len], rest) = options.split_first_chunk().filter(|(head, _)| head[0] != 255)?;
    let (value, rest) = rest.split_at(len.into());
    if code == wanted { Some(value) } else { option(rest, wanted) }
}

pub(crate) fn dnsmasq_leases_through_the_relay() {
    let ([server, desktop], files) =
        ([(); 2].map(|()| Namespace::create()), tempfile::tempdir().unwrap());
    let [file, leases, socket] =
        ["gateway.toml", "leases", "socket"].map(|it| files.path().join(it));
    let (fabric, cores) = (format!("shm:{}", server.name()), available_cores());
    let configure = |on_ethernet: &str| {
        let text = format!(
            r#"control = {socket:?}
            cores = {:?}
            interface = [
                {{ name = "fabric", port = "{fabric}", addresses = "198.18.0.1/24", dhcp_relay = "198.18.1.2" }},
                {{ name = "lan", port = "tap:lan", addresses = "198.18.1.1/24" }},
                {{ name = "office", port = "tap:office", addresses = "198.18.2.1/24", dhcp_relay = {on_ethernet} }},
            ]"#,
            &cores[..cores.len().min(2)]
        );
        fs::write(&file, text).unwrap();
    };
    let ctl = |action: &[&str]| {
        output(Command::new(POLLWIRE).args(["ctl", "--socket"]).arg(&socket).args(action))
    };
    configure("[]");
    let _gateway = Child::spawn_until(server.command(POLLWIRE).arg("gateway").arg(&file), "ready:");
    server.sh(&format!(
        "ip address add 198.18.1.2/24 dev lan; ip route add 198.18.0.0/15 via 198.18.1.1
         ip link set office netns {} up",
        desktop.name()
    ));
    let mut dnsmasq = server.command(program("dnsmasq"));
    dnsmasq.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--port=0",
        "--no-ping",
        "--dhcp-authoritative",
    ]);
    // The fabric's range is given only to requests that name its circuit.
    dnsmasq.args([
        "--dhcp-circuitid=set:ib,fabric",
        "--dhcp-range=tag:ib,198.18.0.50,198.18.0.99,255.255.255.0",
    ]);
    dnsmasq
        .args(["--dhcp-range=198.18.2.50,198.18.2.50,255.255.255.0"])
        .arg(format!("--dhcp-leasefile={}", leases.display()));
    let _dnsmasq = Child::spawn_until(&mut dnsmasq, "IP range");

    let mut clients = [1, 2].map(|id| Client::join(&fabric, id));
    let mut leased = Vec::new();
    for client in &mut clients {
        let (kind, address, server) = client.ask(DISCOVER, &[]);
        // A reload in the middle of an exchange loses nothing.
        ctl(&["reload"]);
        assert_eq!((kind, client.request(address, &server)), (OFFER, ACK));
        let is_its_lease = |line: &str| {
            line.contains(&format!(" {address} ")) && line.ends_with(&format!(":0{}", client.id))
        };
        wait_until("the lease is recorded", || {
            fs::read_to_string(&leases).unwrap().lines().any(is_its_lease)
        });
        leased.push(address);
    }
    assert!(leased[0] != leased[1] && leased.iter().all(|it| it.octets()[..3] == [198, 18, 0]));
    assert_eq!(clients[1].request(leased[0], &[198, 18, 1, 2]), NAK);

    let udhcpc = |tries| {
        let mut udhcpc = desktop.command("busybox");
        udhcpc.args(["udhcpc", "-fqn", "-i", "office", "-s", "/bin/true", "-T1", tries]);
        String::from_utf8(udhcpc.output().unwrap().stderr).unwrap()
    };
    assert!(udhcpc("-t1").contains("no lease"));
    configure(r#"["198.18.1.3", "198.18.1.2"]"#);
    ctl(&["reload"]);
    assert!(udhcpc("-t20").contains("lease of 198.18.2.50 obtained"));

    let counters: serde_json::Value = serde_json::from_str(&ctl(&["counters", "--json"])).unwrap();
    let count = |outcome| counters["dhcp"][outcome].as_u64().unwrap();
    assert!(count("reply_relayed") >= 7 && count("not_relayed") == 1, "{}", counters["dhcp"]);
}

pub(crate) fn bad_servers_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let nine = format!("{:?}", (2..11).map(|host| format!("198.18.1.{host}")).collect::<Vec<_>>());
    for (address, servers, message) in [
        ("198.18.0.1/24", r#""fd00::2""#, "the IPv4 address of a DHCP server"),
        ("198.18.0.1/24", r#""255.255.255.255""#, "the IPv4 address of a DHCP server"),
        ("198.18.0.1/24", r#""198.18.0.1""#, "the gateway's own address"),
        ("198.18.0.1/24", r#"["198.18.1.2", "198.18.1.2"]"#, "given twice"),
        ("198.18.0.1/24", &nine, "more than 8"),
        ("fd00::1/64", r#""198.18.1.2""#, "add one to `addresses`"),
    ] {
        let text = format!(
            "[[interface]]\nname = 'a'\nport = 'shm:a'\naddresses = '{address}'\ndhcp_relay = {servers}"
        );
        fs::write(&file, text).unwrap();
        let refusal = pollwire_gateway::Config::load(file.path()).unwrap_err().to_string();
        assert!(refusal.contains(message) && refusal.contains(":5:"), "{refusal}");
    }
}
